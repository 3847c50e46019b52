"""Find the rows that are copies of each other."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from bfgrn.data.matrices import Matrix, blocks, gene_moments, stored
from bfgrn.data.streamed import row_blocks

PROJECTIONS = 3  # of the even genes, and of the odd ones
ROUNDING = 2e-3  # how far an export may move a row, relative to how rows differ


def originals(matrix: Matrix) -> np.ndarray:
    """For each row, the number of the first row that it is a copy of, up to rounding, or its own.

    With few genes and small counts, cells are equal by chance. Such a row is known by its parts: its even genes
    and its odd genes both recur in rows that differ from it.
    """
    count, genes = matrix.shape
    if genes < 3:
        return np.arange(count)
    places = _projections(matrix)
    kinds = pd.DataFrame(places).groupby(list(range(2 * PROJECTIONS)), sort=False).ngroup().to_numpy()
    first = np.unique(kinds, return_index=True)[1]
    distinct = places[first]
    by_chance = np.all(
        [pd.Index(distinct[:, half * PROJECTIONS]).duplicated(keep=False) for half in (0, 1)], axis=0
    )
    spread = distinct.std(axis=0)
    distinct = (distinct - distinct[0]) / np.where(spread > 0, spread, 1)
    nearest = KDTree(distinct).query(distinct, [2], p=np.inf, distance_upper_bound=ROUNDING)[1][:, 0]
    close = np.flatnonzero(nearest < len(first))
    links = sparse.csr_matrix((np.ones(len(close)), (close, nearest[close])), shape=(len(first),) * 2)
    sets = connected_components(links, directed=False)[1]
    earliest = first[np.unique(sets, return_index=True)[1]][sets]
    return np.where(by_chance[kinds], np.arange(count), earliest[kinds])


def _projections(matrix: Matrix) -> np.ndarray:
    """[rows, 2 · PROJECTIONS], in which no gene counts more for its unit."""
    spread = np.sqrt(gene_moments(matrix, next(row_blocks(matrix)))[1])
    spread[spread == 0] = np.median(spread[spread > 0]) if spread.any() else 1
    weights = np.random.default_rng(0).normal(size=(len(spread), 2 * PROJECTIONS)) / spread[:, None]
    weights[1::2, :PROJECTIONS] = weights[::2, PROJECTIONS:] = 0
    parts = []
    for block in blocks(matrix):
        values = stored(block)
        values[np.isnan(values)] = 0
        # Not by BLAS, which may sum equal rows in different orders.
        parts.append(
            block @ weights if sparse.issparse(block) else np.einsum("rg,pg->rp", block, weights.T.copy())
        )
    return np.concatenate(parts)
