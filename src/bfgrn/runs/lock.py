"""One process at a time in a run folder, on file systems with locks and without."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from bfgrn.data.hdf5 import NO_LOCKS
from bfgrn.messages import BfgrnError

_BUSY = "Another process is writing to {}. Wait for it, or choose another out=."


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise BfgrnError(_BUSY.format(folder)) from None
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in NO_LOCKS:
                raise
            stack.enter_context(_signed(folder))
        yield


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
