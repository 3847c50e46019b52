"""The one training path."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from pytorch_lightning import Callback, LightningDataModule, Trainer
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from bfgrn.bfreg.cuda_graphs import cuda_graphs
from bfgrn.messages import log, note
from bfgrn.report.result import Result
from bfgrn.runs.checkpoints import LastCheckpoint, WholeFiles
from bfgrn.runs.devices import dense_layers_in_bfloat16, trainer_options
from bfgrn.runs.distributed import World
from bfgrn.runs.epochs import Epochs, seed
from bfgrn.runs.folder import CHECKPOINT
from bfgrn.runs.inputs import Source
from bfgrn.runs.preparing import prepare
from bfgrn.runs.tracking import Tracker
from bfgrn.settings import Settings
from bfgrn.training.saved import task_class
from bfgrn.training.task import Task


def train_and_evaluate(
    settings: Settings, source: Source | None, world: World, tracker: Tracker, work: Path | None
) -> tuple[Task, Result]:
    """On rank 0: train the task's module and score it. A checkpoint found in `work` is continued."""
    task, trainer = task_class(settings), settings.trainer
    if not task.mini_batch and (trainer.devices, trainer.num_nodes, trainer.precision) != (1, 1, 32):
        note(f"task={settings.task.name} is a small fit, which uses one device and full precision.")
    checkpoint = work / CHECKPOINT if work else None
    with torch.random.fork_rng([0] if world.accelerator == "cuda" else []):
        with world.leading(settings, source, checkpoint):
            module, data = _fit(settings, source, world, tracker, checkpoint)
        seed(settings.seed)
        with module.scoring_on(world.accelerator):
            return module, module.eval().evaluate(data)


def follow(settings: Settings, source: Source | None, world: World, meeting_file: str | None = None) -> None:
    """On any other rank: share the training steps, and say and write nothing."""
    log.setLevel(logging.ERROR)
    settings.trainer.progress_bar = False
    with world.following(meeting_file) as orders:
        if orders is not None:
            _fit(settings, source, world, Tracker(), orders["checkpoint"])


def _fit(
    settings: Settings, source: Source | None, world: World, tracker: Tracker, checkpoint: Path | None
) -> tuple[Task, LightningDataModule]:
    data, blueprint = prepare(settings, source, world.size)
    seed(settings.seed)
    with _quiet_lightning():
        module = task_class(settings).build(settings, blueprint)
        module.initialise(data)
        callbacks: list[Callback] = [Epochs(settings.seed, tracker, settings.trainer.progress_bar)]
        checkpoint = checkpoint if module.resumable else None
        if checkpoint:
            callbacks.append(LastCheckpoint(checkpoint))
        trainer = Trainer(
            max_epochs=settings.trainer.max_epochs,
            logger=False,
            enable_checkpointing=checkpoint is not None,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            **trainer_options(world, [WholeFiles()], callbacks),
        )
        _leave_signals_alone(trainer)
        resumed = checkpoint if checkpoint and checkpoint.is_file() else None
        if resumed:
            note("Training continues from the last checkpoint.")
        with ExitStack() as stack:
            if module.mini_batch and settings.trainer.precision == "bf16-mixed":
                stack.enter_context(dense_layers_in_bfloat16(module))
            if world.accelerator == "cuda" and world.size == 1:  # batch norms across ranks are not recorded
                stack.enter_context(cuda_graphs(module))
            trainer.fit(module, datamodule=data, ckpt_path=resumed)
    return module, data


def _leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's handler of SIGTERM would exit with status 0, ignore a late signal, or hang between ranks."""
    connector = trainer._signal_connector
    connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    # After one Ctrl-C it ignores all further ones, until it restores this.
    connector._original_handlers = {signal.SIGINT: signal.getsignal(signal.SIGINT)}


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's hardware notices and its advice on settings that our users do not control."""
    logs = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in logs]
    for logger in logs:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")  # from DDP and CUDA graphs
            yield
    finally:
        for logger, level in zip(logs, levels, strict=True):
            logger.setLevel(level)
