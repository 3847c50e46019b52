"""Bring values in extreme units, or far from zero, to where single precision holds them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from bfgrn.data.matrices import is_constant, is_far

USUAL_SPREADS = (1e-3, 1e4)  # of a typical gene, in data that is left as it is
UNIT_GAP = 300.0  # no spread lies within this factor of those of genes in another unit


@dataclass(frozen=True)
class Rescaling:
    """A value of the data is origin + unit · the model's. A gene with zeros has no origin, so it stays sparse."""

    origin: np.ndarray  # [genes]
    unit: np.ndarray  # [genes]

    @classmethod
    def choose(cls, mean: np.ndarray, variance: np.ndarray, dtype: DTypeLike = np.float64) -> Self:
        """From the moments of genes stored as `dtype`. Ordinary data is not changed."""
        spread, varies = np.sqrt(variance), ~is_constant(mean, variance, dtype)
        unit, typical = np.ones(len(mean)), 1.0
        if varies.any():
            groups = _by_unit(spread, np.flatnonzero(varies))
            main = float(np.median(spread[max(groups, key=len)]))
            typical = main if USUAL_SPREADS[0] <= main <= USUAL_SPREADS[1] else 1.0
            unit[:] = main / typical
            for genes in groups:
                unit[genes] = np.median(spread[genes]) / typical
        return cls(np.where(is_far(mean, np.where(varies, spread, typical * unit)), mean, 0.0), unit)

    @classmethod
    def of(cls, blueprint: dict[str, Any]) -> Self:
        if stored := blueprint.get("rescaling"):
            return cls(np.array(stored["origin"]), np.array(stored["unit"]))
        return cls(np.zeros(len(blueprint["genes"])), np.ones(len(blueprint["genes"])))

    def to_dict(self) -> dict[str, list[float]] | None:
        return None if self.is_identity else {"origin": self.origin.tolist(), "unit": self.unit.tolist()}

    @property
    def is_identity(self) -> bool:
        return bool((self.unit == 1).all() and not self.origin.any())

    @property
    def weights(self) -> np.ndarray:
        """[genes]: factors on squared errors in the data's units, so that no gene rules a score by its unit."""
        units, counts = np.unique(self.unit, return_counts=True)
        return (units[counts.argmax()] / self.unit) ** 2

    def restore(self, values: np.ndarray, genes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The model's `values` [..., `genes`] in the data's units, and then in double precision."""
        return values if self.is_identity else self.origin[genes] + self.unit[genes] * values


def _by_unit(spread: np.ndarray, genes: np.ndarray) -> list[np.ndarray]:
    """`genes` in groups, each of which seems to be measured in one unit."""
    ordered = genes[np.argsort(spread[genes])]
    return np.split(ordered, np.flatnonzero(spread[ordered[1:]] > UNIT_GAP * spread[ordered[:-1]]) + 1)
