"""task=trajectory: the search by the solver alone, and what the PINNs share with it."""

from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.analysis.simulation import simulate
from bfgrn.estimate.intervals import parameter_draws
from bfgrn.estimate.search import Shooting, finish
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.network_fit import AGREES, NetworkFit
from bfgrn.pinn.trajectory.verdict import describe_network, describe_shooting, draw_fit, fitted_system, judge
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain
from bfgrn.systems.files import load_system
from bfgrn.training.circuit import CircuitTask, Search


class TrajectoryTask(CircuitTask):
    kept_tables = ("parameters.csv", "pinn_parameters.csv", "noise.csv")

    @classmethod
    def build(cls, settings: Settings, blueprint: dict[str, Any]) -> Any:
        from bfgrn.pinn.trajectory.gauss_newton import GaussNewtonPinn
        from bfgrn.pinn.trajectory.paper import PaperPinn

        models = {"gauss_newton": GaussNewtonPinn, "paper": PaperPinn, "shooting": TrajectoryTask}
        return models[blueprint.get("model", settings.model.name)](settings, blueprint)

    @classmethod
    def simulate(cls, settings: Settings) -> AnnData:
        return simulate(load_system(settings), settings.simulation, settings.seed)

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[CourseData, dict[str, Any]]:
        data = CourseData(adata, cls.system_to_fit(settings), settings)
        problem, conditions = data.problem, data.problem.conditions
        blueprint = cls.describe(problem.system, data.transform, conditions.inputs[:, 0], problem.gene_scale)
        own = {
            "labels": data.tracks.labels.to_dict("list"),
            "conditions": conditions,
            "origin": conditions.origin.min(),
            "end": data.end,
            "offsets": problem.system.origins,
            "unknowns": problem.names,
            "model": "shooting" if data.beyond_network else settings.model.name,
            "networks": len(data.batch.times),
        }
        return data, blueprint | plain(own)

    def new_search(self, data: CourseData, batch: Any) -> Search:
        return Shooting(data.problem, self.settings.model.starts, self.settings.seed)

    def traces(self, data: CourseData) -> dict[str, float]:
        return self.traced(data.problem.space)

    def network_fit(self, data: CourseData) -> NetworkFit | None:
        return None

    def solver_search(self, data: CourseData) -> Shooting:
        return cast(Shooting, self.search)

    def evaluate(self, data: CourseData) -> Result:
        problem, polishes, network = data.problem, self.settings.task.polish, self.network_fit(data)
        shooting = self.solver_search(data)
        starts = network.starts() if network else []
        starts += shooting.best_starts()
        estimates, other_noises = finish(problem, starts, polishes, shooting.failure)
        best, start = estimates[0], estimates[0].evaluation.start
        self.estimate = torch.tensor(problem.space.values(best.z))
        self.start = torch.tensor(start + problem.system.origins_of(problem.system.genes))
        self.draws = torch.tensor(parameter_draws(problem.space, best.z, best.covariance.shared))

        gap = network.gap(best.z, start) if network else 0.0
        own = problem.space.values(network.z[0]) if network and polishes else None
        result = judge(data, estimates, other_noises, own, best.converged if polishes else gap < AGREES)
        if network:
            describe_network(result, network, gap, polishes)
        else:
            describe_shooting(result, shooting, data.beyond_network)
        if np.isfinite(data.end):
            title = "Data, solver and network" if network else "Data and solver"
            draw = partial(draw_fit, data, fitted_system(data, best.z, start), network)
            result.figures = {title: draw} | result.figures
        return result


class PinnTask(TrajectoryTask):
    """A network is trained on the mean of each group of replicates."""

    z: Tensor  # [B, Q] or [Q]: the parameters of each start that is worth polishing, the network's best first

    def scaled_states(self, fractions: Tensor) -> Tensor:
        """Those starts' outputs [B, N, K, S], in units of each gene's size, at `fractions` [N, K] of each series."""
        raise NotImplementedError

    def solver_search(self, data: CourseData) -> Shooting:
        """A network may smooth over a short pulse, so the solver has its own try at treatments that change."""
        problem = data.problem
        shooting = Shooting(problem, getattr(self.settings.model, "starts", 1), self.settings.seed)
        if self.settings.task.polish and (problem.system.is_forced or problem.conditions.since.shape[1] > 1):
            list(shooting.stage())
        return shooting

    def network_fit(self, data: CourseData) -> NetworkFit:
        problem, pooled, group = data.problem, data.batch, data.group
        stretch = problem.spans / pooled.spans[group].clip(min=1e-300)

        @torch.no_grad()
        def states(fractions: np.ndarray) -> np.ndarray:
            # Replicates may have times of their own, so each network is asked for those of all of its series.
            own, rank = fractions * stretch, pd.Series(group).groupby(group).cumcount().to_numpy()
            asked = np.zeros((len(pooled.times), rank.max() + 1, own.shape[1]))
            asked[group, rank] = own
            outputs = self.scaled_states(torch.tensor(asked).flatten(1)).double().numpy()
            outputs = outputs.reshape(len(outputs), *asked.shape, *problem.known.shape[1:])
            return np.asarray(outputs[:, group, rank] * problem.gene_scale)

        return NetworkFit(problem, np.atleast_2d(self.z.detach().double().numpy()), states)
