"""The figure of a regression network's test (Mircea et al., Figs. 3d and 3e)."""

import pandas as pd
from matplotlib.figure import Figure

from bfgrn.report.style import GREY, colour, literal, panels


def draw_recovery(tests: pd.DataFrame, ranges: dict[str, tuple[float, float]]) -> Figure:
    names = list(ranges)[:12]
    figure, axes = panels(len(names), columns=4, size=(2.8, 2.8) if names[1:] else (5, 4))
    for name, axis in zip(names, axes, strict=True):
        rows = tests[tests["name"] == name]
        axis.axvspan(*ranges[name], color="#eeeeee", label="training range")
        for flagged, label in ((False, "familiar"), (True, "flagged")):
            chosen = rows[rows["flagged"] == flagged]
            axis.plot(
                chosen["truth"], chosen["estimate"], ".", color=colour(flagged), markersize=2.5, label=label
            )
        axis.plot(rows["truth"], rows["truth"], color=GREY, linewidth=0.8)
        axis.set(xlabel=f"true {literal(name)}", ylabel=f"estimated {literal(name)}")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=3,
        frameon=False,
        markerscale=4,
    )
    return figure
