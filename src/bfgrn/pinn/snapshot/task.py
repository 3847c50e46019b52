"""The default snapshot model, and what the paper's network shares with it: data, verdict and prediction."""

from typing import Any

import numpy as np
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.pinn.snapshot.data import SnapshotData, SnapshotProblem
from bfgrn.pinn.snapshot.prediction import FittedPopulation, predict_cells
from bfgrn.pinn.snapshot.search import CloudSearch
from bfgrn.pinn.snapshot.verdict import judge
from bfgrn.report.result import Result
from bfgrn.settings import Settings, override, plain
from bfgrn.solve.circuit import Circuit
from bfgrn.solve.simulation import simulate
from bfgrn.systems.files import load_system
from bfgrn.training.circuit import CircuitTask, traced

SIMULATED_CELLS = 1000  # at each time, unless simulation.snapshot_cells says otherwise


class SnapshotTask(CircuitTask):
    """A step is one Levenberg-Marquardt iteration, and an epoch one stage of the search."""

    kept_tables = ("parameters.csv", "pinn_parameters.csv", "population.csv", "noise.csv")

    intrinsic_noise: Tensor  # [G]
    noise: Tensor  # [O]

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.register_buffer("intrinsic_noise", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("noise", torch.zeros(0, dtype=torch.float64))

    @classmethod
    def build(cls, settings: Settings, blueprint: dict[str, Any]) -> Any:
        from bfgrn.pinn.snapshot.paper import PaperDensity

        models = {"characteristics": SnapshotTask, "paper": PaperDensity}
        return models[settings.model.name](settings, blueprint)

    @classmethod
    def simulate(cls, settings: Settings) -> AnnData:
        cells = settings.simulation.snapshot_cells or SIMULATED_CELLS
        design = override(settings.simulation, {"snapshot_cells": cells})
        return simulate(load_system(settings), design, settings.seed)

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[SnapshotData, dict[str, Any]]:
        data = SnapshotData(adata, cls.system_to_fit(settings), settings)
        cloud = data.problem.cloud
        blueprint = cls.describe(cloud.system, data.transform, cloud.inputs[:, None], cloud.gene_scale)
        period = {"origin": cloud.times[0], "end": cloud.times[-1]}
        return data, blueprint | plain({"outputs": cloud.outputs, **period})

    def traces(self, data: SnapshotData) -> dict[str, float]:
        best = self.search.marquardt.best
        return traced(self, data.problem.cloud.space, best.z[best.loss.argmin()])

    def configure_optimizers(self) -> Any:
        return None

    def on_train_batch_start(self, problem: SnapshotProblem, index: int) -> int | None:
        with torch.inference_mode():
            if index == 0 and self.current_epoch == 0:
                self.search = self.new_search(problem, self._first_parameters(problem))
            if index == 0:
                self.search.begin_stage()
            return -1 if index and not self.search.plan_step() else None  # -1 ends the epoch

    @torch.inference_mode()
    def training_step(self, problem: SnapshotProblem, index: int) -> None:
        self.search.step()
        self.track(loss=self.search.marquardt.best.loss.min().clamp(max=1e300))

    @torch.inference_mode()
    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop = self.search.end_stage()

    def new_search(self, problem: SnapshotProblem, parameters: Tensor) -> CloudSearch:
        """A search from each row of `parameters` [B, P], with the other unknowns as the data suggests."""
        starts = problem.cloud.space.centre.repeat(len(parameters), 1)
        starts[:, : parameters.shape[1]] = parameters
        return CloudSearch(problem, starts, self.settings.task.particles, self.settings.seed)

    def evaluate(self, data: SnapshotData) -> Result:
        return self.conclude(data, self.search, own=None)

    def conclude(self, data: SnapshotData, search: CloudSearch, own: np.ndarray | None) -> Result:
        with torch.inference_mode():
            result, population, draws = judge(data, search, own)
        self.estimate, self.draws = torch.tensor(population.system.values()), torch.tensor(draws)
        self.start = torch.tensor(population.start)
        self.intrinsic_noise = torch.tensor(population.intrinsic_noise)
        self.noise = torch.tensor(population.noise)
        return result

    def population(self, circuit: Circuit) -> FittedPopulation:
        return FittedPopulation(
            circuit.system,
            self.blueprint["outputs"],
            self.blueprint["origin"],
            circuit.inputs[:: self.start.shape[1]],  # the circuit repeats a condition for each of its cells
            circuit.scale,
            circuit.start.reshape(self.start.shape),
            self.intrinsic_noise.numpy(),
            self.noise.numpy(),
        )

    def predict(self, circuit: Circuit, adata: AnnData | None, settings: Settings) -> Result:
        return predict_cells(self.population(circuit), adata, settings)

    def _first_parameters(self, problem: SnapshotProblem) -> Tensor:
        space, count = self.trainer.datamodule.problem.cloud.space, len(problem.cloud.system.infer)  # type: ignore[attr-defined]
        starts = space.starts(self.settings.model.starts, np.random.default_rng(self.settings.seed))
        return torch.tensor(starts[:, :count], device=self.device)
