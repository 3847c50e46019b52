"""The look that all figures share.

Margins are fixed in inches and names are cut to the room they have. A layout engine would draw each figure
three times over, and still let long names collide. matplotlib is imported only when something is drawn.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bfgrn.report.names import FONT, literal, text_width
from bfgrn.report.units import time_label, value_scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Look = dict[str, Any]  # keywords of a matplotlib line

# From Okabe and Ito's palette, which colour-blind readers can tell apart. Its yellow is lost on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
GREY = "#777777"
MOST_PANELS = 12
LINE = 0.2  # the height of a line of text


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dots(shade: Any, size: float = 3, marker: str = "o") -> Look:
    return {"color": shade, "marker": marker, "markersize": size, "markeredgewidth": 0, "linestyle": ""}


def rival(index: int) -> Look:
    """One of a few lines that may coincide. Each is told by its marker too, and the first lies on top."""
    look = {"color": colour(index), "marker": "osD^vP"[index % 6], "markersize": 4}
    return look | (
        {"linestyle": "--", "markerfacecolor": "none", "markersize": 7} if index else {"zorder": 3}
    )


def panels(
    count: int = 1,
    legend: Mapping[str, Look] | None = None,
    note: str = "",
    *,
    columns: int = 4,
    size: tuple[float, float] | None = None,
    left: float = 0.85,
    bottom: float = 0.55,
    top: float = 0.3,
) -> tuple[Figure, list[Any]]:
    """A figure of `count` axes, each of `size` within these margins, under its `legend` and over its `note`."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    legend, columns, right = legend or {}, min(columns, count), 0.3
    rows = math.ceil(count / columns)
    wide, high = size or ((4.6, 3.0) if count == 1 else (2.7, 2.1) if columns < 4 else (1.75, 1.6))
    width = max(columns * (left + wide + right), text_width(note) + 0.2)
    keys = [literal(key, width - 0.8) for key in legend]
    abreast = max(int(width / (max(map(text_width, keys), default=0) + 0.7)), 1)
    above, below = LINE * math.ceil(len(keys) / abreast), 1.5 * LINE * bool(note)
    height = above + rows * (top + high + bottom) + below

    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(
        left=left / width,
        right=(columns * (left + wide + right) - right) / width,
        bottom=(below + bottom) / height,
        top=1 - (above + top) / height,
        wspace=(left + right) / wide,
        hspace=(top + bottom) / high,
    )
    grid = figure.add_gridspec(rows, columns)
    axes = [_plain_axes(figure, grid[index], wide, high) for index in range(count)]
    if legend:
        plain: Look = {"markersize": 6, "alpha": 1}
        marks = [Line2D([], [], **look | plain) for look in legend.values()]
        figure.legend(marks, keys, loc="upper left", ncols=abreast, frameon=False, fontsize=FONT, borderpad=0)
    if note:
        figure.text(0.1 / width, 0.1 / height, literal(note, width), fontsize=FONT, color="#555555")
    return figure, axes


def gene_panels(
    genes: Sequence[str], legend: Mapping[str, Look], note: str = "", *, time: str = "", value: str = "level"
) -> tuple[Figure, list[Any]]:
    """A panel for each gene's `value` over time."""
    figure, axes = panels(len(genes), legend, note)
    for gene, axis in zip(genes, axes, strict=True):
        name_axes(axis, time or time_label(), f"{value} ({value_scale()})", gene)
    return figure, axes


def name_axes(axis: Any, x: str, y: str, title: str = "") -> None:
    """Each name is cut to the room that it has."""
    wide, high = axis.bbox.size / axis.figure.dpi
    axis.set_xlabel(literal(x, wide + 0.5), fontsize=FONT)
    axis.set_ylabel(literal(y, high + 0.55), fontsize=FONT)
    # With `y` given, matplotlib does not search for the title's place.
    lines = [literal(line, wide + 0.5) for line in title.split("\n")]
    axis.set_title("\n".join(lines), fontsize=FONT, y=1)


def some_of(shown: int, total: int, things: str) -> str:
    """The sentence of a figure's note that says what it leaves out, if anything."""
    return f"{shown:,} of {total:,} {things}. " if shown < total else ""


def _plain_axes(figure: Figure, place: Any, wide: float, high: float) -> Any:
    """Few ticks, each with its whole value: a shared factor would stand where the names do."""
    from bfgrn.report.ticks import FewTicks

    axis = figure.add_subplot(place)
    axis.spines[["top", "right"]].set_visible(False)
    for side, intervals in ((axis.xaxis, wide / 0.43), (axis.yaxis, high / 0.32)):
        side.set_major_locator(FewTicks(intervals))
        side.set_major_formatter("{x:.5g}")
        side.set_tick_params(labelsize=FONT - 1)
    return axis
