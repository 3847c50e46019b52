"""Figures of a circuit before and after a knockout."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bfgrn.report.names import literal, text_width
from bfgrn.report.style import MOST_PANELS, Look, colour, dots, gene_panels, name_axes, panels, some_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

CONDITIONS: dict[str, Look] = {
    "before": {"color": colour(0)},
    "after": {"color": colour(1), "linestyle": "--"},
}


def draw_effects(courses: DataFrame, genes: list[str]) -> Figure:
    """`courses` is trajectories.csv, and `genes` has those that change most first."""
    shown = genes[:MOST_PANELS]
    note = some_of(len(shown), len(genes), "genes, by the size of the change")
    figure, axes = gene_panels(shown, CONDITIONS, note, value="mean")
    groups = courses[courses["gene"].isin(shown)].groupby(["gene", "condition"])
    for gene, axis in zip(shown, axes, strict=True):
        for condition, look in CONDITIONS.items():
            rows = groups.get_group((gene, condition))
            time, mean, low, high = (rows[key].to_numpy() for key in ("time", "mean", "low", "high"))
            if (low < high).any():
                axis.fill_between(time, low, high, color=look["color"], alpha=0.25, linewidth=0)
            axis.plot(time, mean, **look)
    return figure


def draw_fates(fates: DataFrame) -> Figure:
    """`fates` is fates.csv."""
    names = [literal(fate, 3) for fate in fates["fate"].unique()]
    legend = {condition: dots(look["color"], marker="s") for condition, look in CONDITIONS.items()}
    left = max(map(text_width, names)) + 0.45
    figure, (axis,) = panels(1, legend, size=(4.6, 0.3 + 0.5 * len(names)), left=left)
    for rank, (condition, look) in enumerate(CONDITIONS.items()):
        rows = fates[fates["condition"] == condition]
        places = np.arange(len(rows)) + 0.4 * rank - 0.2
        axis.barh(places, rows["fraction"], 0.38, color=look["color"])
        axis.hlines(places, rows["low"], rows["high"], color="black")
    axis.set_yticks(range(len(names)), names)
    axis.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    name_axes(axis, "fraction of cells", "fate")
    return figure
