"""One process at a time in a run folder, on file systems with locks and without."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil

from bfgrn.io.hdf5 import NO_LOCKS
from bfgrn.messages import BfgrnError

_BUSY = "Another process is writing to {}. Wait for it, or choose another out=."


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with (
        (folder / ".lock").open("a") as file,
        nullcontext() if _lock(file.fileno(), folder) else _signed(folder),
    ):
        yield


def _lock(descriptor: int, folder: Path) -> bool:
    """False where files cannot be locked, which most versions of filelock do not tell from being locked."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BfgrnError(_BUSY.format(folder)) from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        return False
    return True


@contextmanager
def _signed(folder: Path) -> Iterator[None]:
    """A file names the owner. One on another machine is taken to be dead, so that a requeued job can go on."""
    file = folder / ".owner"
    owner = file.read_text(encoding="utf-8") if file.exists() else ""
    if owner and owner == _signature(owner.partition(" ")[0]):
        raise BfgrnError(_BUSY.format(folder))
    file.write_text(_signature(str(os.getpid())), encoding="utf-8")
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def _signature(process: str) -> str:
    """With the time of its start, since process numbers are used again. Empty if there is no such process."""
    with suppress(ValueError, psutil.Error):
        return f"{process} {socket.gethostname()} {psutil.Process(int(process)).create_time()}"
    return ""
