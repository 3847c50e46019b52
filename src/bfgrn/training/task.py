"""What the training path asks of a task."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch
from anndata import AnnData
from pytorch_lightning import LightningDataModule, LightningModule

from bfgrn.messages import BfgrnError
from bfgrn.report.result import Result
from bfgrn.settings import Settings


class Task(LightningModule, ABC):
    """A model, its loss and its verdict.

    Training calls `prepare`, the constructor, `initialise`, `Trainer.fit` and `evaluate`, in that order.
    Loading calls the constructor and `load_state_dict`, so `settings`, `blueprint` and the state dict
    together must be the whole model: loading opens no other file.
    """

    # False for fits that take seconds: they write no checkpoints, and resuming starts them again.
    resumable: ClassVar[bool] = True
    # True where steps draw mini-batches, which several devices can share and a file can stream.
    mini_batch: ClassVar[bool] = False
    # True where the training set is simulated even when the user gives data.
    always_simulates: ClassVar[bool] = False
    # The data.* keys that this task cannot honour, each with what to do instead.
    refused_keys: ClassVar[tuple[tuple[str, str], ...]] = ()
    # Tables of the training result that are small enough to travel inside the saved model.
    kept_tables: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        """`blueprint` holds, in JSON's types, what was learnt from the input: genes, classes, prior."""
        super().__init__()
        self.settings = settings
        self.blueprint = blueprint
        self._tracked: dict[str, list[torch.Tensor]] = defaultdict(list)

    @classmethod
    def build(cls, settings: Settings, blueprint: dict[str, Any]) -> Self:
        """The module for `settings.model`. A task with a subclass per model picks it here."""
        return cls(settings, blueprint)

    @classmethod
    def extra_columns(cls, settings: Settings) -> list[str]:
        """Columns of a table that this task reads from `obs`, beyond those that `data.*` names."""
        return []

    @classmethod
    def simulate(cls, settings: Settings) -> AnnData:
        """Data to train on when the user gave none."""
        raise BfgrnError(f"task={settings.task.name} needs data. Give data.path=FILE.")

    @classmethod
    @abstractmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[LightningDataModule, dict[str, Any]]:
        """Check the input, `note` what is assumed, and return the data module and the blueprint.

        `adata` comes from `read_data`. This is all that `check` runs, so it trains nothing.
        """

    def initialise(self, data: Any) -> None:
        """Set starting weights that depend on the training data. Not called when a model is loaded."""

    @abstractmethod
    def evaluate(self, data: Any) -> Result:
        """Score the trained model, in eval mode and in one process, on the data module from `prepare`."""

    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        """Predict for new data; the result holds `arrays["predictions.h5ad"]`.

        `settings` are those of the `predict` command, with the column roles of training replayed.
        `adata` is None when the user gave `times` alone.
        A task that fits equations needs none, since `analysis.predict` serves it.
        """
        raise NotImplementedError

    @contextmanager
    def scoring_on(self, device: str) -> Iterator[None]:
        """Hold a mini-batch model on `device`. Small fits are scored by solvers, on the CPU."""
        self.to(device if self.mini_batch else "cpu")
        try:
            yield
        finally:
            self.cpu()

    def traces(self, data: Any) -> dict[str, float]:
        """The current estimate of each named parameter, which is recorded after every epoch."""
        return {}

    def track(self, **values: torch.Tensor) -> None:
        """Record loss terms of a step. Their means are logged once an epoch, since `log` is slow."""
        for name, value in values.items():
            self._tracked[name].append(value.detach())

    def pop_tracked(self) -> dict[str, float]:
        """The mean of each tracked value since the last call."""
        means = {name: torch.stack(values).mean().item() for name, values in self._tracked.items()}
        self._tracked.clear()
        return means
