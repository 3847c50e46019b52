"""Every kind of data as paths: rows that follow one another, measured as such or paired by optimal transport."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bfgrn.metrics.transport import couple
from bfgrn.topology.experiments import Experiment
from bfgrn.topology.expression import Expression
from bfgrn.topology.timing import TimeCourse, Timing

SHARE = 0.8  # of the cells, in each resample
FEWEST_TRANSITIONS = 600
MOST_TRANSITIONS = 3000
MOST_PATHS = 300  # of one course; exact transport costs the cube of this, and `couple` must assign them
PILOT_BINS = 40
BINS_PER_SWITCH = 7.0
CELL_CHANGE = 2.5  # a cell's squared change, over that of its population's mean


@dataclass
class Paths:
    """S paths of up to T steps. A shorter one repeats its last row."""

    rows: np.ndarray  # [S, T]
    times: np.ndarray  # [S, T]

    @classmethod
    def joined(cls, parts: list[tuple[np.ndarray, np.ndarray]]) -> "Paths":
        """From blocks of rows [s, t], each with its times [t]."""
        steps = np.arange(max(len(times) for _, times in parts))
        rows = [rows.take(steps, 1, mode="clip") for rows, _ in parts]
        times = [np.tile(times.take(steps, mode="clip"), (len(rows), 1)) for rows, times in parts]
        return cls(np.vstack(rows), np.vstack(times))

    def starts(self, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """The path and the step of each transition that spans `stride` steps."""
        path, step = np.nonzero(np.diff(self.times[:, stride - 1 :], axis=1) > 0)
        return path, step

    def waiting(self, expression: Expression) -> np.ndarray:
        """The first rows of paths whose inputs then change.

        They are taken to be at rest, or the effect of a stimulus could not be told from the cells' own drift.
        """
        first, second = (expression.values[self.rows[:, at], len(expression.genes) :] for at in (0, 1))
        return self.rows[(first != second).any(axis=1), 0]

    def persistence(self, coordinates: np.ndarray) -> float:
        """The correlation from one step to the next. As a ratio over two strides, noise cancels from it."""
        variance, correlation = coordinates[np.unique(self.rows)].var(axis=0).sum(), []
        for stride in (1, 2):
            path, step = self.starts(stride)
            change = coordinates[self.rows[path, step + stride]] - coordinates[self.rows[path, step]]
            if len(change):
                correlation.append(1 - np.square(change).sum(axis=1).mean() / (2 * variance))
        is_ratio = len(correlation) == 2 and correlation[0] > 0.2
        return float(np.clip(correlation[1] / correlation[0] if is_ratio else correlation[0], 0.01, 0.995))


class PathMaker:
    """Draws the paths of one resample."""

    def __init__(self, timing: Timing, expression: Expression) -> None:
        self.coordinates = expression.coordinates
        self.courses = timing.courses
        self.tracks = None
        self.populations: list[Experiment] = []  # one for each course
        if timing.kind == "tracks":
            self.tracks = Paths.joined([(course.rows[None], course.times) for course in timing.courses])
        elif timing.kind == "snapshots":
            self.populations = [Experiment.by_time(course) for course in timing.courses]
        else:
            self.populations = [adaptive_bins(course, expression) for course in timing.courses]

    def persistence(self) -> float:
        """The correlation of a cell's state from one step to the next, without its noise."""
        if self.tracks:
            return self.tracks.persistence(self.coordinates)
        # Pairing matches noise too, so only the populations' means say how far cells really move.
        means = ([self.coordinates[rows].mean(axis=0) for rows in one.stages] for one in self.populations)
        change = np.square(np.vstack([np.diff(course, axis=0) for course in means])).sum(axis=1).mean()
        rows = np.concatenate([course.rows for course in self.courses])
        variance = self.coordinates[rows].var(axis=0).sum()
        return float(np.clip(1 - CELL_CHANGE * change / (2 * variance), 0.01, 0.995))

    def draw(self, random: np.random.Generator) -> Paths:
        if self.tracks:
            return self.tracks
        cells = sum(len(course.rows) for course in self.courses)
        share = min(1, np.clip(SHARE * cells, FEWEST_TRANSITIONS, MOST_TRANSITIONS) / cells)
        parts = []
        for course, population in zip(self.courses, self.populations, strict=True):
            count = int(np.clip(round(share * len(course.rows) / len(population.stages)), 2, MOST_PATHS))
            drawn = [np.resize(random.permutation(rows), count) for rows in population.stages]
            for before, after in pairwise(drawn):
                # Between equally many cells, the plan is a permutation, in the order of `before`.
                after[:] = after[couple(self.coordinates[before], self.coordinates[after]).target]
            parts.append((np.array(drawn).T, population.times))
        return Paths.joined(parts)


def adaptive_bins(course: TimeCourse, expression: Expression) -> Experiment:
    """More bins the more genes switch one after another, and narrower ones where they switch fast."""
    cells = len(course.rows)
    pilot = np.array_split(course.rows, np.clip(cells // 30, 4, PILOT_BINS))
    genes = expression.values[:, : len(expression.genes)]
    change = np.diff([genes[rows].mean(axis=0) for rows in pilot], axis=0)
    # The change of a typical moving gene, which does not grow with the number of genes.
    speed = np.sqrt((change**4).sum(axis=1) / ((change**2).sum(axis=1) + 1e-12)) + 1e-6
    speed = np.convolve(np.pad(speed, 1, "edge"), [0.5, 0.5], "valid")
    count = int(np.clip(3 * BINS_PER_SWITCH * (speed.sum() / 3) ** 0.7, 5, max(cells // 10, 3)))
    progress = np.r_[0, np.cumsum(speed + speed.mean())]
    evenly = np.linspace(0, progress[-1], count + 1)[1:-1]
    places = np.interp(evenly, progress, np.linspace(0, cells, len(progress)))
    # The last time always starts a bin if no other does, as when nearly all cells share the first.
    binned = Experiment.in_bins(course, places.astype(int))
    return binned if len(binned.stages) > 1 else Experiment.in_bins(course, np.array([cells - 1]))
