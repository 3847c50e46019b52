"""Figures of an inferred network and of its fitted circuit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import ArrowStyle, FancyArrowPatch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bfgrn.report.style import GREY, colour, literal, panels

MOST_EDGES = 50
MOST_PANELS = 12
MOST_LINES = 5


def draw_network(edges: pd.DataFrame) -> Figure:
    """The best edges on a circle, with linked genes near one another."""
    shown = edges.head(MOST_EDGES)
    ends, names = pd.factorize(shown[["source", "target"]].to_numpy().ravel())
    source, target = ends.reshape(-1, 2).T
    links = csr_array((np.ones(len(shown)), (source, target)), shape=(len(names), len(names)))
    order = reverse_cuthill_mckee(links + links.T, symmetric_mode=True)
    # That order lays the genes on a line; dealing them to alternate sides folds it into a circle.
    angles = 2 * np.pi * np.argsort(np.r_[order[::2], order[1::2][::-1]]) / len(names)
    places = np.column_stack([np.cos(angles), np.sin(angles)])

    figure, (axis,) = panels(size=(6.5, 6.8))
    for start, end, sign, score in zip(source, target, shown["sign"], shown["score"], strict=True):
        tip = ArrowStyle("-|>") if sign > 0 else ArrowStyle("|-|", widthA=0, widthB=0.35)
        look: dict[str, Any] = {
            "color": colour(int(sign < 0)),
            "linewidth": 0.5 + 2.5 * score / shown["score"].max(),
            "alpha": 0.8,
        }
        look |= {"connectionstyle": "arc3,rad=0.15", "shrinkA": 6, "shrinkB": 8, "mutation_scale": 13}
        axis.add_patch(FancyArrowPatch(places[start], places[end], arrowstyle=tip, **look))
    axis.plot(*places.T, "o", color=GREY)
    for name, place, angle in zip(names, places, np.degrees(angles), strict=True):
        is_left = place[0] < -1e-9
        slant = {
            "rotation": angle - 180 * is_left,
            "rotation_mode": "anchor",
            "ha": "right" if is_left else "left",
        }
        axis.text(*1.06 * place, literal(name, 16), va="center", fontsize=9, **slant)
    axis.set(xlim=(-1.4, 1.4), ylim=(-1.4, 1.4), aspect="equal")
    axis.set_axis_off()
    keys = [Line2D([], [], color=colour(side), linewidth=2) for side in (0, 1)]
    figure.legend(
        keys, ["activates (arrow)", "inhibits (bar)"], loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def draw_replays(
    genes: list[str], courses: list[tuple[np.ndarray, np.ndarray, np.ndarray]], clock: str
) -> Figure:
    """The genes that change most. Each course holds times [T], and measured and simulated means [T, G]."""
    change = np.ptp(np.vstack([measured for _, measured, _ in courses]), axis=0)
    shown = np.sort(np.argsort(-change, kind="stable")[:MOST_PANELS])
    figure, axes = panels(len(shown), columns=4, size=(2.6, 2.1))
    for gene, axis in zip(shown, axes, strict=True):
        for rank, (times, measured, simulated) in enumerate(courses[:MOST_LINES]):
            axis.plot(times, measured[:, gene], "o", color=colour(rank), markersize=3)
            axis.plot(times, simulated[:, gene], color=colour(rank))
        axis.set(xlabel=clock, ylabel=literal(genes[gene], 20))
    figure.legend(
        axes[0].lines[:2], ["measured", "simulated"], loc="outside upper center", ncols=2, frameon=False
    )
    return figure


def draw_precision(present: np.ndarray, rankings: dict[str, np.ndarray]) -> Figure:
    from sklearn.metrics import precision_recall_curve

    figure, (axis,) = panels(size=(5, 3.4))
    for rank, (name, scores) in enumerate(rankings.items()):
        precision, recall, _ = precision_recall_curve(present, scores, drop_intermediate=True)
        precision[-1] = precision[-2]
        axis.step(
            recall, precision, where="post", color=GREY if name == "chance" else colour(rank), label=name
        )
    axis.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.03))
    figure.legend(loc="outside right upper", frameon=False)
    return figure
