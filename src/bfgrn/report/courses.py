"""Figures of time courses."""

import numpy as np
from anndata import AnnData
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bfgrn.data.tracks import Tracks
from bfgrn.dynamics.course import Course
from bfgrn.report.style import GREY, colour, literal, panels

MOST_PANELS = 12
MOST_LINES = 8
TIME_LABEL = "time (units of the data)"


def draw_courses(
    course: Course,
    tracks: Tracks,
    parameters: np.ndarray,
    times: np.ndarray,
    solved: np.ndarray,
    network: np.ndarray,
) -> Figure:
    """The data under the solver's and the network's states, [N, Q, C, G] at `times` [N, Q]."""
    names = list(dict.fromkeys([*course.outputs, *course.system.genes]))[:MOST_PANELS]
    outputs = course.system.outputs(names)
    lines = [
        outputs(times[..., None], states, parameters, course.inputs[:, None]) for states in (solved, network)
    ]
    followed = list(np.ndindex(len(times), course.system.cells))
    figure, axes = panels(len(names))
    for index, (name, axis) in enumerate(zip(names, axes, strict=True)):
        for rank, (series, cell) in enumerate(followed[:MOST_LINES]):
            for values, style in zip(lines, ("-", ":"), strict=True):
                axis.plot(
                    times[series], values[series, :, cell, index], style, color=colour(rank), linewidth=1.3
                )
            if name in tracks.columns:
                measured = tracks.values[series, :, cell, tracks.columns.index(name)]
                axis.plot(tracks.times[series], measured, "o", color=colour(rank), markersize=2.5)
        axis.set(
            xlabel=TIME_LABEL, ylabel=literal(name) + ("" if name in course.outputs else " (not measured)")
        )
    marks = [
        Line2D([], [], color=GREY, marker="o", linestyle=""),
        Line2D([], [], color=GREY),
        Line2D([], [], color=GREY, linestyle=":"),
    ]
    title = f"{min(len(followed), MOST_LINES)} of {len(followed)} tracks, a colour each"
    figure.legend(
        marks,
        ["data", "solver", "network"],
        loc="outside upper center",
        ncols=3,
        frameon=False,
        title=title,
        columnspacing=1,
    )
    return figure


def draw_rows(adata: AnnData) -> Figure:
    """Each gene against time, for rows with the columns `series`, `cell` and `time`."""
    names = adata.var_names[:MOST_PANELS]
    followed = list(adata.obs.groupby(["series", "cell"], observed=True).indices.values())[:MOST_LINES]
    figure, axes = panels(len(names))
    for index, (name, axis) in enumerate(zip(names, axes, strict=True)):
        for rank, rows in enumerate(followed):
            axis.plot(
                adata.obs["time"].iloc[rows], adata.X[rows, index], ".-", color=colour(rank), linewidth=0.8
            )
        axis.set(xlabel=TIME_LABEL, ylabel=literal(name))
    return figure
