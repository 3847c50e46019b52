"""The look that all figures share."""

from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
GREY = "#777777"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def literal(text: object, longest: int = 40) -> str:
    """A user's name or label as figure text: cut to length, and never read as mathematics."""
    shown = str(text)
    if len(shown) > longest:
        shown = shown[: longest - 1] + "…"
    return shown.replace("$", r"\$")


def panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] = (3.3, 2.6)
) -> tuple[Figure, list[Any]]:
    """A figure of `count` axes, each `size` inches, that needs no pyplot and no screen."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes
