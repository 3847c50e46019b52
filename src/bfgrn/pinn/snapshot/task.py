"""The default snapshot model, and what the paper's network shares with it: data, verdict and prediction."""

from typing import Any

import numpy as np
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.analysis.simulation import simulate
from bfgrn.pinn.snapshot.data import SnapshotData, SnapshotProblem
from bfgrn.pinn.snapshot.search import CloudSearch
from bfgrn.pinn.snapshot.verdict import judge
from bfgrn.report.result import Result
from bfgrn.settings import Settings, override, plain
from bfgrn.systems.files import load_system
from bfgrn.training.circuit import CircuitTask

SIMULATED_CELLS = 1000  # at each time, unless simulation.snapshot_cells says otherwise


class SnapshotTask(CircuitTask):
    refused_keys = (
        ("condition_key", "Put the treatment in the equations, as one of the system's `inputs`."),
    )
    kept_tables = ("parameters.csv", "pinn_parameters.csv", "population.csv", "noise.csv")

    search: CloudSearch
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
        cloud = data.batch.cloud
        blueprint = cls.describe(cloud.system, data.transform, cloud.inputs[:, None], cloud.gene_scale)
        period = {"origin": cloud.stops[0], "end": cloud.times[-1]}
        return data, blueprint | plain({"outputs": cloud.outputs, **period})

    def traces(self, data: SnapshotData) -> dict[str, float]:
        return self.traced(data.batch.cloud.space)

    def new_search(self, data: SnapshotData, batch: SnapshotProblem) -> CloudSearch:
        cloud = data.batch.cloud
        starts = cloud.space.starts(self.settings.model.starts, np.random.default_rng(self.settings.seed))
        return self.search_from(batch, torch.tensor(starts[:, : len(cloud.system.infer)], device=self.device))

    def search_from(self, problem: SnapshotProblem, parameters: Tensor) -> CloudSearch:
        """A search from each row of `parameters` [B, P], with the other unknowns as the data suggests."""
        starts = problem.cloud.space.centre.repeat(len(parameters), 1)
        starts[:, : parameters.shape[1]] = parameters
        return CloudSearch(problem, starts, self.settings.task.particles, self.settings.seed)

    def evaluate(self, data: SnapshotData) -> Result:
        return self.conclude(data, self.search, own=None)

    def conclude(self, data: SnapshotData, search: CloudSearch, own: np.ndarray | None) -> Result:
        with torch.inference_mode():
            result, arrays = judge(data, search, own)
        for name, array in arrays.items():
            setattr(self, name, torch.tensor(array))
        return result
