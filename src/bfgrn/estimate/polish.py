"""Maximum likelihood against the solver's solution, by Gauss-Newton steps in a trust region."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bfgrn.estimate.information import Covariance, Solution, free_slots, linearise
from bfgrn.estimate.noise import Noise, estimate_noise
from bfgrn.estimate.problem import Course
from bfgrn.solve.solver import SolverError

MOST_STEPS = 150
WIDEST_STEP = 2.0  # in z, and in units of a gene's scale
SETTLED = 3e-3  # a gain in χ² this small is a move of a twentieth of a standard error


@dataclass
class Estimate:
    solution: Solution
    noise: Noise
    converged: bool

    @property
    def deviance(self) -> float:
        return self.noise.deviance(self.solution.squares)

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance.of(self.solution.weighted(self.noise.level)[:, :-1, :-1], len(self.solution.z))


def polish(
    course: Course, z: np.ndarray, start: np.ndarray, given_noise: np.ndarray, steps: int = MOST_STEPS
) -> Estimate:
    """Improve the parameters `z` [P] and the free values of `start` [N, C, G]. With no steps, only score them."""
    solution = linearise(course, z, _admissible(course, start))
    noise = estimate_noise(course, solution, given_noise)
    radius = WIDEST_STEP / 2
    gains: list[float] = []
    for _ in range(steps):
        step, promised = _step(course, solution, noise, radius)
        length = np.abs(step).max(initial=0)
        # Along a valley with no end the steps never shrink, but what they gain does.
        is_flat = len(gains) >= 3 and sum(gains[-3:]) < 3 * SETTLED
        if is_flat or (promised < SETTLED and (length < radius / 4 or radius > 1e-2)):
            return Estimate(solution, noise, converged=True)
        if radius < 1e-9:
            return Estimate(solution, noise, converged=_step(course, solution, noise, 0.1)[1] < 1)
        try:
            trial = linearise(course, *_moved(course, solution, step))
            gain = noise.deviance(solution.squares) - noise.deviance(trial.squares)
        except SolverError:
            gain = -np.inf
        if gain > 0:
            solution, noise = trial, estimate_noise(course, trial, given_noise)
            gains.append(gain)
        if gain < 0.25 * promised:
            radius = length / 3
        elif gain > 0.6 * promised:
            radius = min(max(radius, 3 * length), WIDEST_STEP)
    return Estimate(solution, noise, converged=False)


def _step(course: Course, solution: Solution, noise: Noise, radius: float) -> tuple[np.ndarray, float]:
    """The least damped step [N, D] within `radius`, and the fall in χ² that it promises."""
    count = len(solution.z)
    bordered = solution.weighted(noise.likeliest)
    information, gradient = bordered[:, :-1, :-1], bordered[:, :-1, -1]
    cells, genes = free_slots(course)
    shared = gradient[:, :count].sum(axis=0)
    at_bound = np.where(shared > 0, solution.z <= course.space.low, solution.z >= course.space.high)
    at_zero = (
        course.never_negative[genes] & (solution.start[:, cells, genes] <= 0) & (gradient[:, count:] > 0)
    )
    moves = ~np.hstack([np.tile(at_bound, (len(gradient), 1)), at_zero])
    information, gradient = information * moves[:, None] * moves[..., None], gradient * moves

    damping = 0.0
    while True:
        step = -Covariance.of(information, count, damping).times(gradient)
        if (length := np.abs(step).max(initial=0)) <= radius or not np.isfinite(damping):
            return step, float(
                -2 * np.sum(gradient * step) - np.einsum("ni,nij,nj->", step, information, step)
            )
        damping = max(damping * np.clip(1.3 * length / radius, 2, 30), 1e-6)


def _moved(course: Course, solution: Solution, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = len(solution.z)
    cells, genes = free_slots(course)
    start = solution.start.copy()
    start[:, cells, genes] += step[:, count:] * course.gene_scale[genes]
    return course.space.clip(solution.z + step[0, :count]), _admissible(course, start)


def _admissible(course: Course, start: np.ndarray) -> np.ndarray:
    return np.where(course.never_negative, np.maximum(start, 0), start)
