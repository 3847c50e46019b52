"""Figures of time courses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bfgrn.report.style import GREY, MOST_PANELS, Look, colour, dots, gene_panels, name_axes, panels, some_of
from bfgrn.report.units import value_scale

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from bfgrn.data.tracks import Tracks

MOST_LINES = 8
MOST_MARKERS = 100  # on one line


def draw_courses(
    tracks: Tracks, names: list[str], measured: int, times: np.ndarray, curves: dict[str, np.ndarray]
) -> Figure:
    """The data under `curves` [n, K, C, names] of the first series at `times` [n, K]. `measured` names lead."""
    shown, cells = names[:MOST_PANELS], tracks.values.shape[2]
    followed = list(np.ndindex(len(times), cells))[:MOST_LINES]
    styles = dict(zip(curves, ("-", ":"), strict=False))
    legend: dict[str, Look] = {"data": dots(GREY)} | {
        name: {"color": GREY, "linestyle": style} for name, style in styles.items()
    }
    legend |= _key(
        [(*tracks.labels.iloc[series], *[f"cell {cell}"] * (cells > 1)) for series, cell in followed]
    )
    figure, axes = gene_panels(
        [name if index < measured else f"{name} (not measured)" for index, name in enumerate(shown)],
        legend,
        _note(len(shown), len(names), len(followed), len(tracks.times) * cells),
    )
    for index, (name, axis) in enumerate(zip(shown, axes, strict=True)):
        for rank, (series, cell) in enumerate(followed):
            for source, values in curves.items():
                axis.plot(
                    times[series], values[series, :, cell, index], styles[source], color=colour(rank), lw=1.2
                )
            if name in tracks.columns:
                axis.plot(
                    tracks.times[series],
                    tracks.values[series, :, cell, tracks.columns.index(name)],
                    **dots(colour(rank)),
                )
    return figure


def draw_doses(
    doses: DataFrame, names: Sequence[str], solved: np.ndarray, measured: np.ndarray | None = None
) -> Figure:
    """Steady states [n, names] against the input among `doses` that takes the most values."""
    name = doses.nunique().idxmax() if doses.size else "row"
    levels, shown = (
        doses[name].to_numpy(float) if doses.size else np.arange(float(len(solved))),
        names[:MOST_PANELS],
    )
    looks = {"solver": dots(colour(0), 7, "_") | {"markeredgewidth": 2}, "data": dots(GREY)}
    figure, axes = panels(
        len(shown), {} if measured is None else looks, some_of(len(shown), len(names), "genes")
    )
    for index, axis in enumerate(axes):
        for values, look in zip((solved, measured), looks.values(), strict=True):
            if values is not None:
                axis.plot(levels, values[:, index], **look)
        order = np.argsort(levels)
        if doses.size and not np.diff(solved[order, index])[np.diff(levels[order]) == 0].any():  # one curve
            axis.plot(levels[order], solved[order, index], color=colour(0), lw=1)
        if levels.min() >= 0 and levels.max() > 30 * (least := levels[levels > 0].min(initial=np.inf)):
            axis.set_xscale("symlog", linthresh=least, linscale=0.5)
            axis.xaxis.set_major_formatter("{x:.3g}")
        name_axes(axis, name, f"steady level ({value_scale()})", shown[index])
    return figure


def draw_rows(adata: AnnData, inputs: Sequence[str] = ()) -> Figure:
    """The genes with the most values against time, for rows with the columns `series`, `cell` and `time`."""
    if np.isinf(adata.obs["time"]).all():
        return draw_doses(adata.obs[list(inputs)], list(adata.var_names), np.asarray(adata.X))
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
