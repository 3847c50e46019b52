"""Branches of steady states along one parameter, by pseudo-arclength continuation, and their special points."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bfgrn.messages import progress
from bfgrn.solve.balance import Balance
from bfgrn.solve.enclosure import Enclosure
from bfgrn.solve.equilibria import (
    MOST_ROUNDS,
    Equilibria,
    clusters,
    find_equilibria,
    proof_budget,
    unstable_directions,
)

LONGEST_STEP = 0.1
KINK_STEP = 1e-5
SHORTEST_STEP = 1e-7
MOST_POINTS = 3000  # on each side of a seed
MOST_KINKS = 50  # tiny steps in a row, as when a walk goes to and fro in a corner
FIRST_SEEDS = 7
WINDOW = (
    1e-3  # the proof leaves out this much on each side of a special point, relative to it or to the range
)
FEW_CELLS = 4  # in a larger tissue, the mirror images of a branch are not followed


@dataclass
class SpecialPoint:
    kind: str  # fold, branch (a pitchfork or a crossing of branches) or hopf
    point: np.ndarray  # [S + 1]: a state, then the parameter's value


@dataclass
class Branch:
    points: np.ndarray  # [n, S + 1]
    unstable: np.ndarray  # [n], how many directions do not decay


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


class Continuation:
    """The branches of a `balance` over its `span`. The effort grows with `starts`."""

    def __init__(self, balance: Balance, starts: int, seed: int) -> None:
        assert balance.span
        self.balance, (self.low, self.high) = balance, balance.span
        self.skips_mirrors = balance.has_like_cells and balance.shape[0] > FEW_CELLS
        self.is_complete = False  # whether it is proved that no branch and no fold is missing
        self._enclosure, self._starts, self._seed = Enclosure(balance), starts, seed
        self._searches: dict[float, Equilibria] = {}
        self._budget = 25e3 * starts  # in about microseconds
        self._forget()
        with np.errstate(all="ignore"):
            self._explore()

    @property
    def doubt(self) -> str:
        """Why the diagram is not to be trusted; empty if it is complete, or the evidence says so."""
        return self._doubt or next((found.doubt for found in self._searches.values() if found.doubt), "")

    def _forget(self) -> None:
        self.branches: list[Branch] = []
        self.special: list[SpecialPoint] = []
        self._cuts: list[float] = []  # the values at which a state is singular
        self._escapes: list[float] = []  # and those at which one grows without limit
        self._doubt, self._traced = "", 0  # the latter counts the searches whose states were followed

    def _explore(self) -> None:
        shares = np.linspace(0.003, 0.991, FIRST_SEEDS)  # a round value is often a special one
        values = self.low + (self.high - self.low) * shares
        if self.low * self.high > 0 and abs(np.log10(self.high / self.low)) > 2:
            values = np.r_[values, self.low * (self.high / self.low) ** shares]
        self._search(values)
        for attempt in range(5):
            if self._is_outdated():
                self._trace()
            elif attempt:
                return
            if self._doubt or not all(found.is_complete for found in self._searches.values()):
                continue
            if not len(unproved := self._unproved()):
                self.is_complete = True
                return
            # Where the proof closed in on a value, there is something that the branches have missed.
            is_sharp = np.ptp(unproved, axis=1) < 1e-3 * self._widths(unproved[:, 0])
            for value in unproved[is_sharp, 0]:
                if not np.isclose(value, self._escapes, rtol=WINDOW, atol=0).any():
                    self._doubt = f"there may be a special point near {value:.5g}"
            between = self._gaps(np.vstack([unproved, self._windows()])).mean(axis=0)
            self._search(np.r_[unproved[~is_sharp].mean(axis=1), between][: 2 * FIRST_SEEDS])
        self._doubt = self._doubt or "new branches kept turning up"

    def _is_outdated(self) -> bool:
        """Whether the searches know more than the branches: other states, or far smaller ones."""
        if self._budget < 0 and self._doubt:
            return False
        found = self._searches.values()
        if self._doubt and self.branches and (Axes(self.balance, found).unit < 0.1 * self._axes.unit).any():
            return True
        return len(self._unknown(found)) > 0 and not (self._doubt and self._traced == len(found))

    def _unproved(self) -> np.ndarray:
        """The ranges [n, 2] in which a state may be singular. Elsewhere, each state is on a branch that was followed.

        That is because all states are known at one value between each two singular ones.
        """
        boxes = self._enclosure.everything(*self._gaps(self._windows()))
        boxes = self._enclosure.sift(boxes, proof_budget(self.balance, self._starts), folds=True).boxes
        low, high = boxes[..., -1]
        runs = clusters(low, high)
        return np.array([(low[runs == at].min(), high[runs == at].max()) for at in np.unique(runs)[:8]])

    def _search(self, values: np.ndarray) -> list[Equilibria]:
        # In a large tissue, one round finds more states than can be followed.
        rounds = int(np.clip(300 / self.balance.shape[0] ** 2, 1, MOST_ROUNDS))
        found = find_equilibria(
            self._enclosure, self._starts, self._seed + len(self._searches), np.unique(values), rounds
        )
        self._searches |= dict(zip(np.unique(values), found, strict=True))
        return found

    def _trace(self) -> None:
        """Follow every state found so far, then those at a value between each two special points."""
        self._forget()
        found = list(self._searches.values())
        self._axes = Axes(self.balance, found)
        while found:
            seeds = self._unknown(found)
            for _ in progress(range(len(seeds)), "Following branches"):
                if not len(seeds):
                    break
                if self._budget < 0:
                    self._doubt = (
                        "there are more branches than could be followed. Those with stable states came first"
                    )
                    return
                self._follow(self._axes.places(seeds[0]))
                seeds = self._off(self.branches[-1], seeds[1:])
            gaps = self._gaps(self._windows()).T
            values = [(a + b) / 2 for a, b in gaps if not any(a <= value <= b for value in self._searches)]
            found = self._search(np.array(values)) if values else []
        self._traced = len(self._searches)

    def _widths(self, values: np.ndarray) -> np.ndarray:
        at_zero = WINDOW * min(abs(value) for value in self._searches if value)
        return WINDOW * np.minimum(self.high - self.low, np.where(values, np.abs(values), at_zero))

    def _windows(self) -> np.ndarray:
        """[n, 2], around the cuts."""
        cuts = np.array(self._cuts)
        # Where a rate of decay goes to 0, no state is too large.
        at_zero = np.tile([-1e-18, 1e-18], (bool(self._escapes) * 1, 1)) * (self.high - self.low)
        return np.vstack([np.c_[cuts - self._widths(cuts), cuts + self._widths(cuts)], at_zero])

    def _gaps(self, windows: np.ndarray) -> np.ndarray:
        """The lower and upper ends, [2, n], of the parts of the range that are outside `windows` [m, 2]."""
        ends = np.array([np.r_[self.low, np.sort(windows[:, 1])], np.r_[np.sort(windows[:, 0]), self.high]])
        ends = ends.clip(self.low, self.high)
        return ends[:, ends[0] < ends[1]]

    def _unknown(self, found: Collection[Equilibria]) -> np.ndarray:
        """The states that are on no branch yet: first those with all cells alike, then the most stable."""
        seeds = np.vstack([each.points for each in found])
        states = self.balance.states(seeds)
        is_patterned = ~np.isclose(states, states[:, :1], atol=0).all(axis=(1, 2))
        unstable = np.concatenate([unstable_directions(each.eigenvalues) for each in found])
        seeds = seeds[np.lexsort([unstable, is_patterned])]
        for branch in self.branches:
            seeds = self._off(branch, seeds)
        return seeds

    def _off(self, branch: Branch, seeds: np.ndarray) -> np.ndarray:
        """The `seeds` that `branch` does not pass through."""
        places, own = self._axes.places(branch.points), self._axes.places(seeds)
        marks, is_off = self._marks(own), np.ones(len(seeds), dtype=bool)
        for value in np.unique(own[:, -1]):
            for at in np.flatnonzero((places[:-1, -1] - value) * (places[1:, -1] - value) <= 0):
                a, b = places[at : at + 2]
                crossing = a + (b - a) * (value - a[-1]) / (b[-1] - a[-1] or 1)
                if exact := self._correct(crossing, np.eye(len(a))[-1], tries=20):
                    is_off &= np.abs(marks - self._marks(exact.place[None])).max(axis=1) > 1e-5
        return seeds[is_off]

    def _marks(self, places: np.ndarray) -> np.ndarray:
        """What tells `places` apart. It is the same for a pattern of cells and its rotations and mirror images."""
        if not self.skips_mirrors:
            return places
        own = self.balance.states(places)
        near = self.balance.averaging @ own
        marks = np.sort([own, own + np.e * near + np.pi * self.balance.averaging @ near], axis=2)
        return np.c_[marks.swapaxes(0, 1).reshape(len(places), 2 * self.balance.size), places[:, -1]]

    def _follow(self, place: np.ndarray) -> None:
        seed = Equilibrium(place, self._linearise(place)[1])
        tangent = np.linalg.svd(np.nan_to_num(self._scaled(seed)[0]))[2][-1]
        onward, is_loop = self._walk(seed, tangent)
        backward = [] if is_loop else self._walk(seed, -tangent)[0]
        walked = [(each, self._unstable(each)) for each in [*backward[:0:-1], *onward]]
        path = walked[:1]
        for a, b in pairwise(walked):
            path += [*self._locate(a, b, (a[0], b[0])), b]
        points = self._axes.points(np.array([each.place for each, _ in path]))
        self.branches.append(Branch(points, np.array([count for _, count in path])))

    def _walk(self, seed: Equilibrium, tangent: np.ndarray) -> tuple[list[Equilibrium], bool]:
        """The points until the branch leaves the range, and whether it came back to where it began."""
        path, step, first_tangent, kinks = [seed], LONGEST_STEP / 10, tangent, 0
        most = np.clip(self._budget / (2 * self.balance.size**2), MOST_POINTS / 10, MOST_POINTS)
        while len(path) < most and step > SHORTEST_STEP and kinks < MOST_KINKS:
            here = path[-1].place
            across = abs(tangent[-1]) * self._axes.stretch(here)[-1] / (self.high - self.low)
            step = min(step, LONGEST_STEP / np.abs(tangent).max(), 0.01 / across)
            guess = here + step * tangent
            new = self._correct(guess, tangent)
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
            point = self._axes.points(new.place)
            if not self.low <= point[-1] <= self.high:
                return path, False
            if self.balance.is_amount and (point < -1e-6 * self._axes.unit)[:-1].any():
                return path, False
            # A state that grows on while the parameter all but stands still is on its way to infinity.
            if np.abs(new.place).max() > self._axes.farthest + 14 and across < 1e-7:
                self._escapes.append(point[-1])
                return path, False
            kinks = kinks + 1 if step < KINK_STEP else 0
            tangent, step = new_tangent, 1.5 * step
        value = self._axes.points(path[-1].place)[-1]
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
        middle = self._correct(guess, chord / length) if length > 1e-7 else None
        if middle is not None and np.linalg.norm(middle.place - guess) < length:
            half = middle, self._unstable(middle)
            return self._locate(a, half, ends) + self._locate(half, b, ends)
        middle, point = Equilibrium(guess, self._linearise(guess)[1]), self._axes.points(guess)
        eigenvalues = self.balance.eigenvalues(middle.slopes[None])[0]
        crossing = eigenvalues[np.argsort(-eigenvalues.real)[min(a[1], b[1])]]
        # At a fold the parameter makes up for the lost direction; where branches meet, it cannot.
        slopes = np.nan_to_num([each.slopes * self._axes.stretch(guess) for each in (middle, *ends)])
        least = np.linalg.svd(slopes / (np.abs(slopes).max(axis=(0, 2))[:, None] + 1e-300), compute_uv=False)[
            :, -1
        ]
        is_hopf = abs(crossing.imag) > 100 * abs(crossing.real) + 1e-12 * np.abs(eigenvalues).max()
        kind = "hopf" if is_hopf else "branch" if least[0] < 0.05 * least.max() else "fold"
        # Folds are placed far more exactly than the others.
        if abs(point[-1]) < self._axes.unit[-1] * (1e-13 if kind == "fold" else 1e-6):
            point[-1] = 0
        same = self._widths(point[-1]) * (1e-4 if kind == "fold" else 0.1)
        others = np.array([p.point for p in self.special if p.kind == kind]).reshape(-1, len(point))
        is_near = np.abs(self._axes.places(others) - guess).max(axis=1) < KINK_STEP
        if not (is_near | (np.abs(others[:, -1] - point[-1]) < same)).any():
            self._cuts += [point[-1]] * (not is_hopf)
            self.special += [SpecialPoint(kind, point)] * bool(self.low <= point[-1] <= self.high)
        return [a, b]

    def _linearise(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._budget -= 100 + self.balance.size**2 / 20
        values, slopes = self.balance.linearise(self._axes.points(place)[None])
        return values[0], slopes[0]

    def _scaled(self, at: Equilibrium) -> tuple[np.ndarray, np.ndarray]:
        """The slopes by the place, each row over its largest, and those largest."""
        slopes = at.slopes * self._axes.stretch(at.place)
        speeds = np.abs(slopes).max(axis=1) + 1e-300
        return slopes / speeds[:, None], speeds

    def _unstable(self, at: Equilibrium) -> int:
        self._budget -= self.balance.size**2 / 4 + self.balance.size**3 / 1000
        return int(unstable_directions(self.balance.eigenvalues(at.slopes[None]))[0])

    def _correct(self, guess: np.ndarray, normal: np.ndarray, tries: int = 8) -> Equilibrium | None:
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
            noise = 1e-15 * np.abs(slopes) @ np.abs(self._axes.points(place))
            if np.abs(step).max() < 1e-8 or (np.abs(values) <= noise).all():
                return Equilibrium(place, slopes)
        return None


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray | None:
    try:
        solution = np.linalg.solve(matrix, vector)
    except np.linalg.LinAlgError:
        return None
    return solution if np.isfinite(solution).all() else None
