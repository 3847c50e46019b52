"""Figures of populations of cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bfgrn.data.populations import Snapshot
from bfgrn.report.style import MOST_PANELS, colour, dots, name_axes, panels, some_of
from bfgrn.report.units import moment, value_scale

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure

MOST_POINTS = 600


def draw_populations(
    names: list[str],
    snapshots: list[Snapshot],
    predicted: list[np.ndarray] | None = None,
    *,
    conditions: Sequence[str] = (),
    scale: str = "",
) -> Figure:
    """A panel for each snapshot: the two outputs that vary most, or a histogram where only one was measured."""
    shown = np.unique(np.linspace(0, len(snapshots) - 1, MOST_PANELS).round().astype(int))
    pooled = np.ma.masked_invalid(np.vstack([_sample(snapshots[index].values) for index in shown]))
    by_variation = np.argsort(-(pooled.std(axis=0) / np.abs(pooled).mean(axis=0)).filled(0), kind="stable")
    looks = {"measured": dots("black", 2) | {"zorder": 3}, "predicted": dots(colour(4), 3.5)}
    note = some_of(len(shown), len(snapshots), "snapshots") + some_of(2, len(names), "genes, by variation")
    has_conditions = len({snapshot.condition for snapshot in snapshots}) > 1
    figure, axes = panels(len(shown), looks if predicted else {}, note, top=0.45 if has_conditions else 0.3)
    for index, axis in zip(shown, axes, strict=True):
        snapshot = snapshots[index]
        columns = sorted(by_variation[np.isfinite(snapshot.values[0, by_variation])][:2])
        layers = [snapshot.values, *(predicted or [])[index : index + 1]]
        for cells, look in zip(layers, looks.values(), strict=False):
            if len(columns) == 1:
                bins = np.histogram_bin_edges(np.concatenate([own[:, columns[0]] for own in layers]), 24)
                axis.hist(cells[:, columns[0]], bins, density=True, histtype="step", color=look["color"])
            else:
                axis.plot(*_sample(cells)[:, columns].T, alpha=0.6, **look)
                axis.update_datalim([pooled[:, columns].min(axis=0), pooled[:, columns].max(axis=0)])
        title = moment(snapshot.time) + " (held out)" * snapshot.is_held_out
        if has_conditions:
            title += (
                f"\n{conditions[snapshot.condition] if conditions else f'condition {snapshot.condition}'}"
            )
        labels = [f"{names[column]} ({scale or value_scale()})" for column in columns]
        name_axes(axis, labels[0], labels[1] if labels[1:] else "density", title)
    return figure


def draw_cells(adata: AnnData) -> Figure:
    """The same for rows with a `time` column."""
    groups = adata.obs.groupby("time").indices.items()
    measured = np.isfinite(_sample(adata.X)).any(axis=0)
    # A histogram needs every cell, and a scatter plot only those that it shows.
    chosen = [(time, rows if measured.sum() == 1 else _sample(rows)) for time, rows in groups]
    snapshots = [Snapshot(time, 0, adata.X[np.ix_(rows, measured)], rows) for time, rows in chosen]
    return draw_populations(list(adata.var_names[measured]), snapshots)


def _sample(rows: Any) -> np.ndarray:
    """At random, since every nth row could be the same cell of a tissue."""
    return rows[np.random.default_rng(0).choice(len(rows), min(len(rows), MOST_POINTS), replace=False)]
