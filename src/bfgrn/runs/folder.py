"""A run folder: one owner at a time, and results that appear whole or not at all."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bfgrn.data.writing import write_h5ad, write_table
from bfgrn.messages import BfgrnError, listed, log
from bfgrn.report.result import Result
from bfgrn.runs.inputs import input_files
from bfgrn.runs.provenance import Provenance

STATUS = "status.json"
CHECKPOINT = "last.ckpt"
WANDB = "wandb"
ALWAYS_WRITTEN = ("config.yaml", "metrics.json", "report.html")


def read_status(folder: Path) -> dict[str, Any]:
    """The content of a run's status file; empty where the folder holds no run."""
    if not (folder / STATUS).is_file():
        return {}
    with suppress(ValueError):
        status = json.loads((folder / STATUS).read_bytes())
        if isinstance(status, dict) and {"status", "hash", "files"} <= status.keys():
            return status
    raise BfgrnError(f"{folder / STATUS} was not written by bfgrn. Choose another folder for out=.")


def write_status(folder: Path, status: str, **more: Any) -> None:
    partial = folder / f".{STATUS}"
    partial.write_text(
        json.dumps({"status": status, "hash": "", "files": []} | more, indent=2), encoding="utf-8"
    )
    partial.replace(folder / STATUS)


class AlreadyFinished(Exception):
    """`resume=true` met this very run, finished."""


class RunFolder:
    """Work goes into `unfinished/`, and moves up only when all of it is written."""

    def __init__(self, path: Path, provenance: Provenance) -> None:
        self.path = path
        self.work = path / "unfinished"
        self.provenance = provenance
        self.hash = provenance.hash  # as the command was given; a task may fill in settings later
        self.earlier = read_status(path)
        # Only what is really there: a name in the status file must not reach outside the folder.
        self.files = [entry.name for entry in path.iterdir() if entry.name in self.earlier.get("files", [])]

    def publish(self, result: Result, write_model: Callable[[Path], None] | None = None) -> None:
        """Write the result, replace the files of an earlier run, and mark the folder finished."""
        from bfgrn.report.page import render_page  # matplotlib is slow to import

        config = self.provenance.to_yaml()
        metrics = {name: value for name, value in result.metrics.items() if math.isfinite(value)}
        texts = (config, json.dumps(metrics, indent=2), render_page(self.provenance.title, result, config))
        for name, text in (*zip(ALWAYS_WRITTEN, texts, strict=True), *result.texts.items()):
            (self.work / name).write_text(text, encoding="utf-8")
        for name, table in result.tables.items():
            write_table(table, self.work / name)
        for name, adata in result.arrays.items():
            write_h5ad(adata, self.work / name)
        if write_model:
            write_model(self.work / "model")

        names = sorted(entry.name for entry in self.work.iterdir() if not entry.name.startswith(CHECKPOINT))
        self._refuse_to_clobber(names)
        stale, self.files = self.files, sorted({*self.files, *names})
        self._write_status("running")
        self.earlier = {}
        for name in stale:
            _remove(self.path / name)
        for name in names:
            (self.work / name).replace(self.path / name)
        self.files = names
        self._write_status("finished")
        _remove(self.work)
        log.info("Results are in %s", self.path)

    def begin(self) -> None:
        settings = self.provenance.settings
        is_same_run = self.earlier.get("hash") == self.hash
        if self.earlier.get("status") == "finished" and not settings.overwrite:
            if settings.resume and is_same_run:
                _remove(self.work)  # left by a process that was killed at the very end
                raise AlreadyFinished
            raise BfgrnError(
                f"{self.path} holds a finished run. Choose another folder, or set overwrite=true."
            )
        is_unfinished = (
            self.earlier.get("status") in ("running", "failed") and (self.work / CHECKPOINT).is_file()
        )
        continues = is_unfinished and settings.resume and is_same_run
        if is_unfinished and not continues and not settings.overwrite:
            choice = (
                "Add resume=true to continue it"
                if is_same_run
                else "Its settings or inputs differ from these"
            )
            raise BfgrnError(f"{self.path} holds an unfinished run. {choice}; overwrite=true starts again.")
        self._refuse_to_clobber([*ALWAYS_WRITTEN, *([] if self.earlier else [self.work.name])])
        if self.earlier and self.work.is_dir():
            # Before the new hash is written, so that a kill never leaves it beside another run's checkpoint.
            for entry in self.work.iterdir():
                if not continues or entry.name not in (CHECKPOINT, WANDB):
                    _remove(entry)
        self._write_status("running")
        self.work.mkdir(exist_ok=True)

    def fail(self, error: BaseException) -> None:
        """Record the failure. After a mistake, a finished run that was to be replaced stays finished."""
        is_stopped = isinstance(error, SystemExit | KeyboardInterrupt)
        was_finished = self.earlier.get("status") == "finished" and not is_stopped
        if was_finished or not (self.work / CHECKPOINT).is_file():
            _remove(self.work)
        if was_finished:
            self._write_status(**self.earlier)
        else:
            reason = "it was stopped" if is_stopped else str(error) or type(error).__name__
            self._write_status("failed", error=reason)

    def _refuse_to_clobber(self, names: list[str]) -> None:
        if foreign := [name for name in names if name not in self.files and (self.path / name).exists()]:
            raise BfgrnError(
                f"{self.path} already holds {listed(foreign)}, which no run wrote. Choose another folder for out=."
            )
        for file in input_files(self.provenance.settings):
            if any(file.resolve().is_relative_to((self.path / name).resolve()) for name in self.files):
                raise BfgrnError(
                    f"Writing to {self.path} would replace the input {file}. Choose another out=."
                )

    def _write_status(self, status: str, **more: Any) -> None:
        origin = self.provenance
        record = {
            "hash": self.hash,
            "files": self.files,
            "command": origin.command,
            "settings": origin.essentials,
        }
        write_status(self.path, status, **record | more)


@contextmanager
def own_folder(out: str | os.PathLike, provenance: Provenance) -> Iterator[RunFolder]:
    """Hold `out` for the length of the block, which should end with `publish`."""
    path = Path(out).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / ".lock", blocking=False):
            folder = RunFolder(path, provenance)
            folder.begin()
            try:
                yield folder
            except BaseException as error:
                folder.fail(error)
                raise
    except Timeout:
        raise BfgrnError(
            f"Another process is writing to {path}. Wait for it, or choose another out=."
        ) from None
    except OSError as error:
        raise BfgrnError(f"The run in {path} could not be completed: {error}") from error


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
