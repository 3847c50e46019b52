"""Where the course of training is recorded. Nothing leaves the machine unasked."""

from __future__ import annotations

import inspect
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bfgrn.io.writing import write_table
from bfgrn.messages import BfgrnError
from bfgrn.runs.folder import HISTORY, RUN_ID
from bfgrn.settings import LoggerSettings, Settings, plain
from bfgrn.training.saved import model_files

if TYPE_CHECKING:
    from bfgrn.runs.fit import Fit

MOST_TABLE_ROWS = 10_000  # of each table sent to wandb
_NOT_ONLINE = ("offline", "dryrun", "disabled")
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
        if self.file and time.monotonic() > self._written + 2:
            write_table(pd.DataFrame(self.history), self.file)
            self._written = time.monotonic()

    def conclude(self, fit: Fit) -> None:
        if self.run:
            _send_result(self.run, fit)


def require_login(logger: LoggerSettings) -> None:
    """Stop before any work if wandb is to be online and has no key. This asks no server."""
    if logger.name != "wandb":
        return
    wandb = _wandb()
    if _is_offline(logger) or wandb.run:
        return
    # A wandb too old for `prompt` asks for the key on a terminal.
    silent = {"prompt": False} if "prompt" in inspect.signature(wandb.login).parameters else {}
    try:
        has_key = wandb.login(verify=False, **silent)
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
    # Not under `work`, which is cleared away: the record names its files by their full paths.
    home = (work.parent if work else Path(os.environ.get("WANDB_DIR", "."))).absolute()
    # The run is ended here, or the next job of a sweep would write into it.
    inside = _everything_in(home / "wandb") if _is_offline(settings.logger) else nullcontext()
    with inside:
        run, code = _start_run(settings, home, _run_id(work) if work else None), 1
        try:  # as a context manager, the run would print a traceback for every mistake
            run.define_metric("*", step_metric="epoch")
            yield Tracker(file, run)
            code = 0
        finally:
            run.finish(code)


def _is_offline(logger: LoggerSettings) -> bool:
    # The last way to ask starts wandb's own process, which should know first where its files go.
    return logger.offline or (os.environ.get("WANDB_MODE") or _wandb().setup().settings.mode) in _NOT_ONLINE


@contextmanager
def _everything_in(folder: Path) -> Iterator[None]:
    """wandb keeps the tables and models of an offline run, and a log, in the user's home unless told otherwise."""
    places = {"WANDB_DATA_DIR": str(folder / "data"), "WANDB_CACHE_DIR": str(folder / "cache")}
    is_running = "WANDB_SERVICE" in os.environ  # then its process is the caller's
    before = {name: os.environ[name] for name in places if name in os.environ}
    os.environ.update(places)
    try:
        yield
    finally:
        if not is_running:
            _wandb().teardown()
        for name in places:
            del os.environ[name]
        os.environ.update(before)


def _wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def _start_run(settings: Settings, home: Path, run_id: str | None) -> Any:
    wandb, logger = _wandb(), settings.logger
    try:
        return wandb.init(
            project=logger.project,
            entity=logger.entity,
            group=logger.group,
            job_type=settings.task.name,
            name=Path(settings.out).name if settings.out else None,
            id=run_id,
            resume=None if _is_offline(logger) else "allow",
            config=plain(settings),
            dir=home,
            mode="offline" if logger.offline else None,
            reinit="create_new",
            settings=wandb.Settings(console="off", disable_git=True, save_code=False, quiet=True),
        )
    except wandb.errors.Error as error:
        raise BfgrnError(f"wandb could not start ({error}). Correct that, {_OFFLINE}") from None


def _run_id(work: Path) -> str:
    """Kept beside the checkpoint, so that a resumed job carries on in the same wandb run."""
    file = work / RUN_ID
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
        for name, table in fit.shown_tables().items()
    }
    run.log(figures | tables)
    if fit.provenance.settings.logger.log_model:
        artifact = wandb.Artifact(f"model-{run.id}", type="model")
        with tempfile.TemporaryDirectory() as folder:
            for name, content in model_files(fit.module, fit).items():
                (Path(folder) / Path(name).name).write_bytes(content)
            artifact.add_dir(folder)  # takes a copy
        run.log_artifact(artifact)


def _uniform(table: pd.DataFrame) -> pd.DataFrame:
    """wandb refuses a column that mixes text with numbers or gaps."""
    texts = {name: "string" for name, dtype in table.dtypes.items() if dtype.kind == "O"}
    return table.astype(texts).fillna(dict.fromkeys(texts, "")).rename(columns=str)
