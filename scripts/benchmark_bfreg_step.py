"""Time BFReg-NN's layers against their plain forms, on one thread, by CPU time.

    python scripts/benchmark_bfreg_step.py

A step is the forward pass, the backward pass and Adam's update of an embedding, a gene level, a protein level
and a linear head, at width 4 and batch 32, on random graphs of 5 edges a gene.
"""

import copy
import resource
import statistics
import time

import numpy as np
import torch
from bfreg_references import DenseEnhanced, PygAttention
from torch import nn

from bfgrn.bfreg.network.backbone import Backbone
from bfgrn.bfreg.network.levels import GraphLevel
from bfgrn.io.priors import Prior
from bfgrn.settings.bfreg import BFRegSettings

CELLS = 32


def network(genes, **settings):
    random = np.random.default_rng(0)
    grn, ppi = (np.unique(random.integers(genes, size=(2, 5 * genes)), axis=1) for _ in range(2))
    backbone = Backbone(genes, Prior(grn=grn, ppi=ppi), BFRegSettings(width=4, **settings))
    return nn.Sequential(backbone, nn.Linear(backbone.features, 10))


def with_plain_layers(model, replace):
    model = copy.deepcopy(model)
    for level in [module for module in model.modules() if isinstance(module, GraphLevel)]:
        level.hops = nn.ModuleList(replace(hop) for hop in level.hops)
    return model


def stepper(model, genes):
    values, labels = torch.randn(CELLS, genes), torch.randint(10, (CELLS,))
    optimiser = torch.optim.Adam(model.parameters(), fused=True)

    def step():
        start = time.process_time()
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(values), labels).backward()
        optimiser.step()
        return time.process_time() - start

    step()
    return step


def compare(title, genes, model, replace, rounds):
    plain = with_plain_layers(model, replace)
    values = torch.randn(CELLS, genes)
    with torch.no_grad():
        expected = plain[0](values)
        error = (model[0](values) - expected).abs().max() / expected.abs().max()
    ours, theirs = stepper(model, genes), stepper(plain, genes)
    times = [(statistics.median(ours() for _ in range(5)), theirs()) for _ in range(rounds)]
    fast, slow = (1000 * statistics.median(column) for column in zip(*times, strict=True))
    ratios = [plain_time / our_time for our_time, plain_time in times]
    print(
        f"{title}, {genes} genes: {fast:.1f} ms against {slow:.1f} ms, {statistics.median(ratios):.1f} times "
        f"faster ({min(ratios):.1f} to {max(ratios):.1f}); largest relative difference {error:.1e}"
    )


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # First, so that the peak memory of the process is this step's.
    step = stepper(network(20_000), 20_000)
    seconds = statistics.median(step() for _ in range(3))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"enhanced, 20000 genes: {1000 * seconds:.0f} ms; peak memory of the process {peak:.2f} GB")
    for genes in (401, 2000):
        compare("enhanced against dense", genes, network(genes), DenseEnhanced, rounds=3)
        basic = network(genes, edges="basic")
        compare("basic against GATConv", genes, basic, lambda hop, n=genes: PygAttention(hop, n, CELLS), 15)


if __name__ == "__main__":
    main()
