"""All branches of steady states along one parameter: which to follow, and the proof that none is missing."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from bfgrn.messages import progress
from bfgrn.solve.balance import Balance
from bfgrn.solve.branches import KINK_STEP, Axes, Branch, Walker
from bfgrn.solve.enclosure import Enclosure
from bfgrn.solve.equilibria import (
    MOST_ROUNDS,
    Equilibria,
    clusters,
    find_equilibria,
    proof_budget,
    unstable_directions,
)

FIRST_SEEDS = 7
WINDOW = (
    1e-3  # the proof leaves out this much on each side of a special point, relative to it or to the range
)
FEW_CELLS = 4  # in a larger tissue, the mirror images of a branch are not followed


@dataclass
class SpecialPoint:
    kind: str  # fold, branch (a pitchfork or a crossing of branches) or hopf
    point: np.ndarray  # [S + 1]: a state, then the parameter's value


class Continuation:
    """The branches of a `balance` over its `span`. The effort grows with `starts`."""

    def __init__(self, balance: Balance, starts: int, seed: int) -> None:
        assert balance.span
        self.balance, (self.low, self.high) = balance, balance.span
        self.skips_mirrors = balance.has_like_cells and balance.shape[0] > FEW_CELLS
        self.is_complete = False  # whether it is proved that no branch and no fold is missing
        self._enclosure, self._starts, self._seed = Enclosure(balance), starts, seed
        self._searches: dict[float, Equilibria] = {}
        self._walker = Walker(balance, budget=25e3 * starts)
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
        if self._walker.budget < 0 and self._doubt:
            return False
        found = self._searches.values()
        if (
            self._doubt
            and self.branches
            and (Axes(self.balance, found).unit < 0.1 * self._walker.axes.unit).any()
        ):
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
        self._walker.axes = Axes(self.balance, found)
        while found:
            seeds = self._unknown(found)
            for _ in progress(range(len(seeds)), "Following branches"):
                if not len(seeds):
                    break
                if self._walker.budget < 0:
                    self._doubt = (
                        "there are more branches than could be followed. Those with stable states came first"
                    )
                    return
                self._follow(seeds[0])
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
        places, own = self._walker.axes.places(branch.points), self._walker.axes.places(seeds)
        marks, is_off = self._marks(own), np.ones(len(seeds), dtype=bool)
        for value in np.unique(own[:, -1]):
            for at in np.flatnonzero((places[:-1, -1] - value) * (places[1:, -1] - value) <= 0):
                a, b = places[at : at + 2]
                crossing = a + (b - a) * (value - a[-1]) / (b[-1] - a[-1] or 1)
                if exact := self._walker.correct(crossing, np.eye(len(a))[-1], tries=20):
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

    def _follow(self, seed: np.ndarray) -> None:
        self.branches.append(branch := self._walker.follow(self._walker.axes.places(seed)))
        self._escapes += branch.escapes
        self._doubt = branch.doubt or self._doubt
        for kind, place in branch.changes:
            self._add_special(kind, place)

    def _add_special(self, kind: str, place: np.ndarray) -> None:
        """Unless another branch has led to it already."""
        point = self._walker.axes.points(place)
        # Folds are placed far more exactly than the others.
        if abs(point[-1]) < self._walker.axes.unit[-1] * (1e-13 if kind == "fold" else 1e-6):
            point[-1] = 0
        same = self._widths(point[-1]) * (1e-4 if kind == "fold" else 0.1)
        others = np.array([p.point for p in self.special if p.kind == kind]).reshape(-1, len(point))
        is_near = np.abs(self._walker.axes.places(others) - place).max(axis=1) < KINK_STEP
        if not (is_near | (np.abs(others[:, -1] - point[-1]) < same)).any():
            self._cuts += [point[-1]] * (kind != "hopf")
            self.special += [SpecialPoint(kind, point)] * bool(self.low <= point[-1] <= self.high)
