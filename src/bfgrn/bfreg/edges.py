"""`edges.tsv`: the strongest edges that a model with enhanced edges learned."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from bfgrn.bfreg.base import BFRegTask, network_input
from bfgrn.bfreg.cells import Cells, dense_rows, in_batches
from bfgrn.bfreg.network.backbone import Backbone, merged_edges
from bfgrn.data.matrices import at_most
from bfgrn.io.priors import Prior
from bfgrn.training.sweeps import EDGES_FILE

EDGES_PER_GENE = 3
MOST_EDGES = 500
SCORING_CELLS = 64
NUDGE = 0.5  # standard deviations

Response = Callable[[Tensor], Tensor]  # standardised values → one number for each gene; both [cells, genes]


def strongest(blocks: Iterable[Tensor], genes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Source, target and size of the largest weights off the diagonal, best first.

    `blocks` are the rows of the matrix [targets, sources], which need never be whole in memory.
    """
    count = min(MOST_EDGES, EDGES_PER_GENE * genes, genes * (genes - 1))
    scores, places, start = [], [], 0
    for block in map(torch.abs, blocks):
        block.diagonal(start).fill_(-1)
        best = block.flatten().topk(min(count, block.numel()))
        scores.append(best.values)
        places.append(best.indices + start * genes)
        start += len(block)
    best = torch.cat(scores).topk(count)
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
    targets, sources = hop.score_factors(hidden)
    source, target, score = strongest((block @ sources.T for block in targets.split(512)), len(hidden))

    def received(inputs: Tensor) -> Tensor:
        above = torch.full_like(inputs[:1], NUDGE)
        own = backbone.embedding(above) - backbone.embedding(-above)
        return (hop(backbone.embedding(inputs)) * own).sum(1).T

    respond, changes = response or received, []
    for edges in in_batches(np.arange(len(source))):
        moved, watched = (functional.one_hot(genes[edges], len(hidden)) for genes in (source, target))
        up = (NUDGE * moved).masked_fill(watched.bool(), torch.nan)
        changes.append(((respond(up) - respond(-up)) * watched).sum(1))
    return {EDGES_FILE: edge_table(source, target, score, torch.cat(changes), task.genes, task.prior)}
