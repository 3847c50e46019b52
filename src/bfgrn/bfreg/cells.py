"""Batches of cells from a matrix that may stay sparse, or on disk."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from anndata import AnnData
from pytorch_lightning import LightningDataModule
from scipy import sparse
from torch import Tensor

from bfgrn.data.matrices import Matrix, at_most, dense, gap_count, stored_parts, take_columns
from bfgrn.data.rescaling import Rescaling
from bfgrn.data.splits import Split
from bfgrn.data.streamed import gathered, mapped, row_blocks
from bfgrn.messages import BfgrnError

LEAST_EPOCH = 512  # cells; a smaller set is passed over more than once, so that an epoch has several steps
MOST_VALIDATION = 2048  # cells scored after each epoch
SCORING_BATCH = 64


@dataclass(frozen=True)
class Cells:
    """The input, with its values on the model's genes and scale."""

    adata: AnnData  # as it was read
    values: Matrix  # [rows, genes], from `model_matrix`; the blueprint's `Rescaling` leads back
    split: Split
    pretrained: dict[str, Tensor] | None = None  # starting weights of the backbone


def model_matrix(
    matrix: Matrix, columns: np.ndarray, zeros_missing: bool = False, rescaling: Rescaling | None = None
) -> Matrix:
    """`columns` of `matrix` in float32, after any `rescaling`, and NaN for column -1.

    It is sparse if it is mostly zeros and has no gap, so results never depend on how the file stored it.
    """
    parts = (take_columns(matrix[rows], np.maximum(columns, 0)) for rows in row_blocks(matrix))
    if rescaling and not rescaling.is_identity:
        parts = (_rescaled(part, rescaling, zeros_missing) for part in parts)
    values = gathered((part.astype(np.float32, copy=False) for part in parts), like=matrix)
    gaps = zeros_missing or (columns < 0).any() or gap_count(values)
    if not gaps and 2 * sum(map(np.count_nonzero, stored_parts(values))) < np.prod(values.shape):
        return mapped(values, lambda block, _: sparse.csr_matrix(block).sorted_indices())

    def densify(block: Matrix, rows: np.ndarray) -> np.ndarray:
        block = block.toarray() if sparse.issparse(block) else np.ascontiguousarray(block)
        block[:, columns < 0] = np.nan
        if zeros_missing:
            block[block == 0] = np.nan
        return block

    return mapped(values, densify)


def _rescaled(block: Matrix, rescaling: Rescaling, zeros_missing: bool) -> Matrix:
    if sparse.issparse(block) and not rescaling.origin.any():
        return block @ sparse.diags(1 / rescaling.unit)
    values = dense(block)
    rescaled = (values - rescaling.origin) / rescaling.unit
    if zeros_missing:  # only what was a zero may be one, and so become a gap
        rescaled = np.where(values == 0, 0, np.where(rescaled == 0, np.finfo(np.float32).tiny, rescaled))
    return sparse.csr_matrix(rescaled) if sparse.issparse(block) else rescaled


def dense_rows(matrix: Matrix, rows: np.ndarray) -> Tensor:
    return torch.as_tensor(dense(matrix[rows]))


def in_batches(rows: np.ndarray, size: int = SCORING_BATCH) -> list[np.ndarray]:
    """`rows` in batches of nearly equal size, so that the last one is never a stray cell."""
    return np.array_split(rows, max(1, -(-len(rows) // size)))


class Collected:
    """The results of batch after batch, for `count` cells, in one tensor on the CPU.

    A list of small tensors would pin the freed memory between them, which for an atlas is many gigabytes.
    """

    def __init__(self, count: int) -> None:
        self.count, self.filled = count, 0
        self.values = torch.empty(0)

    def append(self, part: Tensor) -> None:
        if not self.filled:
            self.values = torch.empty(self.count, *part.shape[1:], dtype=part.dtype)
        self.values[self.filled : self.filled + len(part)] = part
        self.filled += len(part)


class CellData(LightningDataModule):
    """Yields (values [cells, genes], labels [cells]); only one batch at a time is dense."""

    def __init__(
        self, cells: Cells, batch_size: int, epoch_size: int, labels: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self.cells = cells
        self.batch_size = batch_size
        self.epoch_size = epoch_size
        self.labels = np.zeros(cells.adata.n_obs, dtype=np.int64) if labels is None else labels

    def training_rows(self, label: int) -> np.ndarray:
        train = self.cells.split.train
        return train[self.labels[train] == label]

    @property
    def epoch_cells(self) -> int:
        return min(max(len(self.cells.split.train), LEAST_EPOCH), self.epoch_size)

    def check_shares(self, ranks: int) -> None:
        if (smallest := len(in_batches(np.arange(self.epoch_cells), self.batch_size)[-1])) < ranks:
            raise BfgrnError(f"{ranks} devices cannot share a batch of {smallest}. Raise model.batch_size.")

    def train_dataloader(self) -> "_Batches":
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return _Batches(
            self, self.cells.split.train, self.epoch_cells, shuffle=True, share=slice(rank, None, ranks)
        )

    def val_dataloader(self) -> "_Batches | list":
        rows = at_most(self.cells.split.val, MOST_VALIDATION)
        return _Batches(self, rows, len(rows), shuffle=False, share=slice(None)) if len(rows) else []


@dataclass
class _Batches:
    data: CellData
    rows: np.ndarray
    count: int  # cells in an epoch
    shuffle: bool
    share: slice  # of each batch, for this device

    def __len__(self) -> int:
        return -(-self.count // self.data.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        rows = self.rows
        if self.shuffle:
            passes = [torch.randperm(len(rows)) for _ in range(-(-self.count // len(rows)))]
            rows = rows[torch.cat(passes)[: self.count].numpy()]
        for whole in in_batches(rows, self.data.batch_size):
            batch = whole[self.share]
            yield dense_rows(self.data.cells.values, batch), torch.as_tensor(self.data.labels[batch])
