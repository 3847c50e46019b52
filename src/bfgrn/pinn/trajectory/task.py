"""What both trajectory PINNs share: their data, the polish, the verdict and prediction."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.estimate.intervals import parameter_draws
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.prediction import FittedSeries, predict_courses
from bfgrn.pinn.trajectory.verdict import NetworkFit, best_estimates, judge
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain
from bfgrn.solve.circuit import Circuit
from bfgrn.solve.simulation import simulate
from bfgrn.systems.files import load_system
from bfgrn.training.circuit import CircuitTask


class TrajectoryTask(CircuitTask):
    kept_tables = ("parameters.csv", "pinn_parameters.csv", "noise.csv")

    @classmethod
    def build(cls, settings: Settings, blueprint: dict[str, Any]) -> Any:
        from bfgrn.pinn.trajectory.gauss_newton import GaussNewtonPinn
        from bfgrn.pinn.trajectory.paper import PaperPinn

        return {"gauss_newton": GaussNewtonPinn, "paper": PaperPinn}[settings.model.name](settings, blueprint)

    @classmethod
    def simulate(cls, settings: Settings) -> AnnData:
        return simulate(load_system(settings), settings.simulation, settings.seed)

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[CourseData, dict[str, Any]]:
        data = CourseData(adata, cls.system_to_fit(settings), settings)
        course = data.problem
        blueprint = cls.describe(course.system, data.transform, course.inputs, course.gene_scale)
        timing = {"origins": course.times[:, 0], "origin": course.times.min(), "end": course.times.max()}
        return data, blueprint | plain(
            {"labels": data.tracks.labels.to_dict("list"), **timing, "offsets": course.system.origins}
        )

    @abstractmethod
    def candidates(self) -> Tensor:
        """The parameters z [B, P] of each start that is worth polishing, the network's best first."""

    @abstractmethod
    def scaled_states(self, fractions: Tensor) -> Tensor:
        """Those starts' outputs [B, N, Q, S], in units of each gene's size, at `fractions` [N, Q] of each series."""

    def evaluate(self, data: CourseData) -> Result:
        course = data.problem

        @torch.no_grad()
        def states(fractions: np.ndarray) -> np.ndarray:
            times = torch.tensor(np.broadcast_to(fractions, (len(course.times), fractions.shape[-1])).copy())
            return (
                self.scaled_states(times).double().unflatten(-1, course.known.shape[1:]).numpy()
                * course.gene_scale
            )

        network = NetworkFit(self.candidates().detach().double().numpy(), states)
        estimates = best_estimates(data, network, self.settings.task.polish)
        solution = estimates[0].solution
        self.estimate = torch.tensor(course.space.values(solution.z))
        self.start = torch.tensor(solution.start + course.system.origins_of(course.system.genes))
        self.draws = torch.tensor(parameter_draws(course.space, solution.z, estimates[0].covariance.shared))
        return judge(data, network, estimates, self.settings.task.polish)

    def predict(self, circuit: Circuit, adata: AnnData | None, settings: Settings) -> Result:
        labels, origins = pd.DataFrame(self.blueprint["labels"]), np.array(self.blueprint["origins"])
        offsets = {
            name: offset
            for name, offset in self.blueprint.get("offsets", {}).items()
            if name not in circuit.system.dosed
        }
        system = circuit.system.replace(infer=(), origins=offsets)
        start = circuit.start - system.origins_of(system.genes)
        fitted = FittedSeries(system, labels, origins, start, circuit.inputs, circuit.scale)
        return predict_courses(fitted, adata, settings)
