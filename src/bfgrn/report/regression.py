"""The figure of a regression network's test (Mircea et al., Figs. 3d and 3e)."""

import pandas as pd
from matplotlib.figure import Figure

from bfgrn.report.style import GREY, MOST_PANELS, colour, dots, name_axes, panels, some_of

MOST_POINTS = 400
RANGE = "#e8e8e8"


def draw_recovery(tests: pd.DataFrame, ranges: dict[str, tuple[float, float]]) -> Figure:
    names = list(ranges)[:MOST_PANELS]
    looks = {"familiar": dots(colour(0), 2.5), "flagged": dots(colour(1), 3, "^")}
    legend = looks | {"training range": dots(RANGE, marker="s")}
    figure, axes = panels(len(names), legend, some_of(len(names), len(ranges), "parameters"))
    for name, axis in zip(names, axes, strict=True):
        rows = tests[tests["name"] == name]
        rows = rows.sample(min(len(rows), MOST_POINTS), random_state=0)
        axis.axvspan(*ranges[name], color=RANGE)
        for flagged, look in enumerate(looks.values()):
            axis.plot(*rows.loc[rows["flagged"] == flagged, ["truth", "estimate"]].to_numpy().T, **look)
        ends = rows["truth"].min(), rows["truth"].max()
        axis.plot(ends, ends, color=GREY, linewidth=0.8)
        name_axes(axis, "true value", "estimate", name)
    return figure
