"""Find the rows that are copies of each other."""

import numpy as np
import pandas as pd
from scipy import sparse

from bfgrn.data.matrices import Matrix, blocks, stored


def originals(matrix: Matrix) -> np.ndarray:
    """For each row, the number of the first row that it is a copy of, or its own.

    With few genes and small counts, cells are equal by chance. Such a row is known by its parts: its even genes
    and its odd genes both recur in rows that differ from it.
    """
    if matrix.shape[1] < 3:
        return np.arange(matrix.shape[0])
    weights = np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
    halves = pd.DataFrame(np.concatenate([_weighted_halves(block, weights) for block in blocks(matrix)]))
    kinds = halves.groupby([0, 1], sort=False, dropna=False).ngroup().to_numpy()
    first = np.unique(kinds, return_index=True)[1]
    by_chance = np.all([half.duplicated(keep=False) for _, half in halves.iloc[first].items()], axis=0)
    return np.where(by_chance[kinds], np.arange(len(kinds)), first[kinds])


def _weighted_halves(block: Matrix, weights: np.ndarray) -> np.ndarray:
    """[rows, 2]. Summed in one order for every row, which BLAS does not promise."""
    values = stored(block)
    values[np.isnan(values)] = np.pi
    if sparse.issparse(block):
        return block.sorted_indices() @ (weights[:, None] * (np.arange(len(weights))[:, None] % 2 == [0, 1]))
    return np.column_stack([(block[:, half::2] * weights[half::2]).sum(axis=1) for half in (0, 1)])
