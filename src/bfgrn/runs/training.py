"""The one training path."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from tqdm import tqdm

from bfgrn.messages import BfgrnError
from bfgrn.report.result import Result
from bfgrn.runs.folder import CHECKPOINT
from bfgrn.settings import Settings
from bfgrn.tasks.base import Task
from bfgrn.tasks.saved import task_class


def train_and_evaluate(
    settings: Settings,
    data: LightningDataModule,
    blueprint: dict[str, Any],
    logger: Logger | None,
    work: Path | None,
) -> tuple[Task, Result]:
    """Build the task's module, train it and score it. A checkpoint found in `work` is continued."""
    with torch.random.fork_rng([]), _quiet_lightning():
        _seed(settings.seed)
        module = task_class(settings).build(settings, blueprint)
        module.initialise(data)
        checkpoint = work / CHECKPOINT if work and module.resumable else None
        trainer = _trainer(settings, logger, checkpoint)
        try:
            resumed = checkpoint if checkpoint and checkpoint.is_file() else None
            trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=True)
        except SIGTERMException:
            raise SystemExit(143) from None  # Lightning's own exit status would be 0
        _seed(settings.seed)
        result = module.eval().evaluate(data)
    if logger:
        logger.log_metrics(
            {name: float(value) for name, value in result.metrics.items()}, trainer.current_epoch
        )
        logger.save()
    return module, result


def _trainer(settings: Settings, logger: Logger | None, checkpoint: Path | None) -> Trainer:
    if settings.trainer.devices > 1:
        raise BfgrnError(
            f"trainer.devices={settings.trainer.devices}: training runs on one device. Leave it at 1."
        )
    callbacks: list[Callback] = [_Epochs(settings.seed, settings.trainer.progress_bar)]
    if checkpoint:
        callbacks.append(
            ModelCheckpoint(
                checkpoint.parent, checkpoint.stem, enable_version_counter=False, save_on_train_epoch_end=True
            )
        )
    try:
        return Trainer(
            max_epochs=settings.trainer.max_epochs,
            accelerator=settings.trainer.accelerator,
            devices=settings.trainer.devices,
            logger=logger or False,
            callbacks=callbacks,
            plugins=[_WholeCheckpoints()],
            enable_checkpointing=checkpoint is not None,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
    except MisconfigurationException:
        raise BfgrnError(
            f"trainer.accelerator={settings.trainer.accelerator}, but torch finds no such device. "
            "Use trainer.accelerator=cpu, or install a CUDA build of torch."
        ) from None


def _seed(seed: int) -> None:
    """`torch.manual_seed` also queues a call for every unused kind of device, which takes milliseconds."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


class _Epochs(Callback):
    """Seeds each epoch, shows progress, logs what the task tracked, and stops if that is not finite."""

    def __init__(self, seed: int, show_progress: bool) -> None:
        self.seed = seed
        self.show_progress = show_progress

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar = tqdm(
            total=trainer.max_epochs,
            initial=trainer.current_epoch,
            desc="Training",
            bar_format="{l_bar}{bar}| epoch {n:.1f} of at most {total} [{elapsed}{postfix}]",
            delay=1,
            mininterval=0.5,
            leave=False,
            disable=not self.show_progress,
        )

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Checkpoints hold no random state, so a resumed run draws the same numbers only this way.
        _seed(self.seed * 1_000_003 + trainer.current_epoch + 1)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.bar.update(trainer.current_epoch + index / trainer.num_training_batches - self.bar.n)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        means = cast(Task, module).pop_tracked()
        if broken := [name for name, value in means.items() if not math.isfinite(value)]:
            raise BfgrnError(
                f"'{broken[0]}' stopped being finite in epoch {trainer.current_epoch + 1}. "
                "Look for extreme values in the data, or lower model.learning_rate."
            )
        self.bar.set_postfix(dict(list(means.items())[:2]), refresh=False)
        if trainer.logger:
            trainer.logger.log_metrics(means, trainer.current_epoch)
            trainer.logger.save()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar.close()

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["should_stop"] = bool(trainer.should_stop)

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if checkpoint["should_stop"]:  # it had stopped early, and only its scoring was cut off
            trainer.fit_loop.max_epochs = checkpoint["epoch"] + 1


class _WholeCheckpoints(TorchCheckpointIO):
    """Lightning writes through the system's temporary folder, which is atomic only on the same disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        partial = Path(f"{path}.partial")
        with partial.open("wb") as file:
            torch.save(checkpoint, file)
        partial.replace(path)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's hardware notices and its advice on settings that our users do not control."""
    logs = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [log.level for log in logs]
    for log in logs:
        log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
