"""Exact optimal transport between two populations of equally weighted cells, [n, d] and [m, d]."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from bfgrn.messages import BfgrnError

if TYPE_CHECKING:
    from torch import Tensor

Order = Literal[1, 2]

MOST_ITERATIONS = 10**8  # POT's default cuts 4,000 cells short, with no more than a warning
MOST_PAIRS = 10**8  # the solver takes about 40 bytes for each


class Coupling(NamedTuple):
    """The non-zero entries of a transport plan, of which there are fewer than n + m. The masses sum to 1."""

    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray
    distance: float  # the Wasserstein distance that the plan attains


def couple(source: np.ndarray, target: np.ndarray, order: Order = 2) -> Coupling:
    """The plan that minimises the mean of (Euclidean distance)^`order`."""
    import ot

    if not 0 < len(source) * len(target) <= MOST_PAIRS:
        raise BfgrnError(
            f"Cannot compare populations of {len(source):,} and {len(target):,} cells: each needs a cell, "
            f"and there may be at most {MOST_PAIRS:,} pairs. Subsample large populations."
        )
    # In float64 and near the origin, or the squares below would swallow small distances.
    centre = source.mean(0, dtype=np.float64)
    source, target = source - centre, target - centre
    cost = cdist(source, target) if order == 1 else ot.dist(source, target)
    if not np.isfinite(cost).all():
        raise BfgrnError(
            "Cannot compare populations with empty or infinite values. If they come from a model, it has "
            "diverged: lower model.learning_rate."
        )
    unit = cost.max() or 1.0  # the solver's tolerance is absolute
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the result code says the same
        plan, log = ot.emd([], [], cost / unit, numItermax=MOST_ITERATIONS, log=True)
    if log["result_code"] != 1:
        raise BfgrnError(
            f"The transport solver did not converge on {len(source):,} and {len(target):,} cells, so its "
            "answer would be wrong. Use fewer cells per time point."
        )
    rows, columns = np.nonzero(plan)
    mass = plan[rows, columns]
    lengths = np.linalg.norm(source[rows] - target[columns], axis=1)
    return Coupling(rows, columns, mass, float(mass @ lengths**order) ** (1 / order))


def wasserstein(source: np.ndarray, target: np.ndarray, order: Order = 1) -> float:
    """W1 or W2, in the units of the data."""
    return couple(source, target, order).distance


def wasserstein_loss(source: Tensor, target: Tensor, order: Order = 2) -> Tensor:
    """W1, or the square of W2, differentiable in both populations. The plan is solved on the host."""
    import torch

    plan = couple(source.detach().cpu().numpy(), target.detach().cpu().numpy(), order)
    rows, columns, mass = (torch.as_tensor(part, device=source.device) for part in plan[:3])
    steps = source[rows] - target[columns]
    # The norm's gradient is 0 where two cells coincide; that of a square root would be NaN.
    return mass.to(steps.dtype) @ (steps.norm(dim=1) if order == 1 else steps.square().sum(1))


def subsample(cells: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` of `cells` (values or row numbers), in their order. Exact transport costs about n³."""
    return cells if len(cells) <= most else cells[np.sort(rng.choice(len(cells), most, replace=False))]
