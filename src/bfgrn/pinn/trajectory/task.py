"""task=trajectory: the search by the solver alone, and what the PINNs share with it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.analysis.simulation import simulate
from bfgrn.estimate.intervals import parameter_draws
from bfgrn.estimate.search import Shooting, finish
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.network_fit import AGREES, GRID, ROUGH, NetworkFit
from bfgrn.pinn.trajectory.verdict import fitted_system, judge
from bfgrn.report.courses import MOST_LINES, draw_courses
from bfgrn.report.result import Result, Severity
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

    def evaluate(self, data: CourseData) -> Result:
        problem, polishes, network = data.problem, self.settings.task.polish, self.network_fit(data)
        starts = list(zip(network.z, network.states(GRID[:1])[:, :, 0], strict=True)) if network else []
        shooting = self.search if network is None else None
        # A network may smooth over a short pulse, so the solver has its own try at treatments that change.
        if network and polishes and (problem.system.is_forced or problem.conditions.since.shape[1] > 1):
            shooting = Shooting(problem, getattr(self.settings.model, "starts", 1), self.settings.seed)
            list(shooting.stage(0))
        if isinstance(shooting, Shooting):
            starts += shooting.best_starts()
        estimates, other_noises = finish(problem, starts, polishes, getattr(shooting, "failure", ""))
        best, start = estimates[0], estimates[0].evaluation.start
        self.estimate = torch.tensor(problem.space.values(best.z))
        self.start = torch.tensor(start + problem.system.origins_of(problem.system.genes))
        self.draws = torch.tensor(parameter_draws(problem.space, best.z, best.covariance.shared))

        gap = network.gap(best.z, start) if network else 0.0
        own = problem.space.values(network.z[0]) if network and polishes else None
        result = judge(data, estimates, other_noises, own, best.converged if polishes else gap < AGREES)
        if network:
            doubt = ", so the PINN's own estimates are less reliable than the solver's" * (
                polishes and not gap < AGREES
            )
            result.say(
                f"The network differs from the solver's solution by {gap:.2%} of the genes' sizes{doubt}."
            )
            result.metrics |= {"network_gap": gap, **network.measures()}
        elif isinstance(shooting, Shooting):
            why = f"A PINN cannot follow {data.beyond_network}, so the" if data.beyond_network else "The"
            result.say(
                f"{why} solver searched alone: {shooting.hits} of its {shooting.tried} starts reached the best fit."
            )
            if shooting.hits == 1 < shooting.tried:
                result.doubt(
                    "Only one start reached the best fit, so there may be a better one. "
                    "Raise model.starts, or add bounds.",
                    Severity.FAILURE,
                )
        if np.isfinite(data.end):
            draw = partial(_draw, data, fitted_system(data, best.z, start), network)
            result.figures = {
                "Data, solver and network" if network else "Data and solver": draw
            } | result.figures
        return result


def _draw(data: CourseData, fitted: FittedSystem, network: NetworkFit | None) -> Any:
    problem, first, tracks = data.problem, slice(MOST_LINES), data.tracks
    origin, names = (
        problem.conditions.since[first, :1],
        list(dict.fromkeys([*problem.outputs, *problem.system.genes])),
    )
    ends = np.where(np.isinf(problem.times), origin.min(), problem.times)[first].max(axis=1, keepdims=True)
    times = origin + (ends - origin).clip(min=0) * GRID
    states = {"solver": fitted[first].states(times, ROUGH)}
    if network:
        states["network"] = network.states(GRID)[0, first] + problem.system.origins_of(problem.system.genes)
    curves = {source: fitted[first].observe(own, times, names) for source, own in states.items()}
    tracks = replace(tracks, values=np.log1p(tracks.values)) if data.is_logged else tracks
    return draw_courses(tracks, names, len(problem.outputs), times, curves)


class PinnTask(TrajectoryTask):
    """A network is trained on the mean of each group of replicates."""

    z: Tensor  # [B, Q] or [Q]: the parameters of each start that is worth polishing, the network's best first

    def scaled_states(self, fractions: Tensor) -> Tensor:
        """Those starts' outputs [B, N, K, S], in units of each gene's size, at `fractions` [N, K] of each series."""
        raise NotImplementedError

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
