"""What the tasks that fit a system's parameters share: they drive a search, and store its estimates."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from bfgrn.data.transform import Transform
from bfgrn.estimate.experiments import is_logged, key_columns
from bfgrn.estimate.scales import ParameterSpace
from bfgrn.messages import BfgrnError
from bfgrn.settings import Settings, plain
from bfgrn.systems.files import load_system
from bfgrn.systems.system import System
from bfgrn.training.task import Task


class Search(Protocol):
    def stage(self, steps: int) -> Iterator[dict[str, Any]]:
        """Do one epoch's work in at most `steps` steps, and give the terms of the loss after each."""

    @property
    def is_over(self) -> bool: ...

    @property
    def best_z(self) -> Any: ...


class CircuitTask(Task):
    """`FittedSystem.stored` reads the blueprint and these buffers."""

    resumable = False

    estimate: Tensor  # [Q], in the user's units
    draws: Tensor  # [draws, Q], from the estimate's uncertainty
    start: Tensor  # [N, C, G], or [conditions, cells, G] for populations

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.automatic_optimization = False
        self.names = blueprint.get("unknowns", blueprint["system"]["infer"])
        for name in ("estimate", "draws", "start"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @classmethod
    def extra_columns(cls, settings: Settings) -> list[str]:
        return key_columns(load_system(settings))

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
        """The part of the blueprint that these tasks share. Each adds `origin` and `end`, the span of its data."""
        stored = {"system": system.to_dict(), "transform": transform and transform.to_dict()}
        design = {
            "logged": is_logged(system, transform),
            "dosed": system.dosed,
            "inputs": inputs,
            "gene_scale": scale,
        }
        return plain(stored | design)

    def new_search(self, data: Any, batch: Any) -> Search:
        """`batch` is that of `data`, on the training device."""
        raise NotImplementedError

    def configure_optimizers(self) -> Any:
        return None

    @torch.inference_mode()
    def training_step(self, batch: Any, index: int) -> None:
        """A whole stage, since one of its steps takes little more time than Lightning's hooks around it."""
        if self.current_epoch == 0:
            self.search = self.new_search(self.trainer.datamodule, batch)  # type: ignore[attr-defined]
        for losses in self.search.stage(getattr(self.settings.model, "steps", 0)):
            self.track(**{name: torch.as_tensor(loss) for name, loss in losses.items()})
        self.trainer.should_stop = self.search.is_over

    def best_z(self) -> Any:
        return self.search.best_z

    def traced(self, space: ParameterSpace) -> dict[str, float]:
        """The current estimates, by name and in the user's units."""
        count, z = len(self.names), torch.as_tensor(self.best_z()).numpy(force=True)
        return dict(zip(self.names, space[:count].values(z[:count]).tolist(), strict=True))

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        # Training settles how many windows and starts there are, so buffers take the stored shapes.
        for name, buffer in self.named_buffers():
            if name in state_dict:
                buffer.resize_(state_dict[name].shape)
        return super().load_state_dict(state_dict, strict, assign)
