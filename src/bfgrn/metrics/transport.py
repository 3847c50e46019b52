"""Exact optimal transport between two populations of equally weighted cells, [n, d] and [m, d]."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from bfgrn.messages import BfgrnError

if TYPE_CHECKING:
    from torch import Tensor

Order = Literal[1, 2]

MOST_ITERATIONS = 10**8  # POT's default cuts 4,000 cells short, with no more than a warning
MOST_PAIRS = 10**8  # the solver takes about 40 bytes for each
MOST_ASSIGNED = 400  # up to this many cells, SciPy's assignment is two to three times as fast as POT


class Coupling(NamedTuple):
    """The non-zero entries of a transport plan, of which there are fewer than n + m. The masses sum to 1."""

    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray
    distance: float  # the Wasserstein distance that the plan attains


def couple(source: np.ndarray, target: np.ndarray, order: Order = 2) -> Coupling:
    """The plan that minimises the mean of (Euclidean distance)^`order`.

    Between equally many cells, up to `MOST_ASSIGNED`, it is a permutation in the order of `source`.
    """
    if not 0 < len(source) * len(target) <= MOST_PAIRS:
        raise BfgrnError(
            f"Cannot compare populations of {len(source):,} and {len(target):,} cells: each needs a cell, "
            f"and there may be at most {MOST_PAIRS:,} pairs. Subsample large populations."
        )
    cost = cdist(source, target, "euclidean" if order == 1 else "sqeuclidean")
    if not np.isfinite(cost).all():
        raise BfgrnError(
            "Cannot compare populations with empty or infinite values. If they come from a model, it has "
            "diverged: lower model.learning_rate."
        )
    if len(source) == len(target) <= MOST_ASSIGNED:
        rows, columns, mass = np.arange(len(cost)), _assign(cost, order), np.full(len(cost), 1 / len(cost))
    else:
        rows, columns, mass = _transport(cost)
    return Coupling(rows, columns, mass, float(mass @ cost[rows, columns]) ** (1 / order))


def _assign(cost: np.ndarray, order: Order) -> np.ndarray:
    """Each row's column. Adding to a whole row or column changes no optimum, but can shorten the search much."""
    cost = cost.T - cost.min(axis=0)[:, None]  # transposed: letting the targets choose is faster
    cost -= cost.min(axis=0)
    if order == 2 and (blur := 0.1 * cost.mean()) > 0:
        # A few of Sinkhorn's iterations come close to the prices of the columns.
        kernel, weights = np.exp(cost / -blur), np.ones(len(cost))
        for _ in range(10):
            weights = 1 / (1 / (kernel @ weights) @ kernel)
        cost -= blur * np.log(weights)
    return np.argsort(linear_sum_assignment(cost)[1])


def _transport(cost: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and masses of the best plan."""
    import ot

    unit = cost.max() or 1.0  # the solver's tolerance is absolute
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the result code says the same
        plan, log = ot.emd([], [], cost / unit, numItermax=MOST_ITERATIONS, log=True)
    if log["result_code"] != 1:
        raise BfgrnError(
            f"The transport solver did not converge on {cost.shape[0]:,} and {cost.shape[1]:,} cells, so its "
            "answer would be wrong. Use fewer cells per time point."
        )
    rows, columns = np.nonzero(plan)
    return rows, columns, plan[rows, columns]


def wasserstein(source: np.ndarray, target: np.ndarray, order: Order = 1) -> float:
    """W1 or W2, in the units of the data."""
    return couple(source, target, order).distance


def wasserstein_loss(source: Tensor, target: Tensor) -> Tensor:
    """The square of W2, differentiable in both populations. The plan is solved on the host."""
    import torch

    plan = couple(source.detach().cpu().numpy(), target.detach().cpu().numpy())
    rows, columns, mass = (torch.as_tensor(part, device=source.device) for part in plan[:3])
    return mass.to(source.dtype) @ (source[rows] - target[columns]).square().sum(1)


def subsample(cells: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` of `cells` (values or row numbers), in their order. Exact transport costs about n³."""
    return cells if len(cells) <= most else cells[np.sort(rng.choice(len(cells), most, replace=False))]
