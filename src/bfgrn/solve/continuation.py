"""Branches of steady states along one parameter, by pseudo-arclength continuation, and their special points."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bfgrn.messages import progress
from bfgrn.solve.equilibria import Field, fails_to_decay, find_equilibria

LONGEST_STEP = 0.04
KINK_STEP = 1e-5
SHORTEST_STEP = 1e-6
MOST_POINTS = 3000  # on each side of a seed
MOST_BRANCHES = 200
FIRST_SEEDS = 7


@dataclass
class SpecialPoint:
    kind: str  # fold, branch (a pitchfork or a crossing of branches) or hopf
    value: float
    state: np.ndarray  # [S], scaled


@dataclass
class Branch:
    points: np.ndarray  # [n, S + 1]: a scaled state, then the share of the way through the range
    unstable: np.ndarray  # [n], how many directions do not decay


class Point(NamedTuple):
    place: np.ndarray  # [S + 1], as in a Branch
    slopes: np.ndarray  # [S, S + 1], of the rates by the state and the share


class Continuation:
    """`field` has one parameter, which runs from `low` to `high`."""

    def __init__(self, field: Field, low: float, high: float) -> None:
        self.field, self.low, self.high = field, low, high
        self.branches: list[Branch] = []
        self.special: list[SpecialPoint] = []
        self.is_complete = True

    def value(self, share: np.ndarray | float) -> np.ndarray:
        return np.asarray(self.low + (self.high - self.low) * share)

    def explore(self, starts: int, seed: int) -> None:
        """Follow every state found at evenly spread values, then at one between each two special points."""
        tried: list[float] = []
        shares = list(np.linspace(0.003, 0.997, FIRST_SEEDS))
        while shares and len(self.branches) < MOST_BRANCHES:
            for share in progress(shares, "Following branches"):
                found = find_equilibria(self.field, self.value(share)[None], starts, seed + len(tried))
                self.is_complete &= found.is_complete
                tried.append(share)
                for state in found.states:
                    if len(self.branches) < MOST_BRANCHES and not self._is_known(
                        point := np.r_[state, share]
                    ):
                        self._follow(point)
            cuts = sorted(
                [0, 1, *((point.value - self.low) / (self.high - self.low) for point in self.special)]
            )
            shares = [
                (a + b) / 2 for a, b in pairwise(cuts) if b - a > 1e-3 and not any(a < t < b for t in tried)
            ]
        self.is_complete &= len(self.branches) < MOST_BRANCHES

    def _is_known(self, point: np.ndarray) -> bool:
        for branch in self.branches:
            offsets = branch.points - point
            for index in np.flatnonzero(offsets[:-1, -1] * offsets[1:, -1] <= 0):
                a, b = branch.points[index : index + 2]
                crossing = a + (b - a) * (point[-1] - a[-1]) / (b[-1] - a[-1] or 1)
                if np.abs(crossing - point).max() < np.abs(b - a).max():
                    exact = self._correct(crossing, np.eye(len(point))[-1])
                    if exact is not None and np.abs(exact.place - point).max() < 1e-5:
                        return True
        return False

    def _follow(self, place: np.ndarray) -> None:
        seed = Point(place, self._extended(place)[1])
        tangent = np.linalg.svd(seed.slopes)[2][-1]
        onward, is_loop = self._walk(seed, tangent)
        backward = [] if is_loop else self._walk(seed, -tangent)[0]
        points, slopes = zip(*backward[:0:-1], *onward, strict=True)
        unstable = np.array([_unstable(own) for own in slopes])
        self.branches.append(Branch(np.array(points), unstable))
        for index in np.flatnonzero(np.diff(unstable)):
            self._locate(points[index], points[index + 1], unstable[index], unstable[index + 1])

    def _walk(self, seed: Point, tangent: np.ndarray) -> tuple[list[Point], bool]:
        """The points until the branch leaves the range, and whether it came back to where it began."""
        points, step, first_tangent = [seed], LONGEST_STEP / 4, tangent
        while len(points) < MOST_POINTS and step > SHORTEST_STEP:
            here = points[-1].place
            guess = here + step * tangent
            new = self._correct(guess, tangent)
            new_tangent = None if new is None else _tangent(new.slopes, tangent)
            # A sharp turn may be a jump to another branch. One that stays over tiny steps is a kink of min or max.
            if (
                new is None
                or new_tangent is None
                or not (
                    np.linalg.norm(new.place - guess) < 10 * step < 10 * KINK_STEP
                    or (new_tangent @ tangent > 0.98 and np.linalg.norm(new.place - guess) < 0.1 * step)
                )
            ):
                step /= 2
                continue
            before, after = (seed.place - here) @ tangent, (seed.place - new.place) @ tangent
            if (
                before > 0 >= after
                and np.linalg.norm(seed.place - here - before * tangent) < 0.1 * step
                and tangent @ first_tangent > 0.9
            ):
                return [*points, seed], True
            points.append(new)
            state, share = new.place[:-1], new.place[-1]
            size = np.abs(state).max()
            if not 0 <= share <= 1 or size > 1e4 or (self.field.is_amount and state.min() < -1e-6):
                return points, False
            tangent = new_tangent
            step = min(1.5 * step, LONGEST_STEP * max(1, size / 2), 0.01 / max(abs(tangent[-1]), 1e-9))
        self.is_complete = False
        return points, False

    def _locate(self, a: np.ndarray, b: np.ndarray, at_a: int, at_b: int) -> None:
        """Bisect wherever the number of unstable directions changes between two points of a branch."""
        chord = b - a
        middle = (
            self._correct((a + b) / 2, chord / np.linalg.norm(chord))
            if np.linalg.norm(chord) > 1e-6
            else None
        )
        if middle is not None and np.linalg.norm(middle.place - (a + b) / 2) < np.linalg.norm(chord):
            at_middle = _unstable(middle.slopes)
            for half in ((a, middle.place, at_a, at_middle), (middle.place, b, at_middle, at_b)):
                if half[2] != half[3]:
                    self._locate(*half)
            return
        point = (a + b) / 2
        extended = self._extended(point)[1]
        eigenvalues = np.linalg.eigvals(extended[:, :-1])
        crossing = eigenvalues[np.abs(eigenvalues.real).argmin()]
        singular = np.linalg.svd(
            extended / np.abs(extended).max(axis=1, keepdims=True).clip(min=1e-3 * np.abs(extended).max()),
            compute_uv=False,
        )
        # At a fold the parameter makes up for the lost direction; where branches meet, it cannot.
        is_hopf = abs(crossing.imag) > 100 * abs(crossing.real) + 1e-6 * np.abs(eigenvalues).max()
        kind = "hopf" if is_hopf else "branch" if singular[-1] < 1e-3 else "fold"
        value = float(self.value(point[-1]))
        is_repeat = any(
            p.kind == kind and abs(p.value - value) < 1e-4 * (self.high - self.low) for p in self.special
        )
        if 0 <= point[-1] <= 1 and not is_repeat:
            self.special.append(SpecialPoint(kind, value, point[:-1]))

    def _extended(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rates, and their derivatives [S, S + 1] by the state and the share."""
        rates, jacobian, by_parameter = self.field.linearise(point[:-1], self.value(point[-1:]))
        return rates, np.hstack([jacobian, by_parameter * (self.high - self.low)])

    def _correct(self, guess: np.ndarray, normal: np.ndarray) -> Point | None:
        """The steady state on the plane through `guess` with this `normal`, if Newton's method finds it quickly."""
        point = guess
        for _ in range(8):
            rates, extended = self._extended(point)
            step = _solve(np.vstack([extended, normal]), np.append(rates, normal @ (point - guess)))
            if step is None:
                return None
            point = point - step
            if np.abs(step).max() < 1e-8:
                return Point(point, extended)
        return None


def _tangent(slopes: np.ndarray, previous: np.ndarray) -> np.ndarray | None:
    tangent = _solve(np.vstack([slopes, previous]), np.append(np.zeros(len(slopes)), 1))
    return None if tangent is None else tangent / np.linalg.norm(tangent)


def _unstable(slopes: np.ndarray) -> int:
    return int(fails_to_decay(np.linalg.eigvals(slopes[:, :-1])).sum())


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray | None:
    try:
        solution = np.linalg.solve(matrix, vector)
    except np.linalg.LinAlgError:
        return None
    return solution if np.isfinite(solution).all() else None
