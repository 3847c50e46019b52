"""Predict each snapshot of test cells from its neighbour, by the flow and by the baselines."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from bfgrn.bfreg.cells import dense_rows
from bfgrn.bfreg.flow.data import FlowData
from bfgrn.bfreg.flow.path import MeanPath
from bfgrn.data.groups import group_rows
from bfgrn.data.matrices import at_most
from bfgrn.metrics.flows import Comparison, Components, interpolate, mixed, spread_ratio

MOST_SCORED = 1000  # cells of a snapshot
MOST_FOR_COMPONENTS = 5000
FEWEST_SCORED = 2


def score_flow(data: FlowData, paths: list[MeanPath], move: Callable, seed: int) -> list[Comparison]:
    """Test cells are predicted from the training time before theirs, and from test cells where it has some."""
    split, rng = data.cells.split, np.random.default_rng(seed)
    training, testing = (_by_snapshot(data, rows) for rows in (split.train, split.test))
    sample = pd.DataFrame(dense_rows(data.cells.values, at_most(split.train, MOST_FOR_COMPONENTS)).numpy())
    components = Components.of(sample.fillna(sample.mean()).fillna(0).to_numpy())

    def cells(rows: np.ndarray, path: MeanPath, time: float) -> np.ndarray:
        values = dense_rows(data.cells.values, rows).numpy()
        return np.where(np.isnan(values), path.mean(time), values).astype(np.float32)

    comparisons = []
    for (condition, time), rows in testing.items():
        path = paths[condition]
        if time == path.times[0]:
            continue
        before, after = path.times[path.times < time], path.times[path.times > time]
        start = before[-1] if len(before) else after[0]
        is_unseen = time not in path.times
        sources = testing.get((condition, start), training[condition, start])
        source, measured = cells(sources, path, start), cells(rows, path, time)
        moved = move(torch.as_tensor(source), condition, start, [time])[:, 0]
        guesses = {"w1": moved, "previous_w1": source}
        if np.ptp(path.means, axis=0).any():
            guesses["mean_path_w1"] = source + path.mean(time) - path.mean(start)
        if is_unseen and len(before) and len(after):
            later = cells(training[condition, after[0]], path, after[0])
            backward = move(torch.as_tensor(later), condition, after[0], [time])[:, 0]
            guesses["both_ways_w1"] = mixed(moved, backward, path.position(time) % 1, rng)
            guesses["interpolation_w1"] = interpolate(source, later, (time - start) / (after[0] - start), rng)
        points = components(measured), components(moved)
        scores = {name: components.distance(guess, measured) for name, guess in guesses.items()}
        scores |= {"spread": spread_ratio(points[1], points[0]), "gene_spread": spread_ratio(moved, measured)}
        comparisons.append(Comparison(int(condition), time, is_unseen, sources, moved, points, scores))
    return comparisons


def _by_snapshot(data: FlowData, rows: np.ndarray) -> dict[tuple[int, float], np.ndarray]:
    groups = group_rows(data.conditions, data.times, among=rows[data.conditions[rows] >= 0])
    return {key: at_most(own, MOST_SCORED) for key, own in groups.items() if len(own) >= FEWEST_SCORED}
