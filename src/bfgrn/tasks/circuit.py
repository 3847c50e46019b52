"""What every fit of a system's parameters shares: the system, its estimates, and their uncertainty."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.data.transform import Transform
from bfgrn.dynamics.circuit import Circuit
from bfgrn.dynamics.scales import ParameterSpace
from bfgrn.dynamics.system import System
from bfgrn.dynamics.system_file import load_system, system_from
from bfgrn.messages import BfgrnError
from bfgrn.settings import Settings, plain
from bfgrn.tasks.base import Task

FARTHEST_QUERY = 100


class CircuitTask(Task):
    refused_keys = (
        ("condition_key", "Put the treatment in the equations, as one of the system's `inputs`."),
    )
    resumable = False
    headline_metrics = ("parameter_error", "pinn_parameter_error", "network_solver_mse", "test_loss")

    estimate: Tensor  # [P], in the user's units
    draws: Tensor  # [draws, P], from the estimate's uncertainty
    start: Tensor  # [N, C, G], or [conditions, cells, G] for populations

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.automatic_optimization = False
        for name in ("estimate", "draws", "start"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @classmethod
    def extra_columns(cls, settings: Settings, blueprint: dict[str, Any] | None = None) -> list[str]:
        return list(blueprint["system"].get("inputs", []) if blueprint else load_system(settings).inputs)

    @staticmethod
    def system_to_fit(settings: Settings) -> System:
        system = load_system(settings).blinded()
        if not system.infer:
            raise BfgrnError(
                "The system has nothing to infer. List the unknown parameters as `infer: [a, b]`."
            )
        return system

    @staticmethod
    def describe(
        system: System, transform: Transform | None, inputs: np.ndarray, scale: np.ndarray
    ) -> dict[str, Any]:
        """The part of the blueprint that this class reads. The task adds `end`, the last time of its data."""
        stored = transform and transform.to_dict()
        return plain(
            {
                "system": system.to_dict(),
                "dosed": system.dosed,
                "transform": stored,
                "inputs": inputs,
                "gene_scale": scale,
            }
        )

    def fitted_system(self) -> System:
        return system_from(self.blueprint["system"]).with_values(self.estimate.numpy())

    def fitted_circuit(self) -> Circuit:
        system = self.fitted_system().replace(dosed=tuple(self.blueprint["dosed"]))
        inputs, scale = np.array(self.blueprint["inputs"]), np.array(self.blueprint["gene_scale"])
        start = self.start.numpy().reshape(-1, system.cells, len(scale))
        inputs = np.repeat(inputs, len(start) // len(inputs), axis=0)
        return Circuit(
            system,
            start,
            inputs,
            (self.blueprint["origin"], self.blueprint["end"]),
            scale,
            self.draws.numpy(),
        )

    def transformed(self, adata: AnnData) -> AnnData:
        """A query on the scale of the fit. Equations hold in one set of units, so another stops here."""
        if stored := self.blueprint["transform"]:
            return Transform.from_dict(stored).replay(adata)
        system = self.fitted_system()
        sizes = pd.Series(self.blueprint["gene_scale"], system.genes)
        values = adata.to_df().set_axis(system.spelled(list(adata.var_names)), axis=1).filter(system.genes)
        is_scored = (
            len(values) > 9 and (values.mean().abs() < 1e-3).all() and np.allclose(values.std(), 1, atol=0.06)
        )
        too_large = values.columns[values.abs().median() > FARTHEST_QUERY * sizes[values.columns]]
        if len(too_large) or (
            values.size and is_scored and self.start.mean() > 0.5 * self.start.abs().mean()
        ):
            seen = (
                f"{too_large[0]} is over {FARTHEST_QUERY} times its size"
                if len(too_large)
                else "it is z-scored, unlike"
            )
            raise BfgrnError(
                f"The data is on another scale: {seen} in the fit. Give it in the units of training."
            )
        return adata

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        # Training settles how many windows and starts there are, so buffers take the stored shapes.
        for name, buffer in self.named_buffers():
            if name in state_dict:
                buffer.resize_(state_dict[name].shape)
        return super().load_state_dict(state_dict, strict, assign)


def traced(task: Task, space: ParameterSpace, z: Tensor) -> dict[str, float]:
    """The parameters to infer at `z` [P], by name and in the user's units."""
    names = task.blueprint["system"]["infer"]
    values = space.first(len(names)).values(z.detach().cpu().numpy()[: len(names)])
    return dict(zip(names, values.tolist(), strict=True))
