"""What the fits of a system's parameters share: all of the data in every step."""

import dataclasses
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from anndata import AnnData
from pytorch_lightning import LightningDataModule

Batch = TypeVar("Batch")


class FullBatch(LightningDataModule, Generic[Batch]):
    """Serves `batch`, a dataclass of arrays made from `adata`, as tensors, `steps` times an epoch."""

    def __init__(self, adata: AnnData, batch: Batch, steps: int) -> None:
        super().__init__()
        self.adata = adata
        self.batch = batch
        self.steps = steps
        self._copies: dict[torch.device, Batch] = {}

    def train_dataloader(self) -> range:
        return range(self.steps)

    def transfer_batch_to_device(self, step: Any, device: torch.device, dataloader_idx: int) -> Batch:
        if device not in self._copies:
            self._copies[device] = as_tensors(self.batch, device)
        return self._copies[device]


def as_tensors(value: Any, device: torch.device) -> Any:
    """A dataclass with each of its arrays, and those of dataclasses inside it, as a tensor."""
    if isinstance(value, np.ndarray):
        return torch.tensor(value.copy(), device=device)
    if isinstance(value, list) and value and dataclasses.is_dataclass(value[0]):
        return [as_tensors(item, device) for item in value]
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    moved = {name: as_tensors(part, device) for name, part in parts.items()}
    return value if all(moved[name] is parts[name] for name in parts) else type(value)(**moved)
