"""The path of a population's mean through its snapshots, and the clock that it moves by."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.interpolate import PchipInterpolator

EXPONENTS = np.geomspace(0.15, 1.5, 11)
BENDS = (0.0, 1.0)
SMOOTHINGS = (0.0, 0.25, 0.5)
TOLERANCE = 0.02  # choices whose errors differ by this share count about equally
MOST_LEFT_OUT = 12


@dataclass(frozen=True)
class MeanPath:
    """The clock is (time since the first snapshot)^`exponent`; below 1, it runs fastest at the start."""

    times: np.ndarray  # [snapshots]
    means: np.ndarray  # [snapshots, genes]
    exponent: float = 1.0
    bend: float = 0.0  # 0 joins the means by straight lines, and 1 by a monotone cubic
    smoothing: float = 0.0  # between snapshots, the pull towards the nearest four; it damps batch effects

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return replace(cls(**values), times=np.array(values["times"]), means=np.array(values["means"]))

    def clock(self, times: Any) -> np.ndarray:
        elapsed = (np.asarray(times) - self.times[0]) / (self.times[-1] - self.times[0])
        return np.where(elapsed > 0, np.abs(elapsed) ** self.exponent, elapsed)

    def position(self, time: float) -> float:
        """The number of stages that have passed at `time`, the current one in part."""
        return float(np.interp(self.clock(time), self.clock(self.times), np.arange(len(self.times))))

    def mean(self, time: float) -> np.ndarray:
        """[genes]. Outside the snapshots it goes on in a straight line."""
        line, bent, smoothed = self._parts(time)
        return line + self.bend * bent + self.smoothing * smoothed

    def _parts(self, time: float) -> np.ndarray:
        """The straight line between two means, and what a full bend and full smoothing add to it."""
        knots, at = self.clock(self.times), self.clock(time)
        stage = min(int(self.position(time)), len(knots) - 2)
        phase = (at - knots[stage]) / (knots[stage + 1] - knots[stage])
        line = (1 - phase) * self.means[stage] + phase * self.means[stage + 1]
        if not 0 < phase < 1:
            return np.array([line, 0 * line, 0 * line])
        near = slice(max(stage - 1, 0), stage + 3)
        cubic = PchipInterpolator(knots[near], self.means[near])(at)
        return np.array([line, cubic - line, 4 * phase * (1 - phase) * (self.means[near].mean(0) - line)])

    def tuned(self, scale: np.ndarray, learn_clock: bool) -> Self:
        """The clock and the shape with which each inner mean is best predicted from the others."""
        if len(self.times) < 3:
            return self
        exponents = EXPONENTS if learn_clock else np.ones(1)
        shapes = np.array(list(product([1.0], BENDS, SMOOTHINGS)))
        errors = np.full((len(exponents), len(shapes)), 1e-12)
        for left in np.unique(np.linspace(1, len(self.times) - 2, MOST_LEFT_OUT).round().astype(int)):
            times, means = np.delete(self.times, left), np.delete(self.means, left, 0)
            guesses = shapes @ np.array(
                [MeanPath(times, means, q)._parts(self.times[left]) for q in exponents]
            )
            errors += np.linalg.norm((guesses - self.means[left]) / scale, axis=2)
        # A few snapshots pin the best choice down poorly, so those near it are averaged.
        weights = (errors.min() / errors) ** (1 / TOLERANCE)
        exponent = np.exp(np.average(np.log(exponents), weights=weights.sum(1)))
        _, bend, smoothing = np.average(shapes, axis=0, weights=weights.sum(0)).tolist()
        return replace(self, exponent=float(exponent), bend=bend, smoothing=smoothing)
