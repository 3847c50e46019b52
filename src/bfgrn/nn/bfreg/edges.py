"""How genes pass messages: attention over known edges (basic), or gates on all pairs (enhanced).

Both map hidden states [genes, width, cells] to the messages received, of the same shape.
"""

import math

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from bfgrn.nn.bfreg.gates import AllPairs, bound
from bfgrn.nn.bfreg.layers import Mix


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

    def _add_known(self, total: Tensor, weights: Tensor, messages: Tensor) -> Tensor:
        """`total` plus the messages along the known edges, weighted by `weights` [E, cells]."""
        return total.index_add(0, self.target, weights[:, None] * messages.index_select(0, self.source))

    def _edge_logits(self, as_target: Tensor, as_source: Tensor) -> Tensor:
        return as_target.index_select(0, self.target) + as_source.index_select(0, self.source)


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
        return self._add_known(messages, weights, messages) * total.reciprocal()[:, None]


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
        self.all_pairs = AllPairs()

    def forward(self, hidden: Tensor) -> Tensor:
        return self.spread(hidden, self.message(hidden))

    def spread(self, hidden: Tensor, messages: Tensor) -> Tensor:
        """A′ · `messages` [genes, any width, cells], with the gates of A′ read from `hidden`."""
        as_target, as_source = self._logit_halves(hidden)
        everyone = self.alpha * self.all_pairs(as_target, as_source, messages)
        own = self.alpha * torch.sigmoid(as_target + as_source)
        if self.rank:
            receives, sends = self._factors()
            everyone = everyone + (receives @ (sends.T @ messages.flatten(1))).view_as(messages)
            own = own + (receives * sends).sum(1, keepdim=True)
        known = (1 - self.alpha) * torch.sigmoid(self._edge_logits(as_target, as_source))
        return self._add_known(torch.addcmul(everyone, -own[:, None], messages), known, messages)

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
