"""Maximum likelihood against the solver's solution, by Levenberg-Marquardt steps in a trust region."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bfgrn.estimate.information import Covariance, NoiseLevels, gathered, sums_of_squares, weighted
from bfgrn.estimate.problem import TOLERANCE, Evaluation, Problem
from bfgrn.solve.ode import SolverError

MOST_STEPS = 150
WIDEST_STEP = 2.0  # in z, and in units of a gene's scale
SETTLED = 3e-3  # a gain in χ² this small is a move of a twentieth of a standard error


@dataclass
class Estimate:
    problem: Problem
    evaluation: Evaluation
    gram: np.ndarray
    noise: NoiseLevels
    converged: bool = False

    @classmethod
    def at(cls, problem: Problem, evaluation: Evaluation) -> "Estimate":
        return cls(problem, evaluation, gram := problem.gram(evaluation), NoiseLevels.of(problem, gram))

    @property
    def z(self) -> np.ndarray:
        return self.evaluation.z

    @property
    def deviances(self) -> np.ndarray:
        """[O]: −2 log likelihood of the measured values."""
        return np.asarray(self.noise.deviances(sums_of_squares(self.gram)) + self.problem.noise.stretch)

    @property
    def deviance(self) -> float:
        return float(self.deviances.sum())

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance.of(weighted(self.gram, self.noise.level)[:, :-1, :-1], self.problem.places)


def score(problem: Problem, z: np.ndarray, start: np.ndarray, tolerance: float = TOLERANCE) -> Estimate:
    """At the parameters `z` [Q], with the free values of `start` [N, C, G]."""
    return Estimate.at(problem, problem.evaluate(z, _admissible(problem, start), tolerance))


def polish(estimate: Estimate, steps: int = MOST_STEPS, tolerance: float = TOLERANCE) -> Estimate:
    problem, radius, damping = estimate.problem, WIDEST_STEP / 2, 0.0
    gains: list[float] = []
    for _ in range(steps):
        step, promised, damping = _step(estimate, radius, damping)
        length = np.abs(step).max(initial=0)
        # Along a valley with no end the steps never shrink, but what they gain does.
        is_flat = len(gains) >= 3 and sum(gains[-3:]) < 3 * SETTLED
        is_settled = is_flat or (promised < SETTLED and (length < radius / 4 or radius > 1e-2))
        if is_settled or radius < 1e-9:
            estimate.converged = bool(is_settled or _step(estimate, 0.1)[1] < 1)
            break
        try:
            gram = problem.gram(trial := problem.evaluate(*_moved(estimate, step), tolerance))
            gain = np.sum(
                (sums_of_squares(estimate.gram) - sums_of_squares(gram)) / estimate.noise.likeliest**2
            )
        except SolverError:
            gain = -np.inf
        if gain > 0:
            estimate = Estimate(problem, trial, gram, NoiseLevels.of(problem, gram, estimate.noise))
            gains.append(gain)
        if gain < 0.25 * promised:
            radius = length / 3
        elif gain > 0.6 * promised:
            radius = min(max(radius, 3 * length), WIDEST_STEP)
    return estimate


def _step(estimate: Estimate, radius: float, last: float = 0.0) -> tuple[np.ndarray, float, float]:
    """The least damped step [N, D] within `radius`, the fall in χ² that it promises, and its damping.

    The search for that sets out from a little below the `last` one.
    """
    problem, z = estimate.problem, estimate.z
    places, (cells, genes) = problem.places, problem.free_slots
    bordered = weighted(estimate.gram, estimate.noise.likeliest)
    information, gradient = bordered[:, :-1, :-1], bordered[:, :-1, -1]
    by_parameter, by_start = np.hsplit(gradient, [places.shape[1]])
    at_bound = np.where(gathered(places, by_parameter) > 0, z <= problem.space.low, z >= problem.space.high)
    at_zero = (
        problem.never_negative[genes] & (estimate.evaluation.start[:, cells, genes] <= 0) & (by_start > 0)
    )
    moves = ~np.hstack([at_bound[places], at_zero])
    information, gradient = information * moves[:, None] * moves[..., None], gradient * moves

    damping = 0.0
    while True:
        step = -Covariance.of(information, places, damping).times(gradient)
        if (length := np.abs(step).max(initial=0)) <= radius or not np.isfinite(damping):
            promised = -2 * np.sum(gradient * step) - np.einsum("ni,nij,nj->", step, information, step)
            return step, float(promised), damping
        damping = max(damping * np.clip(1.3 * length / radius, 2, 30), last / 100, 1e-6)


def _moved(estimate: Estimate, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    problem, z, start = estimate.problem, estimate.z.copy(), estimate.evaluation.start.copy()
    (cells, genes), count = problem.free_slots, problem.places.shape[1]
    z[problem.places] = estimate.z[problem.places] + step[:, :count]
    start[:, cells, genes] += step[:, count:] * problem.gene_scale[genes]
    return problem.space.clip(z), _admissible(problem, start)


def _admissible(problem: Problem, start: np.ndarray) -> np.ndarray:
    return np.where(problem.never_negative, np.maximum(start, 0), start)
