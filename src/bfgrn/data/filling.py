"""Put a model's values into the gaps of the user's matrix, leaving every other value as it was."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from bfgrn.data.genes import match_one_to_one
from bfgrn.data.matrices import Matrix, dense, gaps_per_gene, take_columns
from bfgrn.data.streamed import gathered, mapped, row_blocks


class Gaps:
    """The gaps of `adata` among a model's `genes`, given its `values` [rows, genes] from `model_matrix`.

    `unknown` are the positions of genes that the model never saw measured, which it cannot fill.
    """

    def __init__(self, adata: AnnData, genes: list[str], values: Matrix, unknown: list[int]) -> None:
        columns = match_one_to_one(genes, list(adata.var_names))
        self.added = [gene for gene, column in zip(genes, columns, strict=True) if column < 0]
        columns[columns < 0] = adata.n_vars + np.arange(len(self.added))
        # The data, and after it an empty column for each gene that only the model has.
        self.matrix = mapped(
            adata.X,
            lambda block, rows: _joined(block, np.full((len(rows), len(self.added)), np.nan, block.dtype)),
        )
        self.var = adata.var.reindex(pd.Index([*adata.var_names, *self.added], dtype=object))

        missing = gaps_per_gene(values)
        self.genes = np.setdiff1d(np.flatnonzero(missing), unknown)  # those with gaps to fill
        self.count = int(missing[self.genes].sum())
        self._columns, self._values = columns[self.genes], values

    def filled(self, estimate: Callable[[np.ndarray], np.ndarray]) -> Matrix:
        """`matrix` with estimates in its gaps. `estimate` takes row numbers and gives [rows, `genes`]."""
        order = np.arange(self.matrix.shape[1])
        order[self._columns] = len(order) + np.arange(len(self._columns))

        def fill(matrix: Matrix, rows: np.ndarray) -> Matrix:
            block = take_columns(matrix, self._columns)
            block = dense(block)
            np.copyto(block, estimate(rows), where=take_columns(np.isnan(self._values[rows]), self.genes))
            return take_columns(_joined(matrix, block), order)

        # By blocks, since each step makes a dense copy of what it is given.
        return gathered((fill(self.matrix[rows], rows) for rows in row_blocks(self._values)), self.matrix)


def _joined(matrix: Matrix, block: np.ndarray) -> Matrix:
    if not block.size:
        return matrix
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_matrix(block)], "csr")
    return np.hstack([matrix, block])
