"""Figures of time courses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bfgrn.report.style import GREY, MOST_PANELS, Look, colour, dots, gene_panels, some_of

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure

    from bfgrn.data.tracks import Tracks
    from bfgrn.estimate.problem import Course

MOST_LINES = 8
MOST_MARKERS = 100  # on one line


def draw_courses(
    course: Course,
    tracks: Tracks,
    parameters: np.ndarray,
    times: np.ndarray,
    solved: np.ndarray,
    network: np.ndarray,
) -> Figure:
    """The data under the solver's and the network's states, [N, Q, C, G] at `times` [N, Q]."""
    every = list(dict.fromkeys([*course.outputs, *course.system.genes]))
    names, first = every[:MOST_PANELS], slice(MOST_LINES)
    outputs = course.system.outputs(names)
    curves = {
        style: outputs(times[first, :, None], states[first], parameters, course.inputs[first, None])
        for style, states in (("-", solved), (":", network))
    }
    followed = list(np.ndindex(len(times[first]), course.system.cells))[first]
    legend: dict[str, Look] = {
        "data": dots(GREY),
        "solver": {"color": GREY},
        "network": {"color": GREY, "linestyle": ":"},
    }
    legend |= _key(
        [
            (*tracks.labels.iloc[series], *[f"cell {cell}"] * (course.system.cells > 1))
            for series, cell in followed
        ]
    )
    figure, axes = gene_panels(
        [name if name in course.outputs else f"{name} (not measured)" for name in names],
        legend,
        _note(len(names), len(every), len(followed), len(times) * course.system.cells),
    )
    for index, (name, axis) in enumerate(zip(names, axes, strict=True)):
        for rank, (series, cell) in enumerate(followed):
            for style, values in curves.items():
                axis.plot(times[series], values[series, :, cell, index], style, color=colour(rank), lw=1.2)
            if name in tracks.columns:
                measured = tracks.values[series, :, cell, tracks.columns.index(name)]
                axis.plot(tracks.times[series], measured, **dots(colour(rank)))
    return figure


def draw_rows(adata: AnnData) -> Figure:
    """The genes with the most values against time, for rows with the columns `series`, `cell` and `time`."""
    track = adata.obs.groupby(["series", "cell"], observed=True).ngroup().to_numpy()
    rows = np.flatnonzero(track < MOST_LINES)
    values, times = np.asarray(adata.X[rows]), adata.obs["time"].to_numpy()[rows]
    genes = np.sort(np.argsort(np.isnan(values).sum(axis=0), kind="stable")[:MOST_PANELS])
    followed = [track[rows] == number for number in np.unique(track[rows])]
    note = _note(len(genes), adata.n_vars, len(followed), track.max() + 1)
    firsts = adata.obs[["series", "cell"]].iloc[[rows[own.argmax()] for own in followed]]
    legend = _key([(series, f"cell {cell}") for series, cell in firsts.itertuples(index=False)])
    figure, axes = gene_panels(list(adata.var_names[genes]), legend, note)
    for gene, axis in zip(genes, axes, strict=True):
        for rank, own in enumerate(followed):
            style = ".-" if np.isfinite(values[own, gene]).sum() <= MOST_MARKERS else "-"
            axis.plot(times[own], values[own, gene], style, color=colour(rank), lw=0.8, markersize=4)
    return figure


def _key(tracks: list[tuple]) -> dict[str, Look]:
    """A legend entry for each of several tracks, named by those of its parts that tell them apart."""
    parts = [column for column in zip(*tracks, strict=True) if len(set(column)) > 1]
    names = (", ".join(map(str, name)) for name in zip(*parts, strict=True))
    return {
        f"series {name}" if name.isdigit() else name: {"color": colour(rank)}
        for rank, name in enumerate(names)
    }


def _note(genes: int, all_genes: int, tracks: int, all_tracks: int) -> str:
    return some_of(genes, all_genes, "genes") + some_of(tracks, all_tracks, "tracks")
