"""The data as a circuit meets it: for each experiment, where cells start and what they become."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from bfgrn.topology.expression import Expression
from bfgrn.topology.timing import TimeCourse, Timing

STAGES = 10  # of pseudotime


@dataclass
class Experiment:
    """T stages. In a track, each holds one row."""

    stages: list[np.ndarray]
    times: np.ndarray  # [T]
    earliest: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # the earlier half of a first bin

    @classmethod
    def by_time(cls, course: TimeCourse) -> "Experiment":
        times, starts = np.unique(course.times, return_index=True)
        return cls(np.split(course.rows, starts[1:]), times)

    @classmethod
    def in_bins(cls, course: TimeCourse, places: np.ndarray) -> "Experiment":
        """With stages that start at `places` of the course. Rows with the same time stay together."""
        starts = np.unique(np.searchsorted(course.times, course.times[np.r_[0, places]]))[1:]
        times = np.array([part.mean() for part in np.split(course.times, starts)])
        return cls(np.split(course.rows, starts), times)

    def levels(self, expression: Expression) -> np.ndarray:
        """[T − 1, I]: the scaled inputs that act up to each later stage."""
        return np.array(
            [expression.values[rows, len(expression.genes) :].mean(axis=0) for rows in self.stages[1:]]
        )

    def unperturbed(self, expression: Expression) -> "Experiment":
        """The longest stretch on which no unknown perturbation acts. It may be a single stage."""
        breaks = np.flatnonzero([expression.perturbation[rows].any() for rows in self.stages[:-1]]) + 1
        longest = max(np.split(np.arange(len(self.times)), breaks), key=len)
        return Experiment([self.stages[at] for at in longest], self.times[longest], self.earliest)


def gather_experiments(timing: Timing) -> list[Experiment]:
    """An ODE knows no branches, so they are pooled: the first cells of each, then the next, and so on."""
    if timing.kind != "pseudotime":
        return [Experiment.by_time(course) for course in timing.courses]
    branches: dict[int, list[TimeCourse]] = defaultdict(list)
    for course in timing.courses:
        branches[course.experiment].append(course)
    return [_pooled(courses) for courses in branches.values()]


def _pooled(courses: list[TimeCourse]) -> Experiment:
    rows = np.concatenate([course.rows for course in courses])
    times = np.concatenate([course.times for course in courses])
    place = STAGES * np.concatenate([course.progress() for course in courses])
    # Where nearly all cells share the last time, that starts a stage, or there would be only one.
    stage = place.astype(int) if place.max() >= 1 else times == times.max()
    numbers = np.unique(stage)
    means = np.array([times[stage == number].mean() for number in numbers])
    # Branches with clocks of very different lengths could make the pooled one run backwards.
    is_later = np.r_[True, means[1:] > np.maximum.accumulate(means)[:-1]]
    return Experiment(
        [rows[stage == number] for number in numbers[is_later]], means[is_later], rows[place < 0.5]
    )
