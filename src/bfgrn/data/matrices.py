"""Sums over dense and CSR matrices alike, a block of rows at a time, leaving out what was not measured."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

Matrix = Any  # a dense ndarray or a CSR matrix
BLOCK_VALUES = 1 << 21


@contextmanager
def names_may_repeat() -> Iterator[None]:
    """Silence anndata: repeated cell names are fine, and repeated gene names get a message of their own."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*names are not unique")
        yield


def stored(matrix: Matrix) -> np.ndarray:
    """The values that a matrix holds, as a view: all of a dense one, and the non-zeros of a sparse one."""
    return matrix.data if sparse.issparse(matrix) else matrix


def blocks(matrix: Matrix, rows: np.ndarray | None = None) -> Iterator[Matrix]:
    """Float64 copies of `rows` (indices or a mask), a few megabytes at a time."""
    rows = np.arange(matrix.shape[0])[slice(None) if rows is None else rows]
    step = max(1, BLOCK_VALUES * matrix.shape[0] // max(1, stored(matrix).size))
    for start in range(0, len(rows), step):
        yield matrix[rows[start : start + step]].astype(np.float64, copy=False)


def sums(block: Matrix, axis: int) -> np.ndarray:
    """Sums of a block from `blocks`, whose gaps are set to zero on the way."""
    values = stored(block)
    values[np.isnan(values)] = 0
    return np.asarray(block.sum(axis=axis)).ravel()


def row_sums(matrix: Matrix) -> np.ndarray:
    return np.concatenate([sums(block, axis=1) for block in blocks(matrix)])


def gene_moments(matrix: Matrix, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Mean and variance of each column over `rows`; zero for a column with no measurement."""
    count, first, second = np.zeros((3, matrix.shape[1]))
    for block in blocks(matrix, rows):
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
