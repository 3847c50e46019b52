"""One noise level for each output, from the residuals of a fit."""

from dataclasses import dataclass

import numpy as np

from bfgrn.estimate.information import Covariance, Solution
from bfgrn.estimate.problem import Course

FLOOR = 1e-5  # of an output's size; below it, residuals are the solver's own error
ENOUGH_FREEDOM = 4  # an output with fewer degrees of freedom makes up the rest from the other outputs


@dataclass
class Noise:
    level: np.ndarray  # [O], standard deviations, corrected for degrees of freedom
    likeliest: np.ndarray  # [O], without that correction: these weigh the fit
    counts: np.ndarray  # [O], measured values
    freedom: np.ndarray  # [O], the counts less the share of the unknowns that each output pays for
    is_given: np.ndarray  # [O]

    @property
    def has_too_few_values(self) -> bool:
        """The fit can pass through the data, so the residuals say nothing about the noise."""
        return bool((~self.is_given).any() and self.freedom.sum() < 0.9)

    def deviance(self, squares: np.ndarray) -> float:
        """-2 log likelihood of residuals with these sums of `squares`."""
        return float(
            np.sum(squares / self.likeliest**2 + self.counts * np.log(2 * np.pi * self.likeliest**2))
        )


def estimate_noise(course: Course, solution: Solution, given: np.ndarray) -> Noise:
    """σ² = RSS / (n − leverage) for each output whose entry of `given` [O] is NaN."""
    counts = np.isfinite(course.values).sum(axis=(0, 1, 2))
    is_given, scale = np.isfinite(given), course.output_scale
    relative = solution.squares / scale**2
    level = np.where(is_given, given, scale * max(np.sqrt(relative.sum() / counts.sum()), FLOOR))
    for _ in range(3):  # the leverages depend on the levels, but only weakly
        covariance = Covariance.of(solution.weighted(level)[:, :-1, :-1], len(solution.z)).by_series()
        leverage = np.einsum("nij,noij->o", covariance, solution.gram[..., :-1, :-1]) / level**2
        freedom = (counts - leverage).clip(0, counts)
        borrowed = np.maximum(ENOUGH_FREEDOM - freedom, 0)
        variance = (relative + borrowed * relative.sum() / max(freedom.sum(), 1)) / (freedom + borrowed)
        level = np.where(is_given, given, scale * np.maximum(np.sqrt(variance), FLOOR))
    likeliest = np.where(
        is_given,
        given,
        np.maximum(level * np.sqrt((freedom + borrowed) / (counts + borrowed)), FLOOR * scale),
    )
    return Noise(level, likeliest, counts, freedom, is_given)
