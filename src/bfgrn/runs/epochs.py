"""What happens around every epoch of every task."""

import logging
import math
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from bfgrn.messages import BfgrnError, log
from bfgrn.runs.tracking import Tracker
from bfgrn.training.task import Task


def seed(number: int) -> None:
    """`torch.manual_seed` also queues a call for every unused kind of device, which takes milliseconds."""
    torch.default_generator.manual_seed(number % 2**63)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(number % 2**63)


class Epochs(Callback):
    """Seeds each epoch, shows progress, records what the task tracked, and stops if that is not finite."""

    def __init__(self, seed: int, tracker: Tracker, show_progress: bool) -> None:
        self.seed = seed
        self.tracker = tracker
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
            disable=not (self.show_progress and log.isEnabledFor(logging.INFO)),
        )

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Checkpoints hold no random state, so a resumed run draws the same numbers only this way.
        seed(self.seed * 1_000_003 + trainer.current_epoch + 1)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        if index == 0 and trainer.global_rank:  # all ranks have shuffled alike; their noise must differ
            seed(torch.initial_seed() + 15_485_863 * trainer.global_rank)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.bar.update(trainer.current_epoch + index / trainer.num_training_batches - self.bar.n)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        task = cast(Task, module)
        means = task.pop_tracked()
        if trainer.world_size > 1:  # a rank that stopped alone would leave the others waiting
            pooled = trainer.strategy.reduce(torch.tensor(list(means.values()), device=module.device))
            means = dict(zip(means, pooled.tolist(), strict=True))
            trainer.should_stop = trainer.strategy.broadcast(trainer.should_stop)
        if broken := [name for name, value in means.items() if not math.isfinite(value)]:
            raise BfgrnError(
                f"'{broken[0]}' stopped being finite in epoch {trainer.current_epoch + 1}. "
                "Look for extreme values in the data, or lower model.learning_rate."
            )
        self.bar.set_postfix(dict(list(means.items())[:2]), refresh=False)
        traces = task.traces(trainer.datamodule)  # type: ignore[attr-defined]
        self.tracker.add_epoch(means | {f"parameters/{name}": value for name, value in traces.items()})

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        seed(self.seed)  # a resumed run may get here without an epoch

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.tracker.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tracker.history = state_dict["history"]
