"""How genes pass messages: attention over known edges (basic), or gates on all pairs (enhanced).

Both map hidden states [genes, width, cells] to the messages received, of the same shape.
"""

import math
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from bfgrn.bfreg.network.gates import AllPairs, bound
from bfgrn.bfreg.network.layers import Mix


class Edges(nn.Module):
    """What both kinds share: the known `edges` [2, E], source → target, and the linear maps."""

    source: Tensor
    target: Tensor

    def __init__(self, edges: ArrayLike, width: int) -> None:
        super().__init__()
        pairs = torch.as_tensor(edges, dtype=torch.long).reshape(2, -1)
        # A gene always keeps its own state, so a listed self-edge would count it twice.
        source, target = pairs[:, pairs[0] != pairs[1]]
        self.register_buffer("source", source, persistent=False)
        self.register_buffer("target", target, persistent=False)
        self.message = Mix(width, width, bias=False)
        self.halves = Mix(width, 2, bias=False)  # a gene's share of an edge's logit: as target, as source

    def _edge_logits(self, as_target: Tensor, as_source: Tensor) -> Tensor:
        return as_target.index_select(0, self.target).add_(as_source.index_select(0, self.source))


class _AlongEdges(torch.autograd.Function):
    """Add the `messages` along the edges, times `weights` [E, cells], to `total` in place.

    Autograd's route would make five arrays of [E, width, cells] and keep one; this makes three and keeps none.
    """

    @staticmethod
    def forward(
        context: Any, total: Tensor, weights: Tensor, messages: Tensor, source: Tensor, target: Tensor
    ) -> Tensor:
        context.save_for_backward(weights, messages, source, target)
        context.mark_dirty(total)
        return total.index_add_(0, target, messages.index_select(0, source).mul_(weights[:, None]))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, messages, source, target = context.saved_tensors
        at_target = gradient.contiguous().index_select(0, target)
        by_weights = messages.index_select(0, source).mul_(at_target).sum(1)
        by_messages = torch.zeros_like(messages).index_add_(0, source, at_target.mul_(weights[:, None]))
        return gradient, by_weights, by_messages, None, None


class AttentionEdges(Edges):
    """Graph attention with one head and self-loops, equal to PyG's `GATConv` without its bias."""

    def forward(self, hidden: Tensor) -> Tensor:
        messages = self.message(hidden)
        as_target, as_source = (half.contiguous() for half in self.halves(messages).unbind(1))
        own = functional.leaky_relu(as_target + as_source, 0.2)
        logits = functional.leaky_relu(self._edge_logits(as_target, as_source), 0.2)
        # The softmax is taken relative to the self-loop, which then has weight 1 and needs no gather.
        weights = (logits - own.index_select(0, self.target)).clamp(max=60).exp()
        total = torch.ones_like(own).index_add(0, self.target, weights)
        received = _AlongEdges.apply(messages.clone(), weights, messages, self.source, self.target)
        return received * total.reciprocal()[:, None]


class EnhancedEdges(Edges):
    """Messages summed with A′_ij = (1 on known edges, α elsewhere) · ω_ij + u_i·v_j, for all i ≠ j.

    The gate is ω_ij = sigmoid(a_i + b_j), with a and b linear in the hidden state. It ranks sources alike
    for every target, so u_i·v_j, of the given `rank` (0 leaves it out), adds what is specific to a pair.
    Time and memory are linear in genes and in known edges.
    """

    def __init__(self, edges: ArrayLike, genes: int, width: int, alpha: float, rank: int) -> None:
        super().__init__(edges, width)
        self.alpha = min(alpha, 1 / genes)  # all unknown edges together never outweigh one known edge
        self.rank = rank
        self.offset = nn.Parameter(torch.zeros(()))
        self.receives = nn.Parameter(torch.zeros(genes, rank))  # u; zero, so that only training makes edges
        self.sends = nn.Parameter(torch.randn(genes, rank))  # v, times √genes
        self.all_pairs = AllPairs(self.alpha)

    def forward(self, hidden: Tensor) -> Tensor:
        messages = self.message(hidden)
        as_target, as_source = self._logit_halves(hidden)
        total = self.all_pairs(as_target, as_source, messages)
        own = self.alpha * torch.sigmoid(as_target + as_source)  # A′_ii, which the sums over all j include
        if self.rank:
            receives, sends = self._factors()
            total = torch.addmm(total.flatten(1), receives, sends.T @ messages.flatten(1)).view_as(messages)
            own = own + (receives * sends).sum(1, keepdim=True)
        total = torch.addcmul(total, -own[:, None], messages)
        if not len(self.source):
            return total
        known = (1 - self.alpha) * self._edge_logits(as_target, as_source).sigmoid_()
        return _AlongEdges.apply(total, known, messages, self.source, self.target)

    def score_factors(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """P and Q [genes, k] such that |P_i·Q_j| scores the edge j → i, pooled over the cells of `hidden`.

        The score is |u_i·v_j| times the spread of j's message over cells or, at rank 0, the mean gate ω_ij.
        It takes no account of whether the edge is known.
        """
        if self.rank:
            receives, sends = self._factors()
            return receives, sends * self.message(hidden).std(2, correction=0).norm(dim=1, keepdim=True)
        return self.all_pairs.mean_factors(*self._logit_halves(hidden))

    def _factors(self) -> tuple[Tensor, Tensor]:
        return self.receives, self.sends / math.sqrt(len(self.sends))

    def _logit_halves(self, hidden: Tensor) -> Tensor:
        """a and b of the gate, [2, genes, cells]."""
        return bound(self.halves(hidden).transpose(0, 1).contiguous() + self.offset)
