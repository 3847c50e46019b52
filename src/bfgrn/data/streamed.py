"""A matrix that stays on disk, and is read some rows at a time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from anndata.abc import CSRDataset
from scipy import sparse

from bfgrn.messages import BfgrnError

Matrix = Any  # a dense ndarray, a CSR matrix or a `Streamed`
BLOCK_VALUES = 1 << 21
MOST_STREAMED_ROWS = 4096  # of a block, which may be made dense
BAND_VALUES = 1 << 25  # of a file stored by columns, turned into rows at once


@CSRDataset.register
class Streamed:
    """`matrix[rows]` reads, dense or CSR; `matrix[:, columns]` only notes what to read.

    An AnnData holds it as it would a backed matrix. `size` is roughly the number of stored values.
    """

    format, ndim = "csr", 2

    def __init__(self, read: Callable[[np.ndarray], Matrix], rows: int, size: int) -> None:
        first = read(np.arange(1))
        self.read, self.size = read, size
        self.shape, self.dtype, self.is_sparse = (rows, first.shape[1]), first.dtype, sparse.issparse(first)

    def __getitem__(self, index: Any) -> Matrix:
        rows, columns = index if isinstance(index, tuple) else (index, None)
        if columns is not None:
            narrowed = mapped(self, lambda block, _: block[:, columns])
            return narrowed if isinstance(rows, slice) and rows == slice(None) else narrowed[rows]
        is_numbered = isinstance(rows, np.ndarray) and rows.dtype.kind in "iu"
        rows = rows if is_numbered else np.atleast_1d(np.arange(self.shape[0])[rows])
        return self.read(rows) if len(rows) else self.read(np.arange(1))[:0]

    def to_memory(self) -> Matrix:
        return self[:]

    def copy(self) -> Self:
        return self  # nothing can change it


def row_blocks(matrix: Matrix, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """The numbers of `rows` (indices or a mask), in blocks that hold a few megabytes."""
    rows = np.arange(matrix.shape[0])[slice(None) if rows is None else rows]
    step = max(1, BLOCK_VALUES * matrix.shape[0] // max(1, matrix.size))
    step = min(step, MOST_STREAMED_ROWS) if isinstance(matrix, Streamed) else step
    return (rows[start : start + step] for start in range(0, len(rows), step))


def mapped(matrix: Matrix, function: Callable[[Matrix, np.ndarray], Matrix]) -> Matrix:
    """`function(values, their row numbers)`: of a matrix in memory at once, of a streamed one as it is read."""
    if isinstance(matrix, Streamed):
        return Streamed(lambda rows: function(matrix.read(rows), rows), matrix.shape[0], matrix.size)
    return function(matrix, np.arange(matrix.shape[0]))


def gathered(blocks: Iterable[Matrix], like: Matrix) -> Matrix:
    """`blocks` of rows as one matrix. If `like` is streamed, it is a temporary file where any row is quick to read."""
    return _Scratch(blocks).streamed() if isinstance(like, Streamed) else _stacked(list(blocks))


def from_file(source: Any, size: int, tidy: Callable[[Matrix], Matrix]) -> Streamed:
    """An HDF5 matrix of `size` stored values: dense, CSR or CSC. `tidy` is applied to all that is read."""
    count = source.shape[0]
    if getattr(source, "format", None) == "csc":
        # Each row is spread over the whole file, so bands of columns are first rewritten by rows.
        starts = np.flatnonzero(np.diff(source.group["indptr"][:-1] // BAND_VALUES, prepend=-1)).tolist()
        bands = [
            _Scratch([tidy(source[:, start:end])]) for start, end in pairwise([*starts, source.shape[1]])
        ]
        return Streamed(lambda rows: sparse.hstack([band.read(rows) for band in bands], "csr"), count, size)
    longest = max(1, 2 * BLOCK_VALUES * count // max(1, size))

    def read(rows: np.ndarray) -> Matrix:
        # HDF5 is quick for a stretch of rows and slow for single ones, so those in between are read too.
        wanted, order = np.unique(rows, return_inverse=True)
        parts = []
        for run in np.split(wanted, np.flatnonzero(np.diff((wanted - wanted[0]) // longest)) + 1):
            stretch = source[int(run[0]) : int(run[-1]) + 1]
            parts.append(tidy(stretch if stretch.shape[0] == len(run) else stretch[run - run[0]]))
        block = parts[0] if len(parts) == 1 else _stacked(parts)
        return block if np.array_equal(wanted, rows) else block[order]

    return Streamed(read, count, size)


def _stacked(parts: list[Matrix]) -> Matrix:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)


class _Scratch:
    """Blocks of rows in a file without a name, which vanishes however the process ends.

    It is read and not mapped, so the rows that have been read do not count as the process's memory.
    """

    def __init__(self, blocks: Iterable[Matrix]) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        lengths = [np.zeros(1, dtype=np.int64)]
        for block in blocks:
            self.width, self.is_sparse = block.shape[1], sparse.issparse(block)
            if self.is_sparse:
                entries = np.empty(block.nnz, [("column", np.int32), ("value", block.dtype)])
                entries["column"], entries["value"] = block.indices, block.data
            else:
                entries = np.ascontiguousarray(block).ravel()
            lengths.append(np.diff(block.indptr) if self.is_sparse else np.full(len(block), self.width))
            self._append(entries)
        self.entry, self.starts = entries.dtype, np.concatenate(lengths).cumsum()

    def __del__(self) -> None:
        self.file.close()

    def streamed(self) -> Streamed:
        return Streamed(self.read, len(self.starts) - 1, int(self.starts[-1]))

    def read(self, rows: np.ndarray) -> Matrix:
        ends = np.r_[0, (self.starts[rows + 1] - self.starts[rows]).cumsum()]
        entries, size = np.empty(ends[-1], self.entry), self.entry.itemsize
        runs = np.r_[0, np.flatnonzero(np.diff(rows) != 1) + 1, len(rows)]  # of neighbouring rows
        space, offsets = entries.view(np.uint8).data, (self.starts[rows[runs[:-1]]] * size).tolist()
        for offset, (start, end) in zip(offsets, pairwise((ends[runs] * size).tolist()), strict=True):
            self.file.seek(offset)
            self.file.readinto(space[start:end])
        if not self.is_sparse:
            return entries.reshape(len(rows), self.width)
        parts = entries["value"].copy(), entries["column"].copy(), ends
        return sparse.csr_matrix(parts, shape=(len(rows), self.width))

    def _append(self, entries: np.ndarray) -> None:
        try:
            self.file.write(entries.view(np.uint8).data)
            self.file.flush()
        except OSError as error:
            raise BfgrnError(
                f"The streamed data cannot be kept in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder on a larger disk."
            ) from None
