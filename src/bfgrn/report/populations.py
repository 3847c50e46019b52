"""Figures of populations of cells."""

import numpy as np
from anndata import AnnData
from matplotlib.figure import Figure

from bfgrn.data.populations import Snapshot
from bfgrn.report.style import GREY, colour, literal, panels

MOST_PANELS = 12
MOST_POINTS = 600


def draw_populations(
    names: list[str], snapshots: list[Snapshot], predicted: list[np.ndarray] | None = None
) -> Figure:
    """A panel for each snapshot: the two outputs that vary most, or a histogram where only one was measured."""
    shown = np.unique(np.linspace(0, len(snapshots) - 1, MOST_PANELS).round().astype(int))
    pooled = np.vstack([snapshot.values for snapshot in snapshots])
    by_variation = np.argsort(
        -np.nan_to_num(np.nanstd(pooled, axis=0) / (np.nanmean(np.abs(pooled), axis=0) + 1e-300))
    )
    figure, axes = panels(len(shown), columns=4, size=(2.6, 2.4))
    for index, axis in zip(shown, axes, strict=True):
        snapshot = snapshots[index]
        columns = sorted([column for column in by_variation if np.isfinite(snapshot.values[0, column])][:2])
        layers = [
            (snapshot.values, GREY, "measured"),
            *([(predicted[index], colour(1), "predicted")] if predicted else []),
        ]
        for cells, shade, label in layers:
            if len(columns) == 1:
                axis.hist(cells[:, columns[0]], 30, density=True, histtype="step", color=shade, label=label)
            else:
                points = cells[:: -(-len(cells) // MOST_POINTS), columns].T
                axis.plot(*points, ".", color=shade, markersize=2, alpha=0.6, label=label)
                axis.update_datalim(
                    [np.nanquantile(pooled[:, columns], level, axis=0) for level in (0.002, 0.998)]
                )
        title = f"t = {snapshot.time:.4g}" + (
            f", condition {snapshot.condition}" if any(s.condition for s in snapshots) else ""
        )
        axis.set_title(title + (" (held out)" if snapshot.is_held_out else ""), fontsize=10)
        axis.set(
            xlabel=literal(names[columns[0]]), ylabel=literal(names[columns[1]]) if columns[1:] else "density"
        )
    if predicted:
        figure.legend(
            *axes[0].get_legend_handles_labels(),
            loc="outside upper center",
            ncols=2,
            frameon=False,
            markerscale=5,
        )
    return figure


def draw_cells(adata: AnnData) -> Figure:
    """The same for rows with a `time` column."""
    groups = adata.obs.groupby("time").indices.items()
    measured = np.isfinite(adata.X).any(axis=0)
    return draw_populations(
        list(adata.var_names[measured]),
        [Snapshot(time, 0, adata.X[rows][:, measured], rows) for time, rows in groups],
    )
