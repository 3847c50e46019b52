"""The figure of what each possible measurement tells of each parameter."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bfgrn.report.style import MOST_PANELS, Look, colour, name_axes, panels, some_of
from bfgrn.report.units import time_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LINES = 6


def draw_information(
    information: np.ndarray, picked: np.ndarray, outputs: list[str], times: np.ndarray, names: list[str]
) -> Figure:
    """`information` is [outputs, times, parameters]. The outputs that the design `picked` come first."""
    telling = np.argsort(-information.sum(axis=(1, 2)))
    lines = list(dict.fromkeys([*picked, *telling]))[:MOST_LINES]
    looks: list[Look] = [{"color": colour(k), "marker": "." * (len(times) < 3)} for k in range(len(lines))]
    shown = names[:MOST_PANELS]
    note = some_of(len(shown), len(names), "parameters") + some_of(len(lines), len(outputs), "genes")
    legend = {outputs[output]: look for output, look in zip(lines, looks, strict=True)}
    figure, axes = panels(len(shown), legend, note)
    for index, (name, axis) in enumerate(zip(shown, axes, strict=True)):
        for output, look in zip(lines, looks, strict=True):
            axis.plot(times, np.sqrt(information[output, :, index]), **look)
        name_axes(axis, time_label(), "1 / relative error", name)
    return figure
