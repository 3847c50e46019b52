"""What the ranking and the circuit are worth, in words and numbers."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from bfgrn.io.networks import is_strong
from bfgrn.messages import listed
from bfgrn.report.networks import draw_network, draw_simulations
from bfgrn.report.result import Result, Severity
from bfgrn.topology.data import NetworkData
from bfgrn.topology.graphs import COARSE, DOUBTFUL_DIRECTIONS, arrows, graphml
from bfgrn.topology.knowledge import prior_origin
from bfgrn.topology.ranking import Ranking
from bfgrn.topology.reference import score_ranking
from bfgrn.topology.replay import LARGEST_RATIO, LEAST_EXPLAINED, Replay

LEAST_GAIN = 0.02


def judge_network(data: NetworkData, ranking: Ranking, edges: pd.DataFrame) -> Result:
    strong = edges[is_strong(edges)]
    gain, penalty = ranking.gains[ranking.best], ranking.penalties[ranking.best]
    result = Result(
        metrics={
            "strong_edges": len(strong),
            "held_out_gain": gain,
            "penalty": penalty,
            "persistence": data.resolution.persistence,
        },
        tables={
            "edges.tsv": edges,
            "penalties.csv": pd.DataFrame({"penalty": ranking.penalties, "held_out_gain": ranking.gains}),
        },
        texts={"network.graphml": graphml(data.expression.names, strong)},
        figures={"The best edges": partial(draw_network, strong if len(strong) else edges.head(5))},
    )
    leaders = f", led by {listed(arrows(strong.head(5)))}" if len(strong) else ""
    result.say(
        f"{len(strong):,} of {len(edges):,} candidate pairs are strong edges{leaders}.", Severity.ANSWER
    )
    result.say(
        f"On held-out transitions, regulators remove {gain:.0%} of the error that decay alone leaves "
        f"(penalty {penalty:g}, {'as given' if ranking.is_given else 'chosen on them'})."
    )
    result.say(
        "Each edge is a hypothesis: it may be indirect, reversed, or due to a regulator that was not measured. "
        "Its frequency says how stable it is, not how likely it is to be true."
    )
    if data.resolution.persistence < COARSE:
        result.say(DOUBTFUL_DIRECTIONS)
    if origin := prior_origin(data.settings):
        result.say(origin)
    if data.reference is not None:
        score_ranking(result, data.reference, data.expression)
    if not _changes_with_time(data):
        result.doubt(
            "No gene follows the time column, so the edges show what varies together, not what regulates what."
        )
    elif gain < LEAST_GAIN or strong.empty:
        result.doubt(
            "The data shows no regulation that holds up in held-out transitions. Do not rely on the ranking."
        )
    result.metrics["ranking_trusted"] = float(result.trusted)
    return result


def judge_circuit(
    result: Result, data: NetworkData, genes: list[str], replays: list[Replay], metrics: dict[str, float]
) -> None:
    """Add to `result` how well system.yaml reproduces the data."""
    are_tracks = data.timing.kind == "tracks"
    start = "the first row of each series" if are_tracks else "the first cells"
    start += " after its perturbation" if data.expression.perturbation.any() and are_tracks else ""
    text = (
        f"Simulated from {start}, system.yaml ({len(genes)} genes) explains {max(metrics['circuit_explained'], 0):.0%} "
        f"of the later change{'' if are_tracks else ' in the means'}"
    )
    if not are_tracks:
        text += (
            f", and ends {metrics['end_w1']:.3g} from the last cells (W1; halves of those are "
            f"{metrics['end_w1_halves']:.3g} apart, and the first cells {metrics['end_w1_unchanged']:.3g} away)"
        )
    text += ". It was fitted to this data, so that does not show that its knockouts are right."
    result.metrics |= metrics | {"circuit_genes": len(genes)}
    result.say(text, Severity.ANSWER if result.trusted else Severity.DETAIL)
    courses = [(replay.times, *replay.means) for replay in replays]
    clock = "pseudotime" if data.timing.kind == "pseudotime" else "time"
    result.figures["The circuit against the data"] = partial(draw_simulations, genes, courses, clock)
    if not metrics["converged"]:
        result.say("The circuit's fit was still improving when it ended. Raise model.circuit_steps.")
    if not metrics["fits_data"] and result.trusted:
        needs = f"explain {LEAST_EXPLAINED:.0%} of the change"
        needs += "" if are_tracks else f" and end within {LARGEST_RATIO:g} times the halves' distance"
        result.doubt(
            f"The circuit does not reproduce the data (it should {needs}). Use the ranking, but not system.yaml."
        )


def _changes_with_time(data: NetworkData) -> bool:
    """Whether some gene is more alike at neighbouring places of a course than chance allows (von Neumann's ratio).

    Populations are compared by the variance between their stages instead.
    """
    values = data.expression.values[:, : len(data.expression.genes)]
    if data.paths.tracks:
        courses = [values[course.rows].astype(float) for course in data.timing.courses]
        steps = np.vstack([np.diff(course, axis=0) for course in courses])
        correlation = 1 - np.square(steps).mean(axis=0) / (2 * np.vstack(courses).var(axis=0) + 1e-12)
        chance = stats.norm.sf(np.where(steps.any(axis=0), correlation, 0) * np.sqrt(len(steps)))
        return bool(chance.min() * len(chance) < 0.05)
    between, within, freedom = np.zeros(values.shape[1]), np.full(values.shape[1], 1e-9), np.zeros(2)
    for course, population in zip(data.timing.courses, data.paths.populations, strict=True):
        stages = population.stages
        inside = sum(len(rows) * values[rows].var(axis=0, dtype=float) for rows in stages)
        between += len(course.rows) * values[course.rows].var(axis=0, dtype=float) - inside
        within += inside
        freedom += len(stages) - 1, len(course.rows) - len(stages)
    chance = stats.f.sf(between / freedom[0] / (within / max(freedom[1], 1)), freedom[0], max(freedom[1], 1))
    return bool(chance.min() * len(chance) < 0.001)
