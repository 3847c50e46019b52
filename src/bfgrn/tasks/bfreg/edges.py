"""`edges.tsv`: the strongest edges that a model with enhanced edges learned."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from bfgrn.data.cells import Cells, at_most, dense_rows, in_batches
from bfgrn.data.priors import Prior
from bfgrn.nn.bfreg.backbone import Backbone, merged_edges
from bfgrn.tasks.bfreg.base import BFRegTask, network_input
from bfgrn.tasks.sweeps import EDGES_FILE

EDGES_PER_GENE = 3
MOST_EDGES = 500
SCORING_CELLS = 64
NUDGE = 0.5  # standard deviations

Response = Callable[[Tensor], Tensor]  # standardised values → one number for each gene; both [cells, genes]


def strongest(targets: Tensor, sources: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Source, target and score of the `count` largest |targets_i·sources_j| with i ≠ j, best first."""
    genes = len(sources)
    scores, places = [], []
    for start in range(0, genes, 512):  # never the whole genes × genes matrix
        block = (targets[start : start + 512] @ sources.T).abs()
        block.diagonal(start).fill_(-1)
        best = block.flatten().topk(min(count, block.numel()))
        scores.append(best.values)
        places.append(best.indices + start * genes)
    best = torch.cat(scores).topk(min(count, genes * (genes - 1)))
    place = torch.cat(places)[best.indices]
    return place % genes, place // genes, best.values


def edge_table(
    source: Tensor, target: Tensor, score: Tensor, sign: Tensor, genes: list[str], prior: Prior
) -> pd.DataFrame:
    """The layout of `edges.tsv`. One run is one seed, so each frequency is 1; `bfgrn collect` pools seeds."""
    names, known = np.array(genes, dtype=object), set(map(tuple, merged_edges(prior).T.tolist()))
    return pd.DataFrame(
        {
            "source": names[source.tolist()],
            "target": names[target.tolist()],
            "score": score.tolist(),
            "sign": sign.sign().int().tolist(),
            "frequency": 1.0,
            "in_prior": [pair in known for pair in zip(source.tolist(), target.tolist(), strict=True)],
        }
    )


@torch.no_grad()
def learned_edges(task: BFRegTask, cells: Cells, response: Response | None = None) -> dict[str, pd.DataFrame]:
    """`edges.tsv`, if the backbone learns edges.

    A sign says how the target's `response` moves, in the average cell, when the source goes up. By default
    that is the message it receives, along the direction in which more of the target would move its own state.
    """
    backbone = task.backbone
    if not isinstance(backbone, Backbone) or (hop := backbone.learned_edges()) is None:
        return {}
    sample = dense_rows(cells.values, at_most(cells.split.train, SCORING_CELLS)).to(task.device)
    hidden = backbone.embedding(network_input(task.standardise(sample)))
    source, target, score = strongest(
        *hop.score_factors(hidden), min(MOST_EDGES, EDGES_PER_GENE * len(hidden))
    )

    def received(inputs: Tensor) -> Tensor:
        above = torch.full_like(inputs[:1], NUDGE)
        own = backbone.embedding(above) - backbone.embedding(-above)
        return (hop(backbone.embedding(inputs)) * own).sum(1).T

    changes = []
    for edges in in_batches(np.arange(len(source))):
        moved, watched = (functional.one_hot(genes[edges], len(hidden)) for genes in (source, target))
        up = (NUDGE * moved).masked_fill(watched.bool(), torch.nan)
        changes.append((((response or received)(up) - (response or received)(-up)) * watched).sum(1))
    return {EDGES_FILE: edge_table(source, target, score, torch.cat(changes), task.genes, task.prior)}
