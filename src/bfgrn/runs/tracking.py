"""Where the course of training is recorded. Nothing leaves the machine unasked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytorch_lightning.loggers import CSVLogger, Logger, WandbLogger

from bfgrn.messages import BfgrnError
from bfgrn.settings import Settings, plain


@contextmanager
def tracker(settings: Settings, work: Path | None) -> Iterator[Logger | None]:
    """The logger that `settings.logger` names, writing under `work`."""
    if settings.logger.name == "wandb":
        with _wandb_run(settings, work) as logger:
            yield logger
    elif settings.logger.name == "csv" and work:
        yield CSVLogger(work, name="logs")
    else:
        yield None


@contextmanager
def _wandb_run(settings: Settings, work: Path | None) -> Iterator[Logger]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        run = wandb.init(
            project=settings.logger.project,
            name=Path(settings.out).name if settings.out else None,
            config=plain(settings),
            dir=work,
            mode="offline" if settings.logger.offline else "online",
            reinit="create_new",
        )
    except wandb.errors.Error as error:
        raise BfgrnError(
            f"wandb could not start: {error} Run `wandb login`, or set logger.offline=true."
        ) from None
    # Lightning never ends a run, so the next job of a sweep would write into this one.
    with run:
        yield WandbLogger(experiment=run)
