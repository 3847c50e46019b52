"""Figures of steady states: as they are, along a parameter, and by the size of the tissue."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bfgrn.report.style import GREY, Look, colour, dots, name_axes, panels, some_of
from bfgrn.report.units import value_scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from bfgrn.solve.continuation import Continuation
    from bfgrn.systems.system import System

MARKERS = {"fold": "o", "branch": "s", "hopf": "D"}
STATES = {
    "unstable": dots(GREY, 5) | {"markerfacecolor": "none", "markeredgewidth": 1},
    "stable": dots(colour(0), 6),
}
GRAIN = 300  # points that lie closer than this share of an axis are drawn once


def draw_states(system: System, states: np.ndarray, stable: np.ndarray) -> Figure:
    """`states` [K, C, G] in the plane of the fate genes, or of the first two."""
    shown = _chosen_genes(system, 2)
    names = [f"{system.genes[gene]} ({value_scale()})" for gene in shown]
    note = some_of(len(shown), len(system.genes), "genes")
    figure, (axis,) = panels(1, STATES, note, size=None if shown[1:] else (4.6, 0.8), left=1)
    for is_stable, look in enumerate(STATES.values()):
        points = states[stable == is_stable][..., shown].reshape(-1, len(shown))
        if not shown[1:]:
            points = np.column_stack([points, np.full(len(points), is_stable)])
            axis.set(ylim=(-0.6, 1.6), yticks=[0, 1], yticklabels=list(STATES))
        axis.plot(*_apart(points).T, **look)
    name_axes(axis, names[0], names[1] if shown[1:] else "stability")
    return figure


def draw_branches(continuation: Continuation, name: str) -> Figure:
    balance, system = continuation.balance, continuation.balance.system
    shown = _chosen_genes(system, 3)
    # One line holds all branches, with a gap after each.
    gap = np.full((1, balance.size + 1), np.nan)
    points = np.vstack([part for branch in continuation.branches for part in (branch.points, gap)])
    is_stable = np.concatenate([np.r_[branch.unstable == 0, False] for branch in continuation.branches])
    # Without the mirror images of a branch, one cell does not take all the values that there are.
    cells = slice(None if continuation.skips_mirrors else 1)
    across, states = points[:, -1], balance.states(points)[:, cells]
    looks: dict[str, Look] = {
        "stable": {"color": colour(0), "linewidth": 2},
        "unstable": {"color": GREY, "linewidth": 0.6},
    }
    looks |= {point.kind: dots(colour(1), 6, MARKERS[point.kind]) for point in continuation.special}
    note = some_of(len(shown), len(system.genes), "genes")
    note += f"The values are of {'all cells' if continuation.skips_mirrors else 'cell 0'}." * (
        system.cells > 1
    )
    figure, axes = panels(len(shown), looks, note, size=(3.8, 3) if len(shown) == 2 else None)
    for gene, axis in zip(shown, axes, strict=True):
        axis.plot(across, states[..., gene], **looks["unstable"])
        axis.plot(across, np.where(is_stable[:, None], states[..., gene], np.nan), **looks["stable"])
        for kind in dict.fromkeys(point.kind for point in continuation.special):
            marked = np.array([point.point for point in continuation.special if point.kind == kind])
            axis.plot(marked[:, -1], balance.states(marked)[:, 0, gene], **looks[kind])
        axis.set_xscale("log" if 0 < 100 * continuation.low < continuation.high else "linear")
        axis.set_xlim(continuation.low, continuation.high)
        axis.xaxis.set_major_formatter("{x:.7g}")  # the range may be a narrow one around a special point
        name_axes(axis, name, f"{system.genes[gene]} ({value_scale()})")
    return figure


def draw_sizes(levels: DataFrame, gene: str) -> Figure:
    """`levels` has a row for each cell of each state: cells, communication, stable and level."""
    figure, axes = panels(2, STATES, size=(3.8, 3))
    axes[0].sharey(axes[1])
    for talks, axis in enumerate(axes):
        for is_stable, look in enumerate(STATES.values()):
            rows = levels[(levels["communication"] == talks) & (levels["stable"] == is_stable)]
            cells, level = _apart(rows[["cells", "level"]].to_numpy()).T
            axis.plot(cells + 0.15 - 0.3 * is_stable, level, **look | {"markersize": 3.5})
        title = "with communication" if talks else "without communication"
        name_axes(axis, "cells in the tissue", f"{gene} in each cell ({value_scale()})", title)
        axis.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return figure


def _chosen_genes(system: System, most: int) -> list[int]:
    return [system.genes.index(gene) for gene in system.fates or system.genes[:most]]


def _apart(points: np.ndarray) -> np.ndarray:
    """A tissue's states hold the same few kinds of cell thousands of times."""
    if not len(points):
        return points
    places = np.round(GRAIN * (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-300))
    return points[np.unique(places @ [GRAIN + 1, 1], return_index=True)[1]]
