"""One branch of steady states, by pseudo-arclength continuation, and where its stability changes."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bfgrn.solve.balance import Balance
from bfgrn.solve.equilibria import Equilibria, unstable_directions

LONGEST_STEP = 0.1
KINK_STEP = 1e-5
SHORTEST_STEP = 1e-7
MOST_POINTS = 3000  # on each side of a seed
MOST_KINKS = 50  # tiny steps in a row, as when a walk goes to and fro in a corner


@dataclass
class Branch:
    points: np.ndarray  # [n, S + 1]
    unstable: np.ndarray  # [n], how many directions do not decay
    changes: list[tuple[str, np.ndarray]]  # the kind and the place of each change in that number
    escapes: list[float]  # the values at which it grows without limit
    doubt: str  # why it was cut short; empty if it was not


class Equilibrium(NamedTuple):
    place: np.ndarray  # [S + 1], on the Axes
    slopes: np.ndarray  # [S, S + 1], as from Balance.linearise


class Axes:
    """Coordinates without units: logarithmic down to the smallest level that was `found`, and then linear."""

    def __init__(self, balance: Balance, found: Collection[Equilibria]) -> None:
        points, errors = np.hstack([np.array([each.points, each.errors]) for each in found])
        by_gene = (balance.states(part).reshape(-1, balance.shape[1]).T for part in (points, errors))
        axes = [*map(self._axis, *by_gene, balance.scale)] * balance.shape[0]
        axes.append(self._axis(np.append(points[:, -1], balance.span or ()), np.zeros(1), 1))
        self.origin, self.unit = np.array(axes).T
        self.farthest = np.abs(self.places(points)).max()

    @staticmethod
    def _axis(levels: np.ndarray, errors: np.ndarray, guess: float) -> tuple[float, float]:
        largest, spread = np.abs(levels).max(), np.ptp(levels)
        if 100 * errors.max() < spread < 1e-2 * largest:  # all that happens is beside an offset
            return levels.mean(), max(spread, 1e6 * errors.max(), 1e-8 * largest)
        sizes = np.maximum(np.abs(levels), 1e6 * errors)[levels != 0]
        return 0, max(sizes.min(), 1e-15 * largest) if largest else guess

    def places(self, points: np.ndarray) -> np.ndarray:
        return np.arcsinh((points - self.origin) / self.unit)

    def points(self, places: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * np.sinh(places)

    def stretch(self, places: np.ndarray) -> np.ndarray:
        """The slope of `points`."""
        return self.unit * np.cosh(places)


class Walker:
    """Follows branches of a `balance` over its `span`. All of its work is taken off `budget`."""

    axes: Axes  # set once there are states to size them by

    def __init__(self, balance: Balance, budget: float) -> None:
        assert balance.span
        self.balance, (self.low, self.high) = balance, balance.span
        self.budget = budget  # in about microseconds

    def follow(self, place: np.ndarray) -> Branch:
        """The branch through the steady state at `place`, in both directions."""
        self._changes: list[tuple[str, np.ndarray]] = []
        self._escapes: list[float] = []
        self._doubt = ""
        seed = Equilibrium(place, self._linearise(place)[1])
        tangent = np.linalg.svd(np.nan_to_num(self._scaled(seed)[0]))[2][-1]
        onward, is_loop = self._walk(seed, tangent)
        backward = [] if is_loop else self._walk(seed, -tangent)[0]
        walked = [(each, self._unstable(each)) for each in [*backward[:0:-1], *onward]]
        path = walked[:1]
        for a, b in pairwise(walked):
            path += [*self._locate(a, b, (a[0], b[0])), b]
        points = self.axes.points(np.array([each.place for each, _ in path]))
        return Branch(
            points, np.array([count for _, count in path]), self._changes, self._escapes, self._doubt
        )

    def _walk(self, seed: Equilibrium, tangent: np.ndarray) -> tuple[list[Equilibrium], bool]:
        """The points until the branch leaves the range, and whether it came back to where it began."""
        path, step, first_tangent, kinks = [seed], LONGEST_STEP / 10, tangent, 0
        most = np.clip(self.budget / (2 * self.balance.size**2), MOST_POINTS / 10, MOST_POINTS)
        while len(path) < most and step > SHORTEST_STEP and kinks < MOST_KINKS:
            here = path[-1].place
            across = abs(tangent[-1]) * self.axes.stretch(here)[-1] / (self.high - self.low)
            step = min(step, LONGEST_STEP / np.abs(tangent).max(), 0.01 / across)
            guess = here + step * tangent
            new = self.correct(guess, tangent)
            new_tangent = new and _solve(np.vstack([self._scaled(new)[0], tangent]), np.eye(len(here))[-1])
            if new is None or new_tangent is None:
                step /= 2
                continue
            new_tangent, miss = new_tangent / np.linalg.norm(new_tangent), np.linalg.norm(new.place - guess)
            # A sharp turn may be a jump to another branch. One that stays over tiny steps is a kink of min or max.
            if not (
                miss < 10 * step < 10 * KINK_STEP or (new_tangent @ tangent > 0.98 and miss < 0.1 * step)
            ):
                step /= 2
                continue
            before, after = (seed.place - here) @ tangent, (seed.place - new.place) @ tangent
            if (
                before > 0 >= after
                and np.linalg.norm(seed.place - here - before * tangent) < 0.1 * step
                and tangent @ first_tangent > 0.9
            ):
                return [*path, seed], True
            path.append(new)
            point = self.axes.points(new.place)
            if not self.low <= point[-1] <= self.high:
                return path, False
            if self.balance.is_amount and (point < -1e-6 * self.axes.unit)[:-1].any():
                return path, False
            # A state that grows on while the parameter all but stands still is on its way to infinity.
            if np.abs(new.place).max() > self.axes.farthest + 14 and across < 1e-7:
                self._escapes.append(point[-1])
                return path, False
            kinks = kinks + 1 if step < KINK_STEP else 0
            tangent, step = new_tangent, 1.5 * step
        value = self.axes.points(path[-1].place)[-1]
        cause = (
            "for its length"
            if len(path) >= most
            else "as one is at a step(), or where it turns back at a kink"
        )
        self._doubt = f"a branch was cut short at {value:.5g}, {cause}"
        return path, False

    def _locate(
        self, a: tuple[Equilibrium, int], b: tuple[Equilibrium, int], ends: tuple[Equilibrium, Equilibrium]
    ) -> list[tuple[Equilibrium, int]]:
        """Bisect wherever the number of unstable directions changes between two points; the points found so."""
        if a[1] == b[1]:
            return []
        chord, guess = b[0].place - a[0].place, (a[0].place + b[0].place) / 2
        length = np.linalg.norm(chord)
        middle = self.correct(guess, chord / length) if length > 1e-7 else None
        if middle is not None and np.linalg.norm(middle.place - guess) < length:
            half = middle, self._unstable(middle)
            return self._locate(a, half, ends) + self._locate(half, b, ends)
        middle = Equilibrium(guess, self._linearise(guess)[1])
        eigenvalues = self.balance.eigenvalues(middle.slopes[None])[0]
        crossing = eigenvalues[np.argsort(-eigenvalues.real)[min(a[1], b[1])]]
        # At a fold the parameter makes up for the lost direction; where branches meet, it cannot.
        slopes = np.nan_to_num([each.slopes * self.axes.stretch(guess) for each in (middle, *ends)])
        least = np.linalg.svd(slopes / (np.abs(slopes).max(axis=(0, 2))[:, None] + 1e-300), compute_uv=False)[
            :, -1
        ]
        is_hopf = abs(crossing.imag) > 100 * abs(crossing.real) + 1e-12 * np.abs(eigenvalues).max()
        kind = "hopf" if is_hopf else "branch" if least[0] < 0.05 * least.max() else "fold"
        self._changes.append((kind, guess))
        return [a, b]

    def _linearise(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.budget -= 100 + self.balance.size**2 / 20
        values, slopes = self.balance.linearise(self.axes.points(place)[None])
        return values[0], slopes[0]

    def _scaled(self, at: Equilibrium) -> tuple[np.ndarray, np.ndarray]:
        """The slopes by the place, each row over its largest, and those largest."""
        slopes = at.slopes * self.axes.stretch(at.place)
        speeds = np.abs(slopes).max(axis=1) + 1e-300
        return slopes / speeds[:, None], speeds

    def _unstable(self, at: Equilibrium) -> int:
        self.budget -= self.balance.size**2 / 4 + self.balance.size**3 / 1000
        return int(unstable_directions(self.balance.eigenvalues(at.slopes[None]))[0])

    def correct(self, guess: np.ndarray, normal: np.ndarray, tries: int = 8) -> Equilibrium | None:
        """The steady state on the plane through `guess` with this `normal`, if Newton's method finds it quickly."""
        place = guess
        for _ in range(tries):
            values, slopes = self._linearise(place)
            scaled, speeds = self._scaled(Equilibrium(place, slopes))
            step = _solve(np.vstack([scaled, normal]), np.append(values / speeds, normal @ (place - guess)))
            if step is None:
                return None
            place = place - step
            # Beside an offset, rounding stops the steps from getting small.
            noise = 1e-15 * np.abs(slopes) @ np.abs(self.axes.points(place))
            if np.abs(step).max() < 1e-8 or (np.abs(values) <= noise).all():
                return Equilibrium(place, slopes)
        return None


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray | None:
    try:
        solution = np.linalg.solve(matrix, vector)
    except np.linalg.LinAlgError:
        return None
    return solution if np.isfinite(solution).all() else None
