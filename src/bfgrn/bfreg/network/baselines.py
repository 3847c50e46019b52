"""Networks to compare BFReg-NN with. Each maps [cells, genes] to [cells, `features`], as its backbone does.

A value that was not measured counts as the gene's mean, which is 0 after standardising.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from bfgrn.bfreg.network.backbone import Backbone, Encoder, merged_edges
from bfgrn.bfreg.network.edges import AttentionEdges
from bfgrn.bfreg.network.layers import MaskedLinear, Mix, flatten
from bfgrn.bfreg.network.levels import activate
from bfgrn.io.priors import Prior
from bfgrn.settings.bfreg import BFRegSettings, NetworkSettings

POSITIONS = 16  # dimensions of the spectral embedding


class Values(Encoder):
    """The values themselves, which makes the task's head a plain MLP."""

    def __init__(self, genes: int, prior: Prior, width: int) -> None:
        super().__init__(genes)

    def forward(self, values: Tensor) -> Tensor:
        return values.nan_to_num()


class Spectral(Encoder):
    """Each value beside its gene's place in the graph: a spectral embedding, where the paper has node2vec."""

    positions: Tensor

    def __init__(self, genes: int, prior: Prior, width: int) -> None:
        from sklearn.utils.extmath import randomized_svd

        super().__init__(genes * width)
        edges = merged_edges(prior)
        graph = sparse.csr_matrix((np.ones(edges.shape[1]), tuple(edges)), shape=(genes, genes))
        vectors, strengths, _ = randomized_svd(graph.maximum(graph.T), min(POSITIONS, genes), random_state=0)
        self.register_buffer("positions", torch.tensor(vectors * np.sqrt(strengths)).float())
        self.of_value, self.of_position = nn.Linear(1, width), nn.Linear(len(strengths), width)

    def forward(self, values: Tensor) -> Tensor:
        hidden = self.of_value(values.nan_to_num()[..., None]) + self.of_position(self.positions)
        return activate(hidden).flatten(1)


class Gcn(Encoder):
    """Two layers of PyG's graph convolution on the merged GRN and PPI."""

    edges: Tensor

    def __init__(self, genes: int, prior: Prior, width: int) -> None:
        from torch_geometric.nn import GCNConv

        super().__init__(genes * width)
        self.register_buffer("edges", torch.as_tensor(merged_edges(prior)), persistent=False)
        self.layers = nn.ModuleList([GCNConv(1, width), GCNConv(width, width)])

    def forward(self, values: Tensor) -> Tensor:
        hidden = values.nan_to_num()[..., None]
        for layer in self.layers:
            hidden = activate(layer(hidden, self.edges))
        return hidden.flatten(1)


class Gat(Encoder):
    """Two layers of graph attention on the merged GRN and PPI."""

    def __init__(self, genes: int, prior: Prior, width: int) -> None:
        super().__init__(genes * width)
        first, second = (AttentionEdges(merged_edges(prior), width) for _ in range(2))
        self.layers = nn.Sequential(Mix(1, width), first, nn.SiLU(), second, nn.SiLU())

    def forward(self, values: Tensor) -> Tensor:
        return flatten(self.layers(values.nan_to_num().T[:, None]))


class Masked(Encoder):
    """`width` neurons a pathway, each wired to its genes alone: one as in P-NET, or several as in DCell."""

    def __init__(self, genes: int, prior: Prior, width: int) -> None:
        assert prior.membership is not None and prior.pathway_names is not None
        super().__init__(len(prior.pathway_names) * width)
        gene, pathway = prior.membership
        pairs = np.hstack([[gene, pathway * width + neuron] for neuron in range(width)])
        self.layer = MaskedLinear(pairs, self.features)
        with torch.no_grad():
            self.layer.weight.mul_(torch.randn(pairs.shape[1]))  # or a pathway's neurons would be alike

    def forward(self, values: Tensor) -> Tensor:
        return flatten(self.layer(values.nan_to_num().T[:, None]).tanh())


_BASELINES: dict[str, Callable[[int, Prior, int], Encoder]] = {
    "mlp": Values,
    "spectral": Spectral,
    "gcn": Gcn,
    "gat": Gat,
    "pnet": lambda genes, prior, _: Masked(genes, prior, 1),
    "dcell": Masked,
}


def make_encoder(genes: int, prior: Prior, settings: NetworkSettings) -> Encoder:
    """BFReg-NN's backbone, or the baseline that `settings.name` names."""
    if isinstance(settings, BFRegSettings):
        return Backbone(genes, prior, settings)
    return _BASELINES[settings.name](genes, prior, settings.width)
