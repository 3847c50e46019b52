"""How well a flow predicted the test cells, in words, a table and figures."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bfgrn.data.populations import Snapshot
from bfgrn.metrics.flows import Comparison
from bfgrn.report.populations import draw_populations
from bfgrn.report.result import Result
from bfgrn.report.style import MOST_PANELS, name_axes, panels, rival, some_of
from bfgrn.report.units import time_label

PEERS = {
    "previous_w1": "the cells left where they were",
    "mean_path_w1": "the mean path without the network",
    "interpolation_w1": "OT interpolation",
}
FAIR_SPREAD = (0.75, 1.33)
LEAST_GAIN = 0.02  # of a baseline's distance; less counts as no difference


def describe_flow(comparisons: list[Comparison], conditions: list[str], unit: str) -> Result:
    if not comparisons:
        advice = "Hold out a time with data.holdout_times, or cells with data.test_fraction."
        return Result(
            [f"No later snapshot has test cells, so nothing says how good the flow is. {advice}"], False
        )
    table = pd.DataFrame(
        {
            "condition": conditions[c.condition],
            "time": c.time,
            "unseen_time": c.is_unseen,
            "cells": len(c.points[0]),
        }
        | c.scores
        for c in comparisons
    )
    # A baseline that only some snapshots have stays in the table: its mean would be over other snapshots.
    metrics = table.iloc[:, 4:].dropna(axis=1).mean().to_dict()
    components = comparisons[0].points[0].shape[1]
    result = Result(metrics=metrics, tables={"snapshots.csv": table})
    result.say(
        f"Cells moved from the neighbouring time lie at a Wasserstein distance of {metrics['w1']:.3f} from the "
        f"test cells (W1 on {components} whitened principal components; split by {unit}; mean of "
        f"{len(table)} snapshots), with {metrics['spread']:.2f} times their spread."
    )
    result.say(
        "It is " + ", ".join(f"{metrics[key]:.3f} for {PEERS[key]}" for key in PEERS if key in metrics) + "."
    )
    if metrics["w1"] > (1 + LEAST_GAIN) * metrics.get("mean_path_w1", np.inf):
        result.say(
            "The network makes the prediction worse than the mean path alone. Compare with model=mlp and, "
            "if the spread is under 1, with model.keep_spread=1."
        )
    if not table["unseen_time"].any():
        result.say(
            "Every test time was also trained on. To test the flow between snapshots, hold one out with "
            "data.holdout_times."
        )
    result.say(
        "Snapshots fix where the population goes, not which cell becomes which: paths are the shortest."
    )
    if metrics["w1"] > (1 - LEAST_GAIN) * metrics["previous_w1"]:
        result.doubt(
            "Do not rely on this flow: it predicts no better than leaving the cells where they were."
        )
    if not FAIR_SPREAD[0] < metrics["spread"] < FAIR_SPREAD[1]:
        result.doubt(
            f"Do not rely on the predicted spread: it is {metrics['spread']:.2f} times the measured."
        )
    snapshots = [
        Snapshot(c.time, c.condition, c.points[0][:, :2], np.zeros(len(c.points[0])), c.is_unseen)
        for c in comparisons
    ]
    moved = [c.points[1][:, :2] for c in comparisons]
    result.figures = {
        "Test cells, and cells moved to their time": partial(
            draw_populations, ["PC 1", "PC 2"], snapshots, moved, conditions=conditions, scale="whitened"
        ),
        "Distance from the test cells": partial(draw_distances, table),
    }
    return result


def draw_distances(table: pd.DataFrame) -> Figure:
    groups = list(table.groupby("condition", sort=False))
    shown = groups[:MOST_PANELS]
    names = {key: name for key, name in ({"w1": "the flow"} | PEERS).items() if key in table}
    legend = {name: rival(index) for index, name in enumerate(names.values())}
    figure, axes = panels(len(shown), legend, some_of(len(shown), len(groups), "conditions"))
    for (condition, rows), axis in zip(shown, axes, strict=True):
        for key, name in names.items():
            axis.plot(rows["time"], rows[key], **legend[name])
        if len(rows) == 1:
            axis.set_xticks(rows["time"])
        axis.set_ylim(0, 1.08 * rows[list(names)].max(axis=None))
        name_axes(axis, time_label(), "W1 (whitened PCs)", str(condition) if groups[1:] else "")
    return figure
