"""A run folder: a command replaces only its own earlier results, and those whole or not at all."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bfgrn.io.writing import flush, write_h5ad, write_table
from bfgrn.messages import BfgrnError, listed, log
from bfgrn.report.result import Result
from bfgrn.runs.lock import locked
from bfgrn.runs.provenance import Provenance
from bfgrn.runs.status import (
    STATUS,
    WORK,
    complete_swap,
    finished_run,
    listed_files,
    read_status,
    remove,
    write_status,
)

CHECKPOINT = "last.ckpt"
HISTORY = "history.csv"
RUN_ID = "wandb/run_id"
ALWAYS_WRITTEN = ("config.yaml", "metrics.json", "report.html")


class AlreadyFinished(Exception):
    """`resume=true` met this very run, finished."""


class RunFolder:
    """Work goes into `unfinished/`, and moves up only when all of it is written."""

    def __init__(self, path: Path, provenance: Provenance) -> None:
        self.path, self.work, self.provenance = path, path / WORK, provenance
        # As the command was given; a task may fill in settings later.
        self.record = {
            "hash": provenance.hash,
            "command": provenance.command,
            "settings": provenance.essentials,
        }
        self.before = complete_swap(path)
        self.earlier = finished_run(self.before)
        self.files = [name for name in listed_files(self.before) if _lies_in(path, name)]

    def begin(self) -> None:
        continues = self._check_claim()
        self._refuse_to_clobber([*ALWAYS_WRITTEN, *([] if self.before else [WORK])])
        # Before the new hash is written, so that a kill never leaves it beside another run's checkpoint.
        self._clear_work(keep_progress=continues)
        self._write_status("running")
        self.work.mkdir(exist_ok=True)

    def publish(self, result: Result, files: Mapping[str, bytes]) -> None:
        """Write `result` and further `files` in place of the earlier results."""
        from bfgrn.report.page import render_page  # matplotlib is slow to import

        config = self.provenance.to_yaml()
        metrics = {name: value for name, value in result.metrics.items() if math.isfinite(value)}
        texts = (config, json.dumps(metrics, indent=2), render_page(self.provenance.title, result, config))
        named_texts = dict(zip(ALWAYS_WRITTEN, texts, strict=True)) | result.texts
        files = {name: text.encode() for name, text in named_texts.items()} | dict(files)
        names = sorted([*files, *result.tables, *result.arrays])
        self._refuse_to_clobber(names)
        self._write_status("running", writing=names)
        for name, content in files.items():
            (self.work / name).parent.mkdir(exist_ok=True)
            (self.work / name).write_bytes(content)
        for name, table in result.tables.items():
            write_table(table, self.work / name)
        for name, adata in result.arrays.items():
            write_h5ad(adata, self.work / name)
        for name in names:
            flush(self.work / name)
        write_status(self.path, {"status": "finished", **self.record, "files": names, "replaces": self.files})
        complete_swap(self.path)
        self._clear_work()
        log.info("Results are in %s", self.path)

    def fail(self, error: BaseException) -> None:
        """Record the failure. Earlier results stay, unless the new ones were complete."""
        is_stopped = isinstance(error, SystemExit | KeyboardInterrupt)
        is_finished = complete_swap(self.path).get("status") == "finished"
        can_resume = not is_finished and (self.work / CHECKPOINT).is_file()
        self._clear_work(keep_progress=can_resume)
        if is_finished:
            return
        if self.earlier and not can_resume:
            write_status(self.path, self.earlier)
        else:
            self._write_status(
                "failed", error="it was stopped" if is_stopped else str(error) or type(error).__name__
            )

    def _check_claim(self) -> bool:
        """Stop unless this run may have the folder. True if it continues from a checkpoint there."""
        origin, settings = self.provenance, self.provenance.settings
        is_unfinished = (
            self.before.get("status") in ("running", "failed") and (self.work / CHECKPOINT).is_file()
        )
        if not self.files and not is_unfinished:
            return False
        if (kind := (self.earlier or self.before).get("command")) != origin.command:
            raise BfgrnError(
                f"{self.path} holds a run of `bfgrn {kind}`, which `bfgrn {origin.command}` never replaces, even "
                "with overwrite=true. Choose another folder for out=."
            )
        is_same_run = origin.matches(self.before)
        if is_unfinished and is_same_run and settings.resume:
            return True
        if settings.overwrite:
            return False
        if settings.resume and origin.matches(self.earlier):
            self._clear_work(keep_progress=is_unfinished)  # of a process that was killed at the very end
            raise AlreadyFinished
        differs = "Its settings or inputs differ from these"
        if is_unfinished:
            choice = "Add resume=true to continue it" if is_same_run else differs
            raise BfgrnError(f"{self.path} holds an unfinished run. {choice}; overwrite=true starts again.")
        raise BfgrnError(
            f"{self.path} holds a finished run. {f'{differs}. ' * settings.resume}Choose another folder, or set "
            "overwrite=true."
        )

    def _refuse_to_clobber(self, names: list[str]) -> None:
        in_the_way = [name for name in names if name not in self.files and os.path.lexists(self.path / name)]
        in_the_way += [str(inner) for name in names if (self.path / (inner := Path(name).parent)).is_file()]
        if in_the_way:
            raise BfgrnError(
                f"{self.path} already holds {listed(dict.fromkeys(in_the_way))}, which no run wrote. Choose another "
                "folder for out=."
            )
        doomed = {(self.path / name).resolve() for name in self.files}
        doomed |= {(self.work / name).resolve() for name in (CHECKPOINT, HISTORY)}
        for file in self.provenance.files:
            if file.resolve() in doomed:
                raise BfgrnError(
                    f"Writing to {self.path} would replace the input {file}. Choose another out=."
                )

    def _clear_work(self, keep_progress: bool = False) -> None:
        """Delete what runs wrote into `unfinished/`, by name."""
        if not (status := read_status(self.path)):
            return
        written = [*listed_files(status, "writing"), *listed_files(status), HISTORY]
        partial = [f"{name}.partial" for name in (*written, CHECKPOINT)]
        remove(self.work, written + partial + ([] if keep_progress else [CHECKPOINT, RUN_ID]))
        with suppress(OSError):
            self.work.rmdir()

    def _write_status(self, status: str, **more: Any) -> None:
        earlier = {"earlier": self.earlier} if self.earlier else {}
        write_status(self.path, {"status": status, **self.record, "files": self.files, **earlier, **more})


@contextmanager
def own_folder(out: str | os.PathLike, provenance: Provenance) -> Iterator[RunFolder]:
    """Hold `out` for the length of the block, which should end with `publish`."""
    path = Path(out).expanduser()
    if (place := path.resolve()).name == WORK and (place.parent / STATUS).exists():
        raise BfgrnError(f"{path} is where the run in {path.parent} keeps its work. Choose another out=.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        with locked(path):
            folder = RunFolder(path, provenance)
            folder.begin()
            try:
                yield folder
            except BaseException as error:
                folder.fail(error)
                raise
    except OSError as error:
        raise BfgrnError(f"The run in {path} could not be completed: {error}") from error


def _lies_in(folder: Path, name: str) -> bool:
    """What a link leads to is not the run's, even if the user moved it there."""
    return (folder / name).is_file() and (folder / name).resolve() == folder.resolve() / name


def settle(run: str | os.PathLike) -> None:
    """Before a run folder or its `model` is read: complete a swap that was cut off."""
    path = Path(run).expanduser()
    for folder in (path, *[path.parent] * (path.name == "model")):
        with suppress(BfgrnError, OSError):  # not ours, not writable, or its owner is at it
            if "replaces" in read_status(folder):
                with locked(folder):
                    complete_swap(folder)
