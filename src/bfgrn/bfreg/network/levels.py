"""The embedding and the levels of BFReg-NN. Each works alone, so a vector field can be built from them."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bfgrn.bfreg.network.edges import AttentionEdges, Edges, EnhancedEdges
from bfgrn.bfreg.network.layers import Links, MaskedLinear, Mix, transposed
from bfgrn.bfreg.network.norm import BatchNorm
from bfgrn.settings.bfreg import BFRegSettings

activate = functional.silu


class Embedding(nn.Module):
    """H_i = MLP(x_i), one MLP for all genes: [cells, genes] → [genes, width, cells].

    NaN means "not measured" and becomes a learned token. With `gene_specific`, each gene also has its own
    gain and offset, so that later layers can tell genes apart.
    """

    def __init__(self, genes: int, width: int, gene_specific: bool) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.randn(width, 1))
        self.shift = nn.Parameter(torch.randn(width, 1) / 2)
        self.mix = Mix(width, width, bias=False)
        nn.init.orthogonal_(self.mix.weight)
        self.token = nn.Parameter(torch.zeros(width, 1))
        self.gain = nn.Parameter(torch.ones(genes, width, 1)) if gene_specific else None
        self.offset = nn.Parameter(torch.zeros(genes, width, 1)) if gene_specific else None

    def forward(self, values: Tensor) -> Tensor:
        values = transposed(values)[:, None]
        inner = activate((self.slope * values.nan_to_num()).add_(self.shift))
        # Measured from the MLP's value at 0, so that a missing value is the token and nothing else.
        hidden = self.mix(inner.sub_(activate(self.shift))).addcmul_(self.token, values.isnan().to(values))
        if self.gain is None or self.offset is None:
            return hidden
        return (self.gain * hidden).add_(self.offset)


def make_edges(edges: np.ndarray | None, genes: int, settings: BFRegSettings) -> Edges:
    """One hop over `edges` [2, E], of the kind that `settings.edges` names. None means no known edge."""
    known = np.empty((2, 0), dtype=int) if edges is None else edges
    if settings.edges == "basic":
        return AttentionEdges(known, settings.width)
    return EnhancedEdges(known, genes, settings.width, settings.alpha, settings.rank)


class GraphLevel(nn.Module):
    """The gene or the protein level: K hops of H ← H + σ(messages), then batch norm.

    Inside a vector field, leave the batch norm out with `normalise=False`.
    """

    def __init__(
        self, edges: np.ndarray | None, genes: int, settings: BFRegSettings, normalise: bool = True
    ) -> None:
        super().__init__()
        self.hops = nn.ModuleList(make_edges(edges, genes, settings) for _ in range(settings.hops))
        self.norm = BatchNorm(settings.width) if normalise else nn.Identity()

    def forward(self, hidden: Tensor) -> Tensor:
        for hop in self.hops:
            hidden = hidden + activate(hop(hidden))
        return self.norm(hidden)


class Translation(nn.Module):
    """σ((M ⊙ W) H + b) from genes to their proteins, where the mask M is the identity."""

    def __init__(self, genes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(genes, 1, 1))
        self.bias = nn.Parameter(torch.zeros(genes, 1, 1))

    def forward(self, hidden: Tensor) -> Tensor:
        return activate((self.weight * hidden).add_(self.bias))


class Hyperedges(nn.Module):
    """D⁻¹ R B⁻¹ Rᵀ H W for the incidence matrix R, given as `membership` [2, M] of (gene, pathway)."""

    def __init__(self, membership: np.ndarray, genes: int, pathways: int, width: int) -> None:
        super().__init__()
        self.to_pathways = Links(membership, pathways)
        self.to_genes = Links(membership[::-1].copy(), genes)
        self.message = Mix(width, width, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.to_genes(self.message(self.to_pathways(hidden)))


class PathwayLevel(nn.Module):
    """K hops over the hypergraph of pathways, then the masked map from proteins to pathways."""

    def __init__(
        self,
        membership: np.ndarray,
        genes: int,
        pathways: int,
        settings: BFRegSettings,
        normalise: bool = True,
    ) -> None:
        super().__init__()
        width = settings.width
        self.hops = nn.ModuleList(
            Hyperedges(membership, genes, pathways, width) for _ in range(settings.hops)
        )
        self.pool = MaskedLinear(membership, pathways)
        self.norm = BatchNorm(width) if normalise else nn.Identity()

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The states of the proteins [genes, width, cells] and of the pathways [pathways, width, cells]."""
        for hop in self.hops:
            hidden = hidden + activate(hop(hidden))
        hidden = self.norm(hidden)
        return hidden, activate(self.pool(hidden))
