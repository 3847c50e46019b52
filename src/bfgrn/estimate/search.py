"""The search for the best fit by the solver alone, from many starts, and the end of any search."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from bfgrn.estimate.intervals import EQUALLY_GOOD
from bfgrn.estimate.misfit import missed_outputs
from bfgrn.estimate.noise_choice import choose_noise
from bfgrn.estimate.polish import MOST_STEPS, Estimate, polish, score
from bfgrn.estimate.problem import Problem
from bfgrn.messages import BfgrnError
from bfgrn.solve.ode import SolverError, thread_count

ROUGH_TOLERANCE, ROUGH_STEPS = 1e-5, 60
MOST_FINISHED = 4
ENOUGH_HITS = 3  # starts that must reach the best fit
SAME = 0.03  # in z
THREADED_SIZE = 150  # states times parameters
Start = tuple[np.ndarray, np.ndarray]  # z [Q], and initial states [N, C, G]


class Shooting:
    """Each stage fits from `count` more starts, further out than the last, until several agree on a sound fit."""

    def __init__(self, problem: Problem, count: int, seed: int) -> None:
        self.problem, self.count, self.random = problem, count, np.random.default_rng(seed)
        self.found: list[tuple[float, Start]] = []  # by deviance
        self.tried = 0
        self.misses_data = True
        self.failure = ""

    def stage(self, steps: int = 0) -> Iterator[dict[str, float]]:
        problem, space = self.problem, self.problem.space
        starts = space.starts(self.count + bool(self.tried), self.random)[bool(self.tried) :]
        starts = space.clip(space.centre + (starts - space.centre) * (1 + 0.25 * self.tried / self.count))
        descend = partial(self._descend, problem.first_guess(problem.conditions.since[:, :1])[:, 0])
        # Only the solver runs without the interpreter lock, so threads would slow a small problem.
        is_large = problem.known[0].size * problem.places.shape[1] > THREADED_SIZE
        with ThreadPoolExecutor(thread_count()) as pool:
            for estimate in filter(None, (pool.map if is_large else map)(descend, starts)):
                self.found.append((estimate.deviance, (estimate.z, estimate.evaluation.start)))
                self.found.sort(key=lambda one: one[0])
                if self.found[0][1][0] is estimate.z:
                    self.misses_data = self.count > 1 and bool(missed_outputs(estimate))
        self.tried += self.count
        if self.found:
            yield {"loss": self.found[0][0]}

    @property
    def hits(self) -> int:
        """How many starts reached the best fit."""
        return sum(
            deviance < self.found[0][0] + EQUALLY_GOOD or np.abs(z - self.best_z).max() < SAME
            for deviance, (z, _) in self.found
        )

    @property
    def is_over(self) -> bool:
        return self.hits >= min(ENOUGH_HITS, self.count) and not self.misses_data

    @property
    def best_z(self) -> np.ndarray:
        return self.found[0][1][0] if self.found else self.problem.space.centre

    def best_starts(self) -> list[Start]:
        """The best few that ended in different places."""
        kept: list[Start] = []
        for deviance, (z, start) in self.found:
            is_new = all(np.abs(z - other).max() > SAME for other, _ in kept)
            if is_new and deviance < self.found[0][0] + 10 * EQUALLY_GOOD and len(kept) < MOST_FINISHED:
                kept.append((z, start))
        return kept

    def _descend(self, guess: np.ndarray, z: np.ndarray) -> Estimate | None:
        try:
            return polish(score(self.problem, z, guess, ROUGH_TOLERANCE), ROUGH_STEPS, ROUGH_TOLERANCE)
        except SolverError as error:
            self.failure = str(error)
            return None


def finish(
    problem: Problem, starts: list[Start], polishes: bool, failure: str = ""
) -> tuple[list[Estimate], list[Estimate]]:
    """The estimates from `starts` under the chosen noise, the best first; and the best under other kinds of noise."""
    estimates, steps = [], MOST_STEPS if polishes else 0
    for start in starts:
        try:
            estimates.append(polish(score(problem, *start), steps))
        except SolverError as error:
            failure = str(error)
    if not estimates:
        raise BfgrnError(
            f"The system could not be solved with any estimate that was found. {failure} Bounds may help."
        )
    first, *rest = sorted(estimates, key=lambda estimate: estimate.deviance) if polishes else estimates
    best, other_noises = choose_noise(first, steps)
    if best is first:
        return [first, *rest], other_noises
    estimates = [best]
    for other in rest if polishes else ():
        with suppress(SolverError):
            estimates.append(polish(Estimate.at(best.problem, other.evaluation)))
    return sorted(estimates, key=lambda estimate: estimate.deviance), other_noises
