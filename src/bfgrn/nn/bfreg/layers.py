"""Linear maps on hidden states of shape [nodes, width, cells]."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional


class Mix(nn.Linear):
    """One linear map of the width, shared by all nodes: [nodes, in, cells] → [nodes, out, cells]."""

    def forward(self, hidden: Tensor) -> Tensor:
        weight = self.weight.expand(len(hidden), -1, -1)
        if self.bias is None:
            return torch.bmm(weight, hidden)
        return torch.baddbmm(self.bias[:, None], weight, hidden)


class Links(nn.Module):
    """A sparse matrix with one entry for each of `pairs` [2, links], which are (source, target)."""

    source: Tensor
    target: Tensor
    starts: Tensor
    degree: Tensor

    def __init__(self, pairs: ArrayLike, targets: int) -> None:
        super().__init__()
        source, target = torch.as_tensor(pairs, dtype=torch.long).reshape(2, -1)
        order = target.argsort(stable=True)
        degree = torch.bincount(target, minlength=targets)
        # The graph belongs to the blueprint, so it stays out of the saved weights.
        self.register_buffer("source", source[order], persistent=False)
        self.register_buffer("target", target[order], persistent=False)
        self.register_buffer("starts", degree.cumsum(0) - degree, persistent=False)
        self.register_buffer("degree", degree, persistent=False)

    def forward(self, hidden: Tensor, weights: Tensor | None = None) -> Tensor:
        """Each target's mean over its sources or, given `weights` [links], its weighted sum."""
        mode = "mean" if weights is None else "sum"
        pooled = functional.embedding_bag(
            self.source, hidden.flatten(1), self.starts, mode=mode, per_sample_weights=weights
        )
        return pooled.unflatten(1, hidden.shape[1:])


class MaskedLinear(nn.Module):
    """(M ⊙ W) H + b, the map between two levels. Only the weights that the mask M allows exist."""

    def __init__(self, pairs: ArrayLike, targets: int) -> None:
        super().__init__()
        self.links = Links(pairs, targets)
        # Each target starts as a scaled mean of its sources, so a pathway begins as its members' activity.
        self.weight = nn.Parameter(self.links.degree[self.links.target].float().rsqrt())
        self.bias = nn.Parameter(torch.zeros(targets, 1, 1))

    def forward(self, hidden: Tensor) -> Tensor:
        return self.links(hidden, self.weight) + self.bias


def flatten(hidden: Tensor) -> Tensor:
    """[nodes, width, cells] → [cells, nodes · width]."""
    return hidden.flatten(0, 1).T
