"""The BFReg-NN backbone: from a cell's values, through genes, proteins and pathways, to features."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bfgrn.bfreg.network.edges import EnhancedEdges
from bfgrn.bfreg.network.layers import flatten
from bfgrn.bfreg.network.levels import Embedding, GraphLevel, PathwayLevel, Translation
from bfgrn.io.priors import Prior
from bfgrn.settings.bfreg import BFRegSettings, Level


class States(NamedTuple):
    genes: Tensor  # [genes, width, cells], after the last level
    pathways: Tensor | None  # [pathways, width, cells]


def chosen_levels(settings: BFRegSettings, prior: Prior) -> list[Level]:
    """`settings.levels` or, by default, those the prior has. With no network, genes learn their own edges."""
    if settings.levels is not None:
        return settings.levels
    given: dict[Level, bool] = {
        "gene": prior.grn is not None or prior.ppi is None,
        "protein": prior.ppi is not None,
        "pathway": prior.membership is not None,
    }
    return [level for level, present in given.items() if present]


def merged_edges(prior: Prior) -> np.ndarray:
    """The GRN and the PPI as one graph, [2, E]."""
    given = [edges for edges in (prior.grn, prior.ppi) if edges is not None]
    return np.unique(np.hstack([np.empty((2, 0), dtype=int), *given]), axis=1)


class Encoder(nn.Module):
    """[cells, genes] of standardised values, NaN where not measured → [cells, `features`]."""

    def __init__(self, features: int = 0) -> None:
        super().__init__()
        self.features = features


class Backbone(Encoder):
    """The embedding and the chosen levels of BFReg-NN."""

    to_head: Tensor

    def __init__(self, genes: int, prior: Prior, settings: BFRegSettings, normalise: bool = True) -> None:
        super().__init__()
        levels = chosen_levels(settings, prior)
        self.genes = genes
        self.embedding = Embedding(genes, settings.width, settings.gene_specific)
        self.graphs = nn.Sequential()
        if not settings.hierarchy:
            self.graphs.append(GraphLevel(merged_edges(prior), genes, settings, normalise))
        if settings.hierarchy and "gene" in levels:
            self.graphs.append(GraphLevel(prior.grn, genes, settings, normalise))
        if settings.hierarchy and "protein" in levels:
            self.graphs.extend([Translation(genes), GraphLevel(prior.ppi, genes, settings, normalise)])

        self.pathway_level = None
        to_head, pathways = np.arange(genes), 0
        if settings.hierarchy and "pathway" in levels and prior.membership is not None:
            pathways = len(prior.pathway_names or ())
            self.pathway_level = PathwayLevel(prior.membership, genes, pathways, settings, normalise)
            if not settings.genes_to_head:
                to_head = np.setdiff1d(to_head, prior.membership[0])  # genes in no pathway keep their route
        self.register_buffer("to_head", torch.as_tensor(to_head), persistent=False)
        self.features = (len(to_head) + pathways) * settings.width

    def states(self, values: Tensor) -> States:
        hidden = self.graphs(self.embedding(values))
        return States(hidden, None) if self.pathway_level is None else States(*self.pathway_level(hidden))

    def features_of(self, states: States) -> Tensor:
        """The last level, flattened: [cells, `features`]."""
        if states.pathways is None:
            return flatten(states.genes)
        genes = states.genes if len(self.to_head) == self.genes else states.genes[self.to_head]
        return flatten(torch.cat([genes, states.pathways]))

    def forward(self, values: Tensor) -> Tensor:
        return self.features_of(self.states(values))

    @contextmanager
    def pathway_activities(self, collect: Callable[[Tensor], None]) -> Iterator[None]:
        """Collect each pathway's state as one number, [cells, pathways], from every pass inside the block.

        It is 0 for a cell with every gene at its mean, and 1 for one with every gene a unit above it.
        """
        with torch.no_grad():
            references = self.states(self.embedding.token.new_tensor([[0.0], [1.0]]).expand(-1, self.genes))
        assert self.pathway_level is not None and references.pathways is not None
        origin, above = references.pathways.split(1, dim=2)
        unit = (above - origin) / (above - origin).square().sum(1, keepdim=True).clamp(min=1e-6)
        with self.pathway_level.register_forward_hook(
            lambda _, __, states: collect(((states[1] - origin) * unit).sum(1).T)
        ):
            yield

    def learned_edges(self) -> EnhancedEdges | None:
        """The first hop, which reads the embedding itself, if it can learn edges."""
        return next((module for module in self.graphs.modules() if isinstance(module, EnhancedEdges)), None)
