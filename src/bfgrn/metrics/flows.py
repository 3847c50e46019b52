"""How near a predicted population is to a measured one, and the baselines that need no training."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from bfgrn.metrics.transport import couple, wasserstein

COMPONENTS = 5


@dataclass(frozen=True)
class Components:
    """The leading principal components, whitened. Among many genes, distances would measure only noise."""

    mean: np.ndarray
    axes: np.ndarray  # [genes, components]

    @classmethod
    def of(cls, cells: np.ndarray) -> Self:
        mean = cells.mean(0, dtype=np.float64)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            _, strengths, axes = torch.svd_lowrank(
                torch.as_tensor(cells - mean), min(50, *cells.shape), niter=4
            )
        spreads = strengths[:COMPONENTS].numpy() / np.sqrt(len(cells))
        spreads = spreads[spreads > 1e-5 * spreads[0]]
        return cls(mean, axes[:, : len(spreads)].numpy() / spreads)

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        return (cells - self.mean) @ self.axes

    def distance(self, predicted: np.ndarray, measured: np.ndarray) -> float:
        return wasserstein(self(predicted), self(measured))


@dataclass(frozen=True)
class Comparison:
    """The prediction of one snapshot of test cells."""

    condition: int
    time: float
    is_unseen: bool  # no training cell has this time and condition
    rows: np.ndarray  # of the cells that were moved here
    moved: np.ndarray  # [rows, genes]
    points: tuple[np.ndarray, np.ndarray]  # the measured and the moved cells, on the components
    scores: dict[str, float]


def spread_ratio(predicted: np.ndarray, measured: np.ndarray) -> float:
    """The predicted population's width over the measured one's. Shrinking it would flatter the distance."""
    return float(np.sqrt(predicted.var(0).sum() / max(measured.var(0).sum(), 1e-12)))


def interpolate(before: np.ndarray, after: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """OT interpolation: each cell goes `share` of the way to a partner drawn from the exact plan."""
    plan = couple(before, after)
    order = np.lexsort([rng.exponential(size=len(plan.mass)) / plan.mass, plan.source])
    partners = plan.target[order][np.unique(plan.source[order], return_index=True)[1]]
    return before + share * (after[partners] - before)


def mixed(forward: np.ndarray, backward: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """As many cells as `forward` has, `share` of them from `backward`. More cells would lower the distance."""
    taken = min(len(backward), round(share * len(forward)))
    return np.vstack([rng.permutation(forward)[taken:], rng.permutation(backward)[:taken]])
