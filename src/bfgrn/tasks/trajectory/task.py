"""What both trajectory PINNs share: their data, the polish, the verdict and prediction."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.dynamics.simulation import simulate
from bfgrn.dynamics.system import System
from bfgrn.dynamics.system_file import load_system, system_from
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain
from bfgrn.tasks.base import Task
from bfgrn.tasks.trajectory.data import CourseData
from bfgrn.tasks.trajectory.prediction import FittedSeries, predict_courses
from bfgrn.tasks.trajectory.verdict import NetworkFit, best_estimates, judge


class TrajectoryTask(Task):
    resumable = False
    kept_tables = ("parameters.csv", "pinn_parameters.csv", "noise.csv")
    headline_metrics = ("parameter_error", "network_solver_mse", "test_loss")

    estimate: Tensor  # [P], in the user's units
    start: Tensor  # [N, C, G]

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.automatic_optimization = False
        self.register_buffer("estimate", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("start", torch.zeros(0, dtype=torch.float64))

    @classmethod
    def build(cls, settings: Settings, blueprint: dict[str, Any]) -> Any:
        from bfgrn.tasks.trajectory.gauss_newton import GaussNewtonPinn
        from bfgrn.tasks.trajectory.paper import PaperPinn

        return {"gauss_newton": GaussNewtonPinn, "paper": PaperPinn}[settings.model.name](settings, blueprint)

    @classmethod
    def extra_columns(cls, settings: Settings, blueprint: dict[str, Any] | None = None) -> list[str]:
        return list(blueprint["system"].get("inputs", []) if blueprint else load_system(settings).inputs)

    @classmethod
    def simulate(cls, settings: Settings) -> AnnData:
        return simulate(load_system(settings), settings.simulation, settings.seed)

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[CourseData, dict[str, Any]]:
        data = CourseData(adata, load_system(settings).blinded(), settings)
        course = data.problem
        blueprint = {
            "system": course.system.to_dict(),
            "dosed": course.system.dosed,
            "transform": data.transform and data.transform.to_dict(),
            "labels": data.tracks.labels.to_dict("list"),
            "origins": course.times[:, 0],
            "ends": course.times[:, -1],
            "inputs": course.inputs,
            "gene_scale": course.gene_scale,
        }
        return data, plain(blueprint)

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
        self.estimate = torch.tensor(course.space.values(estimates[0].solution.z))
        self.start = torch.tensor(estimates[0].solution.start)
        return judge(data, network, estimates, self.settings.task.polish)

    def fitted_system(self) -> System:
        """The system with the estimates as the values of its parameters."""
        system = system_from(self.blueprint["system"])
        return system.replace(
            parameters=system.parameters | dict(zip(system.infer, self.estimate.tolist(), strict=True))
        )

    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        fitted = FittedSeries.stored(self.fitted_system(), self.blueprint, self.start.numpy())
        return predict_courses(fitted, self.blueprint["transform"], adata, settings)

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        # The number of windows and of starts is settled by training, so buffers take the stored shapes.
        for name, buffer in self.named_buffers():
            if name in state_dict:
                buffer.resize_(state_dict[name].shape)
        return super().load_state_dict(state_dict, strict, assign)
