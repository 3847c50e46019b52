"""The windows that the default PINN starts with, and the memory that they take."""

import numpy as np

from bfgrn.estimate.problem import Course
from bfgrn.pinn.trajectory.windows import POINTS


def first_edges(course: Course) -> np.ndarray:
    """About three measured times to a window, and finer ones at the start, where transients lie."""
    measured = np.isfinite(course.values).any(axis=(2, 3))
    count = int(np.clip(measured.sum(axis=1).max() // 3, 6, 48))
    by_data = np.unique(np.quantile(np.r_[0, course.fractions[measured], 1], np.linspace(0, 1, count + 1)))
    pieces = np.ceil(np.diff(by_data) * count / 1.5).astype(int)  # long gaps get windows too
    edges = np.interp(np.arange(pieces.sum() + 1), np.r_[0, pieces.cumsum()], by_data)
    return np.r_[0, edges[1] / 8, edges[1] / 3, edges[1:]]


def bytes_per_start(course: Course) -> int:
    """What a Levenberg-Marquardt step keeps for one start, once the windows have about tripled."""
    states = course.system.cells * len(course.gene_scale)
    per_window = POINTS * states * (2 * states + len(course.system.infer))
    return 8 * len(course.times) * 3 * len(first_edges(course)) * per_window
