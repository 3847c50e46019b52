"""What tasks that fit equations share: prediction, and for a given system its estimates and their uncertainty."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from bfgrn.data.scales import check_units
from bfgrn.data.transform import Transform
from bfgrn.estimate.scales import ParameterSpace
from bfgrn.messages import BfgrnError
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain
from bfgrn.solve.circuit import Circuit
from bfgrn.systems.files import load_system, system_from
from bfgrn.systems.system import System
from bfgrn.training.task import Task


class EquationTask(Task):
    """Ends in a `Circuit` that `predict` solves. `blueprint["transform"]` is None if the data had none."""

    @abstractmethod
    def predict(self, circuit: Circuit, adata: AnnData | None, settings: Settings) -> Result:
        """`apply_to`, once `circuit` is changed as the settings say, and `adata` is on the scale of training."""

    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        circuit = self.fitted_circuit()
        if adata is not None and (settings.simulation.inputs or settings.simulation.knockout):
            raise BfgrnError(
                "With data, each row's inputs and knockouts come from its columns. "
                "Put them there, and leave out simulation.inputs and simulation.knockout."
            )
        if adata is not None and (transform := self.blueprint["transform"]):
            adata = Transform.from_dict(transform).replay(adata)
        elif adata is not None:
            values = adata.to_df().set_axis(circuit.system.spelled(list(adata.var_names)), axis=1)
            check_units(values, pd.Series(circuit.scale, circuit.system.genes), circuit.start)
        return self.predict(circuit.changed_by(settings), adata, settings)


class CircuitTask(EquationTask):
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
        stored = {"system": system.to_dict(), "transform": transform and transform.to_dict()}
        return plain(stored | {"dosed": system.dosed, "inputs": inputs, "gene_scale": scale})

    def fitted_circuit(self) -> Circuit:
        system = system_from(self.blueprint["system"]).with_values(self.estimate.numpy())
        system = system.replace(dosed=tuple(self.blueprint["dosed"]))
        inputs, scale = np.array(self.blueprint["inputs"]), np.array(self.blueprint["gene_scale"])
        start = self.start.numpy().reshape(-1, system.cells, len(scale))
        inputs = np.repeat(inputs, len(start) // len(inputs), axis=0)
        period = self.blueprint["origin"], self.blueprint["end"]
        return Circuit(system, start, inputs, period, scale, self.draws.numpy())

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        # Training settles how many windows and starts there are, so buffers take the stored shapes.
        for name, buffer in self.named_buffers():
            if name in state_dict:
                buffer.resize_(state_dict[name].shape)
        return super().load_state_dict(state_dict, strict, assign)


def knockout_labels(system: System, inputs: np.ndarray) -> list[str]:
    """The genes that each row of `inputs` [N, I] knocks out, joined by commas."""
    genes = np.array(system.genes)
    return [",".join(genes[absent]) for absent in system.knocked_out(inputs)]


def traced(task: Task, space: ParameterSpace, z: Tensor) -> dict[str, float]:
    """The parameters to infer at `z` [P], by name and in the user's units."""
    names = task.blueprint["system"]["infer"]
    values = space.first(len(names)).values(z.detach().cpu().numpy()[: len(names)])
    return dict(zip(names, values.tolist(), strict=True))
