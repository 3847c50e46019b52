"""Checkpoints that are whole or absent, taken at the end of an epoch."""

import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from bfgrn.io.writing import flush, replacing

PAUSE = 20  # times as long as the last checkpoint took, so that they cost at most a twentieth of the time


class LastCheckpoint(Checkpoint):
    """Lightning's own `ModelCheckpoint` waits for steps, and counts none where a task steps its optimiser."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.due = 0.0

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        began = time.monotonic()
        if trainer.strategy.broadcast(began >= self.due):
            trainer.save_checkpoint(self.path, weights_only=False)  # with the optimiser's state
            ended = time.monotonic()
            self.due = ended + PAUSE * (ended - began)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["should_stop"] = bool(trainer.should_stop)

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if checkpoint["should_stop"]:  # it had stopped early, and only its scoring was cut off
            trainer.fit_loop.max_epochs = checkpoint["epoch"] + 1


class WholeFiles(TorchCheckpointIO):
    """Lightning writes through the system's temporary folder, which is atomic only on the same disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(path) as partial:
            with partial.open("wb") as file:
                torch.save(checkpoint, file)
            flush(partial)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Without running code from it, which Lightning before 2.6 would."""
        return torch.load(path, map_location="cpu", weights_only=True)
