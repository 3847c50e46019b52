"""A further rank on this machine. Rank 0 starts it, and writes its orders to its standard input."""

import os
import pickle
import sys
import threading

from bfgrn.messages import BfgrnError
from bfgrn.runs.training import follow


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes, even if rank 0 was killed
    os._exit(1)


if __name__ == "__main__":
    try:
        world, meeting_file, settings, source = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        follow(settings, source, world, meeting_file)
    except (BfgrnError, EOFError):
        sys.exit(1)  # rank 0 meets the same mistake and explains it, or is gone
