"""Figures of an inferred network and of its fitted circuit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import ArrowStyle, FancyArrowPatch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bfgrn.report.names import FONT, literal, text_width
from bfgrn.report.style import GREY, MOST_PANELS, colour, dots, gene_panels, name_axes, panels, some_of
from bfgrn.report.units import time_label

MOST_EDGES = 50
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

    labels = [literal(name, 1.3) for name in names]
    radius = min(0.9 + 0.035 * max(len(shown), len(names)), 2.6)  # inches
    reach = radius + 0.15 + max(map(text_width, labels))
    legend = {"activates (arrow)": {"color": colour(0)}, "inhibits (bar)": {"color": colour(1)}}
    note = some_of(len(shown), len(edges), "edges") + "A thicker edge has a higher score."
    figure, (axis,) = panels(1, legend, note, size=(2 * reach, 2 * reach), left=0.1, bottom=0, top=0.1)
    for start, end, sign, score in zip(source, target, shown["sign"], shown["score"], strict=True):
        tip = ArrowStyle("-|>") if sign > 0 else ArrowStyle("|-|", widthA=0, widthB=0.35)
        look: dict[str, Any] = {
            "color": colour(int(sign < 0)),
            "linewidth": 0.5 + 2.5 * score / shown["score"].max(),
            "alpha": 0.8,
        }
        look |= {"connectionstyle": "arc3,rad=0.15", "shrinkA": 6, "shrinkB": 8, "mutation_scale": 13}
        axis.add_artist(FancyArrowPatch(places[start], places[end], arrowstyle=tip, **look))
    axis.plot(*places.T, "o", color=GREY)
    for name, place, angle in zip(labels, places, np.degrees(angles), strict=True):
        is_left = place[0] < -1e-9
        slant = {
            "rotation": angle - 180 * is_left,
            "rotation_mode": "anchor",
            "ha": "right" if is_left else "left",
        }
        axis.text(*(1 + 0.1 / radius) * place, name, va="center", fontsize=FONT, **slant)
    axis.set(xlim=(-reach / radius, reach / radius), ylim=(-reach / radius, reach / radius))
    axis.set_axis_off()
    return figure


def draw_simulations(
    genes: list[str], courses: list[tuple[np.ndarray, np.ndarray, np.ndarray]], clock: str
) -> Figure:
    """The genes that change most. Each course holds times [T], and measured and simulated means [T, G]."""
    followed = courses[:MOST_LINES]
    change = np.ptp(np.vstack([measured for _, measured, _ in followed]), axis=0)
    shown = np.sort(np.argsort(-change, kind="stable")[:MOST_PANELS])
    figure, axes = gene_panels(
        [genes[gene] for gene in shown],
        {"measured": dots(GREY), "simulated": {"color": GREY}},
        some_of(len(shown), len(genes), "genes, by the size of the change")
        + some_of(len(followed), len(courses), "courses, a colour each"),
        time=time_label() if clock == "time" else clock,
    )
    for gene, axis in zip(shown, axes, strict=True):
        for rank, (times, measured, simulated) in enumerate(followed):
            axis.plot(times, measured[:, gene], **dots(colour(rank), 3.5))
            axis.plot(times, simulated[:, gene], color=colour(rank))
    return figure


def draw_precision(present: np.ndarray, rankings: dict[str, np.ndarray]) -> Figure:
    """`present` says which pairs the reference has, and each ranking scores those pairs."""
    legend = {name: {"color": GREY if name == "chance" else colour(k)} for k, name in enumerate(rankings)}
    figure, (axis,) = panels(legend=legend)
    true = np.flatnonzero(present)
    for scores, look in zip(rankings.values(), legend.values(), strict=True):
        # The curve has a step at each score of a true pair.
        cuts, found = np.unique(-scores[true], return_counts=True)
        found = found.cumsum()
        precision = found / (len(scores) - np.searchsorted(np.sort(scores), -cuts))
        axis.step(np.r_[0, found / len(true)], np.r_[precision[:1], precision], where="pre", **look)
    axis.set(xlim=(0, 1), ylim=(0, 1.03))
    name_axes(axis, "recall", "precision")
    return figure
