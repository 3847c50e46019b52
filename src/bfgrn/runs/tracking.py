"""Where the course of training is recorded. Nothing leaves the machine unasked."""

from __future__ import annotations

import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bfgrn.data.writing import write_table
from bfgrn.messages import BfgrnError
from bfgrn.runs.folder import WANDB
from bfgrn.settings import LoggerSettings, Settings, plain

if TYPE_CHECKING:
    from bfgrn.runs.fit import Fit

HISTORY = "history.csv"
MOST_TABLE_ROWS = 10_000  # of each table sent to wandb
_OFFLINE = "or add logger.offline=true to keep the record on this machine."


@dataclass
class Tracker:
    """Keeps a row for each epoch, and passes it on to a CSV file and a wandb run, if it has them."""

    file: Path | None = None
    run: Any = None
    history: list[dict[str, float]] = field(default_factory=list)
    _written: float = float("-inf")

    def add_epoch(self, values: dict[str, float]) -> None:
        self.history.append({"epoch": len(self.history) + 1} | values)
        if self.run:
            self.run.log(dict(self.history[-1]))
        if time.monotonic() > self._written + 2:
            self._write()

    def conclude(self, fit: Fit) -> None:
        self._write()
        if self.run:
            _send_result(self.run, fit)

    def _write(self) -> None:
        if self.file and self.history:
            write_table(pd.DataFrame(self.history), self.file)
        self._written = time.monotonic()


def require_login(logger: LoggerSettings) -> None:
    """Stop before any work if wandb is to be online and has no key. This asks no server."""
    if logger.name != "wandb":
        return
    wandb = _wandb()
    if logger.offline or wandb.setup().settings.mode in ("offline", "dryrun", "disabled") or wandb.run:
        return
    try:
        has_key = wandb.login(prompt=False, verify=False)
    except wandb.errors.Error as error:
        raise BfgrnError(f"wandb cannot log in ({error}). Run `wandb login`, {_OFFLINE}") from None
    if not has_key:
        raise BfgrnError(f"logger=wandb found no login. Run `wandb login` or set WANDB_API_KEY, {_OFFLINE}")


@contextmanager
def tracking(settings: Settings, work: Path | None) -> Iterator[Tracker]:
    """The tracker that `settings.logger` asks for, writing under `work`."""
    file = work / HISTORY if work and settings.logger.name != "none" else None
    if settings.logger.name != "wandb":
        yield Tracker(file)
        return
    with _start_run(settings, work) as run:  # ended here, or the next job of a sweep would write into it
        run.define_metric("*", step_metric="epoch")
        yield Tracker(file, run)


def _wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def _start_run(settings: Settings, work: Path | None) -> Any:
    wandb, logger = _wandb(), settings.logger
    is_online = not logger.offline and wandb.setup().settings.mode == "online"
    try:
        return wandb.init(
            project=logger.project,
            entity=logger.entity,
            group=logger.group,
            job_type=settings.task.name,
            name=Path(settings.out).name if settings.out else None,
            id=_run_id(work) if work else None,
            resume="allow" if is_online else None,
            config=plain(settings),
            dir=work,
            mode="offline" if logger.offline else None,
            reinit="create_new",
            settings=wandb.Settings(console="off", disable_git=True, save_code=False, quiet=True),
        )
    except wandb.errors.Error as error:
        raise BfgrnError(f"wandb could not start ({error}). Correct that, {_OFFLINE}") from None


def _run_id(work: Path) -> str:
    """Kept beside the checkpoint, so that a resumed job carries on in the same wandb run."""
    file = work / WANDB / "run_id"
    if not file.is_file() or not file.stat().st_size:
        file.parent.mkdir(exist_ok=True)
        file.write_text(secrets.token_hex(6), encoding="ascii")
    return file.read_text(encoding="ascii")


def _send_result(run: Any, fit: Fit) -> None:
    wandb = _wandb()
    run.summary.update(
        {name: float(value) for name, value in fit.metrics.items()}
        | {"verdict": " ".join(fit.verdict), "trusted": bool(fit.trusted)}
    )
    figures = {f"figures/{title}": wandb.Image(draw()) for title, draw in fit.figures.items()}
    tables = {
        f"tables/{Path(name).stem}": wandb.Table(dataframe=_uniform(table.head(MOST_TABLE_ROWS)))
        for name, table in fit.tables.items()
    }
    run.log(figures | tables)
    if fit.provenance.settings.logger.log_model:
        artifact = wandb.Artifact(f"model-{run.id}", type="model")
        with tempfile.TemporaryDirectory() as folder:
            fit.write_model(Path(folder) / "model")
            artifact.add_dir(Path(folder) / "model")  # takes a copy
        run.log_artifact(artifact)


def _uniform(table: pd.DataFrame) -> pd.DataFrame:
    """wandb refuses a column that mixes text with numbers or gaps."""
    texts = {name: "string" for name, dtype in table.dtypes.items() if dtype.kind == "O"}
    return table.astype(texts).fillna(dict.fromkeys(texts, "")).rename(columns=str)
