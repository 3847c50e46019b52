"""Sums over dense, CSR and streamed matrices alike, a block of rows at a time, leaving out what was not measured."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from bfgrn.data.streamed import Matrix, Streamed, row_blocks

FAR = 1000.0  # spreads from zero; beyond this, single precision and sums of squares lose the spread
ROUNDING = 1e-13  # the share of a value that arithmetic in double precision may have blurred


@contextmanager
def names_may_repeat() -> Iterator[None]:
    """Silence anndata: repeated cell names are fine, and repeated gene names get a message of their own."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*names are not unique")
        yield


def stored(matrix: Matrix) -> np.ndarray:
    """The values of a matrix in memory, as a view: all of a dense one, and the non-zeros of a sparse one."""
    return matrix.data if sparse.issparse(matrix) else matrix


def blocks(matrix: Matrix, rows: np.ndarray | None = None) -> Iterator[Matrix]:
    """Float64 copies of `rows` (indices or a mask), a few megabytes at a time."""
    return (matrix[block].astype(np.float64, copy=False) for block in row_blocks(matrix, rows))


def stored_parts(matrix: Matrix) -> Iterator[np.ndarray]:
    """`stored`, which of a streamed matrix comes a block at a time."""
    parts = (matrix[rows] for rows in row_blocks(matrix)) if isinstance(matrix, Streamed) else [matrix]
    return map(stored, parts)


def is_sparse(matrix: Matrix) -> bool:
    return matrix.is_sparse if isinstance(matrix, Streamed) else sparse.issparse(matrix)


def gap_count(matrix: Matrix) -> int:
    return sum(int(np.count_nonzero(np.isnan(values))) for values in stored_parts(matrix))


def gaps_per_gene(matrix: Matrix, rows: np.ndarray | None = None) -> np.ndarray:
    """Of a matrix from `model_matrix`, which is sparse only if it has no gap."""
    none = np.zeros(matrix.shape[1], dtype=np.int64)
    if is_sparse(matrix):
        return none
    return sum((np.isnan(matrix[block]).sum(0) for block in row_blocks(matrix, rows)), none)


def nonzero_counts(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    """For each gene, the number of `rows` that are not zero. A gap is not a zero."""
    parts = (np.asarray((matrix[block] != 0).sum(axis=0)).ravel() for block in row_blocks(matrix, rows))
    return sum(parts, np.zeros(matrix.shape[1], dtype=np.int64))


def take_columns(matrix: Matrix, columns: np.ndarray) -> Matrix:
    """`matrix[:, columns]`, which of a dense one is several times slower and not stored by rows."""
    return matrix.take(columns, axis=1) if isinstance(matrix, np.ndarray) else matrix[:, columns]


def bytes_in_memory(matrix: Matrix) -> int:
    """Of the stored values alone."""
    return 0 if isinstance(matrix, Streamed) else stored(matrix).nbytes


def sums(block: Matrix, axis: int) -> np.ndarray:
    """Sums of a block from `blocks`, whose gaps are set to zero on the way."""
    values = stored(block)
    values[np.isnan(values)] = 0
    return np.asarray(block.sum(axis=axis)).ravel()


def row_sums(matrix: Matrix) -> np.ndarray:
    return np.concatenate([sums(block, axis=1) for block in blocks(matrix)])


def gene_moments(matrix: Matrix, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Mean and variance of each column over `rows`; zero for a column with no measurement."""
    mean, variance = _moments(blocks(matrix, rows), matrix.shape[1])
    # Squares far from zero lose their differences, so those genes are summed again about their means.
    if len(far := np.flatnonzero(is_far(mean, np.sqrt(variance)))):
        parts = (dense(take_columns(block, far)) - mean[far] for block in blocks(matrix, rows))
        rest, variance[far] = _moments(parts, len(far))
        mean[far] += rest
    return mean, variance


def is_far(level: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Whether values about `level` are mostly an offset."""
    return np.abs(level) > FAR * spread


def is_constant(mean: np.ndarray, variance: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Whether values with these moments differ by no more than the rounding of `dtype`."""
    rounding = max(2 * float(np.finfo(np.result_type(dtype, np.float32)).eps), ROUNDING)
    return np.sqrt(variance) <= rounding * np.abs(mean)


def constant_genes(matrix: Matrix, rows: np.ndarray | None = None) -> np.ndarray:
    """Which columns are constant or empty over `rows`, in any units and at any offset."""
    return is_constant(*gene_moments(matrix, rows), matrix.dtype)


def dense(block: Matrix) -> np.ndarray:
    return block.toarray() if sparse.issparse(block) else block


def _moments(parts: Iterable[Matrix], genes: int) -> tuple[np.ndarray, np.ndarray]:
    count, first, second = np.zeros((3, genes))
    for block in parts:
        values = stored(block)
        gaps = np.isnan(values)
        if sparse.issparse(block):
            count += block.shape[0] - np.bincount(block.indices[gaps], minlength=block.shape[1])
        else:
            count += block.shape[0] - gaps.sum(axis=0)
        first += sums(block, axis=0)
        values **= 2
        second += sums(block, axis=0)
    mean = first / np.maximum(count, 1)
    return mean, np.maximum(second / np.maximum(count, 1) - mean**2, 0)


def position(matrix: Matrix, flagged: np.ndarray) -> tuple[int, int]:
    """Row and column of the first true entry of `flagged`, which has the shape of `stored(matrix)`."""
    first = int(np.argmax(flagged))
    if sparse.issparse(matrix):
        return int(np.searchsorted(matrix.indptr, first, side="right")) - 1, int(matrix.indices[first])
    return divmod(first, matrix.shape[1])


def at_most(rows: np.ndarray, count: int) -> np.ndarray:
    """`rows`, or always the same sample of `count` of them."""
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
