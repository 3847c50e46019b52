"""What task=topology adds to `bfgrn collect`: the edges that hold from seed to seed."""

from functools import partial

import pandas as pd

from bfgrn.io.networks import is_strong
from bfgrn.messages import listed
from bfgrn.report.networks import draw_network
from bfgrn.report.result import Result
from bfgrn.settings.base import TaskSpec
from bfgrn.topology.graphs import COARSE, DOUBTFUL_DIRECTIONS, arrows
from bfgrn.training.sweeps import EDGES_FILE, edge_files, pooled_edges, read_edge_files, summarise_apart

SHORTLIST = 10


def summarise(jobs: pd.DataFrame, spec: TaskSpec) -> Result:
    return summarise_apart(jobs, stable_edges)


def stable_edges(jobs: pd.DataFrame, where: str, suffix: str) -> Result:
    """Every pair, ranked by the share of seeds in which it is a strong edge of one sign, and then by its score."""
    if len(files := edge_files(jobs)) < 2:
        return Result()
    edges = pooled_edges(map(_as_votes, read_edge_files(files)))
    stable = edges[is_strong(edges)]
    result = Result(
        [
            f"Of {len(edges):,} pairs{where}, {(edges['frequency'] == 1).sum():,} are strong edges in all "
            f"{len(files)} seeds, and {len(stable):,} in at least half: see edges{suffix}.tsv."
        ],
        tables={EDGES_FILE: edges},
    )
    if len(stable):
        result.say(f"The most stable are {listed(arrows(stable.head(SHORTLIST)), SHORTLIST)}.")
        result.say("All seeds read the same data, so a stable edge may still be indirect or reversed.")
        result.figures[f"The stable edges{where}"] = partial(draw_network, stable)
    if "persistence" in jobs and jobs["persistence"].median() < COARSE:
        result.say(DOUBTFUL_DIRECTIONS)
    if "ranking_trusted" in jobs and (doubted := (jobs["ranking_trusted"] == 0).sum()):
        result.doubt(
            f"{doubted} of the {len(files)} seeds{where} found no regulation that follows time and holds up in "
            "held-out transitions. Do not rely on the ranking, however stable it is."
        )
    return result


def _as_votes(edges: pd.DataFrame) -> pd.DataFrame:
    """A strong edge is a vote for its sign, and a weak one only breaks a tie between the signs."""
    votes = is_strong(edges) * edges["sign"]
    return edges.assign(frequency=votes, sign=votes + 1e-3 * edges["score"] * edges["sign"])
