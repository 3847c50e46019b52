"""The plain forms of BFReg-NN's layers, which tests and benchmarks compare the fast ones with."""

import math

import torch
from torch import nn

from bfgrn.bfreg.network.gates import LOGIT_BOUND


def to_cells_first(hidden):
    return hidden.permute(2, 0, 1)


class DenseEnhanced(nn.Module):
    """An `EnhancedEdges` computed, from the same weights, with a genes × genes matrix for every cell."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        genes = len(layer.sends)
        self.trust = torch.full((genes, genes), layer.alpha)
        self.trust[layer.target, layer.source] = 1
        self.trust.fill_diagonal_(0)

    def gates(self, hidden):
        logits = to_cells_first(hidden) @ self.layer.halves.weight.T + self.layer.offset
        logits = LOGIT_BOUND * torch.tanh(logits / LOGIT_BOUND)
        return torch.sigmoid(logits[:, :, None, 0] + logits[:, None, :, 1])

    def forward(self, hidden):
        layer = self.layer
        messages = to_cells_first(hidden) @ layer.message.weight.T
        received = (self.trust * self.gates(hidden)) @ messages
        if layer.rank:
            pairs = layer.receives @ layer.sends.T / math.sqrt(len(layer.sends))
            received = received + (pairs - pairs.diag().diag()) @ messages
        return received.permute(1, 2, 0)


class PygAttention(nn.Module):
    """An `AttentionEdges` computed by PyG's `GATConv`, on one copy of the graph for each of `cells`."""

    def __init__(self, layer, genes, cells):
        from torch_geometric.nn import GATConv
        from torch_geometric.utils import add_self_loops

        super().__init__()
        width = layer.message.in_features
        # Self-loops and copies are made once, here, so that PyG is not timed for them.
        self.conv = GATConv(width, width, bias=False, add_self_loops=False)
        with torch.no_grad():
            self.conv.lin.weight.copy_(layer.message.weight)
            self.conv.att_dst.copy_(layer.halves.weight[0])
            self.conv.att_src.copy_(layer.halves.weight[1])
        edges, _ = add_self_loops(torch.stack([layer.source, layer.target]), num_nodes=genes)
        self.edges = torch.cat([edges + cell * genes for cell in range(cells)], dim=1)

    def forward(self, hidden):
        nodes = to_cells_first(hidden)
        return self.conv(nodes.flatten(0, 1), self.edges).view_as(nodes).permute(1, 2, 0)
