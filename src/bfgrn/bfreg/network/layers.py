"""Linear maps on hidden states of shape [nodes, width, cells]."""

from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

SMALLEST_PRODUCT = 400  # multiplications; below this, `bmm` on a CPU runs a plain loop, ten times slower


class Mix(nn.Linear):
    """One linear map of the width, shared by all nodes: [nodes, in, cells] → [nodes, out, cells]."""

    def forward(self, hidden: Tensor) -> Tensor:
        mixed = mix(self.weight.expand(len(hidden), -1, -1), hidden)
        return mixed if self.bias is None else mixed + self.bias[:, None]


def mix(weights: Tensor, hidden: Tensor) -> Tensor:
    """Each node's own map `weights` [nodes, out, in] of `hidden` [nodes, in, cells]."""
    _, outputs, inputs = weights.shape
    if outputs < inputs and outputs * inputs * hidden.shape[2] < SMALLEST_PRODUCT:
        # Rows of zeros take the product out of the slow range.
        return torch.bmm(functional.pad(weights, (0, 0, 0, inputs - outputs)), hidden)[:, :outputs]
    return torch.bmm(weights, hidden)


class Links(nn.Module):
    """A sparse matrix with one entry for each of `pairs` [2, links], which are (source, target)."""

    source: Tensor
    target: Tensor
    starts: Tensor
    shares: Tensor  # of each link in its target's mean
    by_source: Tensor

    def __init__(self, pairs: ArrayLike, targets: int) -> None:
        super().__init__()
        source, target = torch.as_tensor(pairs, dtype=torch.long).reshape(2, -1)
        order = target.argsort(stable=True)
        degree = torch.bincount(target, minlength=targets)
        # The graph belongs to the blueprint, so it stays out of the saved weights.
        self.register_buffer("source", source[order], persistent=False)
        self.register_buffer("target", target[order], persistent=False)
        self.register_buffer("starts", degree.cumsum(0) - degree, persistent=False)
        self.register_buffer("shares", 1 / degree[target[order]], persistent=False)
        self.register_buffer("by_source", source[order].argsort(stable=True), persistent=False)

    def forward(self, hidden: Tensor, weights: Tensor | None = None) -> Tensor:
        """Each target's mean over its sources or, given `weights` [links], its weighted sum."""
        rows, weights = hidden.flatten(1), self.shares if weights is None else weights
        sums = functional.embedding_bag(
            self.source, rows.detach(), self.starts, mode="sum", per_sample_weights=weights
        )
        return _BackAlongLinks.apply(sums, rows, weights, self).unflatten(1, hidden.shape[1:])


class _BackAlongLinks(torch.autograd.Function):
    """Gives `rows` their gradient as sums along the reversed links, in a quarter of `embedding_bag`'s time."""

    @staticmethod
    def forward(context: Any, sums: Tensor, rows: Tensor, weights: Tensor, links: Links) -> Tensor:
        context.links, context.weights, context.sources = links, weights.detach(), len(rows)
        return sums.view_as(sums)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        links = context.links
        parts = links.source, links.target, context.weights
        source, target, weights = (part.index_select(0, links.by_source) for part in parts)
        starts = torch.searchsorted(source, torch.arange(context.sources, device=source.device))
        by_rows = functional.embedding_bag(
            target, gradient.contiguous(), starts, mode="sum", per_sample_weights=weights
        )
        return gradient, by_rows, None, None


class MaskedLinear(nn.Module):
    """(M ⊙ W) H + b, the map between two levels. Only the weights that the mask M allows exist."""

    def __init__(self, pairs: ArrayLike, targets: int) -> None:
        super().__init__()
        self.links = Links(pairs, targets)
        # Each target starts as a scaled mean of its sources, so a pathway begins as its members' activity.
        self.weight = nn.Parameter(self.links.shares.sqrt())
        self.bias = nn.Parameter(torch.zeros(targets, 1, 1))

    def forward(self, hidden: Tensor) -> Tensor:
        return self.links(hidden, self.weight) + self.bias


def transposed(matrix: Tensor) -> Tensor:
    """`matrix.T.contiguous()`."""
    if not matrix.is_cpu or matrix.requires_grad or not matrix.numel():
        return matrix.T.contiguous()
    # Shuffling the channels of a one-pixel image is the only vectorised transpose that torch has for a CPU.
    pixel = matrix.contiguous().view(1, 1, 1, -1).permute(0, 3, 1, 2)
    return functional.channel_shuffle(pixel, len(matrix)).view(matrix.shape[::-1])


def flatten(hidden: Tensor) -> Tensor:
    """[nodes, width, cells] → [cells, nodes · width]."""
    return hidden.flatten(0, 1).T
