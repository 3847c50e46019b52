"""Put a model's values into the gaps of the user's matrix, leaving every other value as it was."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from bfgrn.data.genes import match_one_to_one
from bfgrn.data.matrices import Matrix


class Gaps:
    """The gaps of `adata` among a model's `genes`, given its `values` [rows, genes] from `model_matrix`.

    `unknown` are the positions of genes that the model never saw measured, which it cannot fill.
    """

    def __init__(self, adata: AnnData, genes: list[str], values: Matrix, unknown: list[int]) -> None:
        columns = match_one_to_one(genes, list(adata.var_names))
        self.added = [gene for gene, column in zip(genes, columns, strict=True) if column < 0]
        columns[columns < 0] = adata.n_vars + np.arange(len(self.added))
        # The data, and after it an empty column for each gene that only the model has.
        self.matrix = _joined(adata.X, np.full((adata.n_obs, len(self.added)), np.nan, dtype=adata.X.dtype))
        self.var = adata.var.reindex(pd.Index([*adata.var_names, *self.added], dtype=object))

        missing = np.zeros((0, len(genes)), dtype=bool) if sparse.issparse(values) else np.isnan(values)
        self.genes = np.setdiff1d(np.flatnonzero(missing.any(axis=0)), unknown)  # those with gaps to fill
        self.missing = missing[:, self.genes]
        self._columns = columns[self.genes]

    def filled(self, estimates: np.ndarray) -> Matrix:
        """`matrix` with `estimates` [rows, `genes`] in its gaps."""
        if not len(self.genes):
            return self.matrix
        block = self.matrix[:, self._columns]
        block = block.toarray() if sparse.issparse(block) else block
        block[self.missing] = estimates[self.missing]
        order = np.arange(self.matrix.shape[1])
        order[self._columns] = len(order) + np.arange(len(self._columns))
        return _joined(self.matrix, block)[:, order]


def _joined(matrix: Matrix, block: np.ndarray) -> Matrix:
    if not block.size:
        return matrix
    return (
        sparse.hstack([matrix, sparse.csr_matrix(block)], "csr")
        if sparse.issparse(matrix)
        else np.hstack([matrix, block])
    )
