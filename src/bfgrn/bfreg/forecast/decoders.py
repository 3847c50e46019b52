"""Heads that turn a series' first time point into its genes at a few later times, the knots.

Each gives [series, knots, genes], and starts at zero.
"""

import numpy as np
import torch
from torch import Tensor, nn

from bfgrn.settings.bfreg import NetworkSettings

COUPLING_RANK = 64
COUPLING_PACE = 3  # its regression has many rows to learn from, so it may move faster than the forecast


class GeneDecoder(nn.Module):
    """Reads each gene from its own features [series, genes, features], so genes meet only along edges.

    A weight is a sum of parts: one for all genes, and ones for the gene, its knot and its condition.
    The more specific a part, the more slowly it learns.
    """

    def __init__(self, genes: int, features: int, knots: int, conditions: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(features))
        self.of_gene = nn.Parameter(torch.zeros(genes, 1, features))
        self.of_knot = nn.Parameter(torch.zeros(genes, knots, features))
        self.of_condition = nn.Parameter(torch.zeros(conditions, genes, features))

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        weights = 3 * self.shared + self.of_gene + 0.3 * self.of_knot
        treated = 0.2 * (features * self.of_condition[condition]).sum(2)
        return torch.einsum("sgf,gkf->skg", features, weights) + treated[:, None]


class DenseDecoder(nn.Module):
    """The paper's heads on the flattened last level: an MLP, or a GRU that steps from knot to knot."""

    steps: Tensor

    def __init__(
        self,
        features: int,
        genes: int,
        knots: list[float],
        conditions: int,
        options: NetworkSettings,
        recurrent: bool,
    ) -> None:
        super().__init__()
        self.genes, size = genes, options.head
        self.first = nn.Linear(features, size)
        self.of_condition = nn.Parameter(torch.randn(conditions, size))
        self.activate = nn.Sequential(nn.SiLU(), nn.Dropout(options.dropout))
        self.recurrence = nn.GRU(2, size, batch_first=True) if recurrent else None
        self.last = nn.Linear(size, genes if recurrent else genes * len(knots))
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)
        # Each step is told its time and its length, since knots are unevenly spaced.
        times = np.array(knots) / knots[-1]
        steps = np.column_stack([times, np.diff(times, prepend=0)])
        self.register_buffer("steps", torch.tensor(steps).float(), persistent=False)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        summary = self.activate(self.first(features) + self.of_condition[condition])
        if self.recurrence is None:
            return self.last(summary).unflatten(1, (-1, self.genes))
        return self.last(self.recurrence(self.steps.expand(len(summary), -1, -1), summary[None])[0])


class Coupling(nn.Module):
    """Edges between genes at one time: each gene's departure, as expected from the others'.

    As with enhanced edges, A′_ij is a weight of its own on each known edge plus u_i·v_j for all i ≠ j.
    """

    known: Tensor

    def __init__(self, edges: np.ndarray, genes: int) -> None:
        super().__init__()
        rank = min(genes, COUPLING_RANK)
        self.register_buffer("known", torch.as_tensor(edges[:, edges[0] != edges[1]]), persistent=False)
        self.on_known = nn.Parameter(torch.zeros(self.known.shape[1]))
        self.receives = nn.Parameter(torch.zeros(genes, rank))
        # Orthogonal senders make the fit as well conditioned as a plain regression.
        self.sends = nn.Parameter(torch.empty(genes, rank))
        nn.init.orthogonal_(self.sends, gain=genes**0.5 / COUPLING_PACE)
        self.share = nn.Parameter(torch.zeros(()))

    def forward(self, departures: Tensor) -> Tensor:
        """[..., genes] → the same."""
        (source, target), sends = self.known, COUPLING_PACE * self.sends / len(self.sends) ** 0.5
        others = departures @ sends @ self.receives.T - departures * (self.receives * sends).sum(1)
        return COUPLING_PACE * others.index_add(-1, target, departures[..., source] * self.on_known)

    def smooth(self, changes: Tensor) -> Tensor:
        """Move each gene's predicted change a learned share of the way to what the others imply."""
        with torch.no_grad():  # the edges are trained on measured departures alone
            pull = self(changes) - changes
        return changes + self.share * pull

    @torch.no_grad()
    def matrix(self) -> Tensor:
        """A′ [targets, sources]."""
        return self(torch.eye(len(self.sends), device=self.sends.device)).T
