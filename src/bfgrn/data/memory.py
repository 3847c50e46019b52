"""Refuse work that this machine cannot hold, before any of it is allocated."""

import psutil

from bfgrn.messages import BfgrnError


def require_memory(size: float, what: str, keys: str) -> None:
    """`what` takes about `size` bytes, which the settings `keys` would lower."""
    if size > (available := psutil.virtual_memory().total):
        raise BfgrnError(
            f"{what} needs about {size / 2**30:,.0f} GB of memory, and this machine has "
            f"{available / 2**30:,.0f} GB. Lower {keys}."
        )


def require_rows(rows: int, genes: int, what: str, keys: str) -> None:
    """For an AnnData that is to be made. Each row has a name, and each value a few copies on the way."""
    require_memory(rows * (100.0 + 16 * genes), f"{what} of {rows:,} rows", keys)


def require_network(width: int, depth: int, points: float, keys: str, copies: int = 1) -> None:
    """For `copies` of a dense network, trained by Adam on `points` at once."""
    size = copies * (16.0 * width**2 * (depth - 1) + 12.0 * width * depth * points)
    require_memory(size, "Training", f"{keys}, model.width or model.depth")
