"""Which cells communicate."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bfgrn.io.rows import read_rows
from bfgrn.messages import BfgrnError
from bfgrn.settings import TissueSettings
from bfgrn.settings.sections import MOST_CELLS


@dataclass(frozen=True)
class Tissue:
    """Cells numbered from 0, and the pairs that touch. With `edges` None, all do."""

    cells: int = 1
    edges: tuple[tuple[int, int], ...] | None = None

    @cached_property
    def averaging(self) -> np.ndarray:
        """[C, C]; row i takes the mean over cell i and its neighbours."""
        touching = np.ones((self.cells, self.cells)) if self.edges is None else np.eye(self.cells)
        for a, b in self.edges or ():
            touching[a, b] = touching[b, a] = 1
        return touching / touching.sum(axis=1, keepdims=True)

    def to_dict(self) -> dict[str, object]:
        edges = {} if self.edges is None else {"edges": [list(edge) for edge in self.edges]}
        return {"cells": self.cells, **edges}


def build_tissue(settings: TissueSettings, folder: Path = Path()) -> Tissue:
    """A file of edges is looked for relative to `folder`."""
    if settings.edges is not None:
        return _from_edges(settings, folder)
    layout = settings.layout or ("grid" if settings.shape else "complete")
    cells = math.prod(settings.shape) if settings.shape else settings.cells
    if cells is None:
        raise BfgrnError(f"A {layout} tissue needs its size. Give tissue.cells, or tissue.shape for a grid.")
    if settings.shape and (layout != "grid" or settings.cells not in (None, cells)):
        raise BfgrnError(
            f"tissue.shape={list(settings.shape)} is a grid of {cells} cells, which does not go with "
            f"layout={layout} and cells={settings.cells}. Leave one out."
        )
    _check_size(cells)
    if layout == "complete":
        return Tissue(cells)
    # Without a shape, cells fill the smallest square row by row.
    width = cells if layout != "grid" else settings.shape[1] if settings.shape else math.isqrt(cells - 1) + 1
    edges = [(a, b) for a, b in itertools.pairwise(range(cells)) if b % width]
    edges += [(a, a + width) for a in range(cells - width)]
    return Tissue(cells, (*edges, (cells - 1, 0)) if layout == "ring" else tuple(edges))


def _from_edges(settings: TissueSettings, folder: Path) -> Tissue:
    if settings.layout or settings.shape:
        raise BfgrnError("The tissue has edges as well as a layout or a shape. Give one or the other.")
    given = settings.edges
    edges = _read_edges(folder / Path(given).expanduser()) if isinstance(given, str) else given or []
    named = [cell for edge in edges for cell in edge]
    cells = settings.cells or max(named, default=0) + 1
    _check_size(cells)
    if outside := [cell for cell in named if not 0 <= cell < cells]:
        raise BfgrnError(f"The tissue's edges name cell {outside[0]}, but its cells are 0 to {cells - 1}.")
    return Tissue(cells, tuple(edges))


def _read_edges(path: Path) -> list[tuple[int, int]]:
    rows = list(read_rows(path).values())
    is_pair = [len(row) == 2 and all(str(cell).strip().isdecimal() for cell in row) for row in rows]
    if not all(is_pair[1:]):
        raise BfgrnError(
            f"{path} has the row {rows[is_pair.index(False, 1)]}. Each edge is two cell numbers."
        )
    return [(int(a), int(b)) for a, b in itertools.compress(rows, is_pair)]


def _check_size(cells: int) -> None:
    if cells > MOST_CELLS:
        raise BfgrnError(
            f"The tissue has {cells:,} cells, and the limit is {MOST_CELLS:,}. "
            "Lower tissue.cells or tissue.shape."
        )
