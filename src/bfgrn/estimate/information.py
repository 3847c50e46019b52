"""The inverse of a problem's Fisher information, and the noise levels that go with it.

The unknowns are Q parameter values, of which each series uses P, and F initial values in each series. Series are
independent given the parameters, so every system of equations here costs time linear in their number.
"""

from dataclasses import dataclass

import numpy as np

from bfgrn.estimate.problem import Problem

# Added to the diagonal, relative to it. A direction that only this holds in place is singular.
RIDGE = 1e-11
FLOOR = 1e-5  # of an output's size; below it, residuals are the solver's own error
ENOUGH_FREEDOM = 4  # an output with fewer degrees of freedom makes up the rest from the other outputs


def gathered(places: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """[Q]: the sums of `parts` [N, P] over the series, each at its `places`."""
    return np.bincount(places.ravel(), parts.ravel()).astype(float)


@dataclass
class Covariance:
    """The inverse of an information matrix [N, D, D], whose first P unknowns lie at `places` [N, P] among the Q."""

    places: np.ndarray
    shared: np.ndarray  # [Q, Q], of the parameters
    own: np.ndarray  # [N, F, F], of each series' initial values if the parameters were known
    coupling: np.ndarray  # [N, F, P], how far the best initial values move against the parameters
    is_singular: np.ndarray  # [Q]

    @classmethod
    def of(cls, information: np.ndarray, places: np.ndarray, damping: float = 0.0) -> "Covariance":
        count, diagonal, damping = places.shape[1], np.einsum("nii->ni", information), damping + 1e-12
        own_diagonal = (RIDGE * diagonal + damping)[:, count:, None] * np.eye(diagonal.shape[1] - count)
        own_information = information[:, count:, count:] + own_diagonal
        # Solved, not multiplied by the inverse: that would lose the digits that tell a singular direction.
        coupling = np.linalg.solve(own_information, information[:, count:, :count])
        ridge = RIDGE * gathered(places, diagonal[:, :count])
        reduced = np.diag(ridge + damping)
        by_series = information[:, :count, :count] - information[:, :count, count:] @ coupling
        reduced += gathered(places[..., None] * len(ridge) + places[:, None], by_series).reshape(
            reduced.shape
        )
        shared = np.linalg.inv(reduced)
        is_singular = ~(np.abs(np.diag(shared)) * ridge < 1e-3) | (np.diag(shared) <= 0)
        return cls(places, shared, np.linalg.inv(own_information), coupling, is_singular)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The product with [N, D], whose parameter parts add up. Each row of the result has its own of that sum."""
        count = self.places.shape[1]
        pulls = vectors[:, :count] - np.einsum("nfp,nf->np", self.coupling, vectors[:, count:])
        shared = (self.shared @ gathered(self.places, pulls))[self.places]
        own = np.einsum("nfg,ng->nf", self.own, vectors[:, count:]) - np.einsum(
            "nfp,np->nf", self.coupling, shared
        )
        return np.hstack([shared, own])

    def by_series(self) -> np.ndarray:
        """[N, D, D]: the covariance of one series' parameters and initial values."""
        count = self.places.shape[1]
        spread = np.concatenate([np.tile(np.eye(count), (len(self.own), 1, 1)), -self.coupling], axis=1)
        whole = spread @ self.shared[self.places[..., None], self.places[:, None]] @ spread.swapaxes(-1, -2)
        whole[:, count:, count:] += self.own
        return whole


@dataclass
class NoiseLevels:
    level: np.ndarray  # [O], standard deviations, corrected for degrees of freedom
    likeliest: np.ndarray  # [O], without that correction: these weigh the fit
    counts: np.ndarray  # [O], measured values
    freedom: np.ndarray  # [O], the counts less the share of the unknowns that each output pays for
    is_given: np.ndarray  # [O]

    @classmethod
    def of(cls, problem: Problem, gram: np.ndarray, earlier: "NoiseLevels | None" = None) -> "NoiseLevels":
        """σ² = RSS / (n − leverage) for each group of outputs whose level is not given."""
        model, counts = problem.noise, np.isfinite(problem.values).sum(axis=(0, 1, 2))
        given, size, together = model.known_level, model.size, model.together
        is_given, squares = np.isfinite(given), sums_of_squares(gram)
        relative = np.where(model.has_errors, 0, squares / size**2)
        level = np.where(is_given, given, size * max(np.sqrt(relative.sum() / counts.sum()), FLOOR))
        level = earlier.level if earlier else level
        for _ in range(1 if earlier else 3):  # the leverages depend on the levels, but only weakly
            covariance = Covariance.of(weighted(gram, level)[:, :-1, :-1], problem.places).by_series()
            leverage = np.einsum("nij,noij->o", covariance, gram[..., :-1, :-1]) / level**2
            freedom = (counts - leverage).clip(0, counts)
            borrowed = np.maximum(ENOUGH_FREEDOM - together @ freedom, 0)
            lent = borrowed * relative.sum() / max(freedom[~model.has_errors].sum(), 1)
            pooled = together @ relative + lent
            level = np.where(
                is_given, given, size * np.sqrt(pooled / (together @ freedom + borrowed)).clip(FLOOR)
            )
        likeliest = np.where(
            is_given, given, size * np.sqrt(pooled / (together @ counts + borrowed)).clip(FLOOR)
        )
        # Standard errors from a few replicates are often too small, so larger misses widen the intervals.
        level = np.where(model.has_errors, np.sqrt(squares / freedom.clip(1)).clip(1), level)
        return cls(level, likeliest, counts, freedom, is_given)

    @property
    def has_too_few_values(self) -> bool:
        """The fit can pass through the data, so the residuals say nothing about the noise."""
        return bool((~self.is_given).any() and self.freedom.sum() < 0.9)

    def deviances(self, squares: np.ndarray) -> np.ndarray:
        """[O]: −2 log likelihood of even residuals with these sums of `squares`."""
        return squares / self.likeliest**2 + self.counts * np.log(2 * np.pi * self.likeliest**2)


def sums_of_squares(gram: np.ndarray) -> np.ndarray:
    """[O], from `Problem.gram`."""
    return gram[:, :, -1, -1].sum(axis=0)


def weighted(gram: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[N, D + 1, D + 1]: the information, bordered by the gradient of χ²/2."""
    return np.einsum("noij,o->nij", gram, levels**-2.0)
