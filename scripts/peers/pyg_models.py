"""A cell classifier as one would write it in PyTorch Geometric, with the sizes and the epochs of bfgrn's."""

import anndata
import numpy as np
import pandas as pd
import torch
from peers.sklearn_models import labelled_cells
from sklearn.metrics import f1_score
from torch import nn
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_self_loops, coalesce, to_undirected

WIDTH, BATCH, EPOCHS = 4, 64, 15


class Classifier(nn.Module):
    """Attention over the GRN and then the PPI. A batch is one graph with a copy of the genes for each cell."""

    def __init__(self, genes, graphs, classes):
        super().__init__()
        looped = [coalesce(add_self_loops(graph, num_nodes=genes)[0]) for graph in graphs]
        self.graphs = [torch.stack([graph + cell * genes for cell in range(BATCH)], 1) for graph in looped]
        self.embed = nn.Linear(1, WIDTH)
        self.layers = nn.ModuleList(GATConv(WIDTH, WIDTH, add_self_loops=False) for _ in graphs)
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in graphs)
        self.head = nn.Sequential(
            nn.Linear(genes * WIDTH, 64), nn.SiLU(), nn.Dropout(0.2), nn.Linear(64, classes)
        )

    def forward(self, values):
        hidden = self.embed(values.reshape(-1, 1))
        for layer, norm, graph in zip(self.layers, self.norms, self.graphs, strict=True):
            hidden = norm(hidden + nn.functional.silu(layer(hidden, graph[:, : len(values)].flatten(1))))
        return self.head(hidden.reshape(len(values), -1))


def classify(path, prior):
    def run():
        torch.manual_seed(0)
        values, labels, (train, _, test) = labelled_cells(path)
        values = torch.tensor((values - values[train].mean(axis=0)) / (values[train].std(axis=0) + 0.1))
        labels, genes = torch.tensor(pd.factorize(labels)[0]), anndata.read_h5ad(path, backed="r").var_names
        grn, ppi = (
            torch.tensor(pd.read_csv(prior[level]).apply(genes.get_indexer).values.T)
            for level in ("grn", "ppi")
        )
        model = Classifier(len(genes), [grn, to_undirected(ppi)], int(labels.max()) + 1)
        optimiser, rows = (
            torch.optim.AdamW(model.parameters(), 2e-4, fused=True),
            torch.tensor(np.flatnonzero(train)),
        )
        for _ in range(EPOCHS):
            for batch in rows[torch.randperm(len(rows))].split(BATCH):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(values[batch]), labels[batch]).backward()
                optimiser.step()
        with torch.no_grad():
            logits = torch.cat([model.eval()(batch) for batch in values[test].split(BATCH)])
        return f1_score(labels[test], logits.argmax(1), average="macro")

    return run
