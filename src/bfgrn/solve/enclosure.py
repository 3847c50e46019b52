"""A search that misses nothing: boxes of states are narrowed and split until each is empty or holds one state."""

from dataclasses import dataclass

import numpy as np

from bfgrn.solve.balance import LARGEST, SMALLEST, Balance, applied, inverted
from bfgrn.solve.intervals import NOTHING, Boxes, Term, summands, term_of, times, widened
from bfgrn.systems.conservation import turnovers

FEW = 96  # this many boxes cost little more than one
CHUNK = 400_000  # entries of the Jacobians that are held at once


@dataclass
class Sifted:
    found: np.ndarray  # [2, K, S + 1]: steady states, some of them more than once, and their errors
    boxes: np.ndarray  # [2, n, S + 1]: all other states lie in these


class Enclosure:
    """The equations of a `Balance` over boxes [2, n, S + 1], which are the lower and the upper ends of points."""

    def __init__(self, balance: Balance) -> None:
        self.balance, system = balance, balance.system
        arguments = system.rates.arguments
        variables = {symbol: at for at, symbol in enumerate([*arguments.genes, None, *arguments.inputs])}
        variables |= {symbol: len(arguments.genes) for symbol in arguments.parameters}
        self.rates = [
            term_of(rate, variables, gene) for rate, gene in zip(balance.rates, arguments.genes, strict=True)
        ]
        # These follow from the rates, and give the bounds that a fast reaction hides.
        self.turnovers = [term_of(total, variables) for total in turnovers(balance.rates)]
        starts = zip(arguments.genes, system.start.expressions, balance.is_set.any(axis=0), strict=True)
        # The laws weigh these, and come to `fixed_totals`.
        self.amounts = [
            term_of(gene - start if is_set else gene, variables) for gene, start, is_set in starts
        ]
        # Cells that all touch can be put in any order, so only states in the order of the first gene are sought.
        self.is_sorted = system.cells > 1 and balance.has_like_cells and balance.averaging.all()

    def everything(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Boxes of all states, for the parameter from each of `low` [n] to `high` [n]."""
        boxes = np.full((2, len(low), self.balance.size + 1), LARGEST)
        boxes[0] = 0 if self.balance.is_amount else -LARGEST
        boxes[..., -1] = low, high
        return boxes

    def sift(self, boxes: np.ndarray, budget: float, folds: bool = False) -> Sifted:
        """The states in `boxes`, as far as `budget` goes, which counts work in about microseconds.

        With `folds`, what is left is instead every state whose Jacobian is singular, and none are listed.
        """
        size = self.balance.size
        found, stuck = [np.zeros((2, 0, size + 1))], [boxes[:, :0]]
        budget += 20_000 * size  # a few passes, which also give the bounds
        with np.errstate(all="ignore"):
            while count := boxes.shape[1]:
                if (budget := budget - 600 * len(self.rates) - count * (4 + size * (1 + size / 16))) < 0:
                    break
                pieces = np.array_split(boxes, min(count, 1 + count * size**2 // CHUNK), axis=1)
                states, left, scores = zip(*(self._examine(piece, folds) for piece in pieces), strict=True)
                boxes, worth = np.hstack(left), np.vstack(scores)
                found += states
                stuck.append(boxes[:, ~worth.any(axis=1)])
                boxes = self._split(boxes[:, worth.any(axis=1)], worth[worth.any(axis=1)])
            # A box that has shrunk to a point is a state too, though Newton's method may have no grip on it.
            rest = np.hstack(stuck)
            is_state = _is_thin(rest).all(axis=1) & ~self.at_jump(rest) & (not folds)
            is_state &= np.isfinite(self._values(rest)).all(axis=(0, 2)) & is_bounded(rest)
        low, high = rest[:, is_state]
        points = np.where(np.abs(low + high) > 4 * SMALLEST, (low + high) / 2, 0)
        settled = self.settle(points)
        found.append(np.where(np.isnan(settled), [points, 1e-9 * np.abs(points)], settled))
        return Sifted(np.hstack(found), np.hstack([boxes, rest[:, ~is_state]]))

    @np.errstate(all="ignore")
    def settle(self, points: np.ndarray) -> np.ndarray:
        """Newton's method from near states, to the last digit: the points and their errors, [2, n, S + 1], or NaN."""
        if not len(points):
            return np.array([points, points])
        points, going = points.copy(), np.arange(len(points))
        for _ in range(12):
            values, slopes = self.balance.linearise(points[going])
            sizes = np.abs(points[going, :-1]) + SMALLEST
            steps = applied(inverted(slopes[..., :-1], sizes), values)
            points[going, :-1] -= steps
            if not len(going := going[(np.abs(steps) > 1e-14 * sizes + SMALLEST).any(axis=1)]):
                break
        # The error is what rounding does to the state. Near a fold, or beside an offset, it leaves few digits.
        slopes, sizes = self.balance.linearise(points)[1][..., :-1], np.abs(points[:, :-1]) + SMALLEST
        noise = np.ptp(self._values(np.array([points, points])), axis=0)
        noise += applied(np.abs(slopes), 1e-15 * sizes + SMALLEST)
        errors = np.pad(applied(np.abs(inverted(slopes, sizes)), noise), ((0, 0), (0, 1)))
        points[np.abs(points) < errors] = 0
        is_state = (np.abs(self.balance.linearise(points)[0]) <= 2 * noise).all(axis=1)
        is_state &= ((errors < 0.1 * np.abs(points)) | (points == 0) & np.isfinite(errors)).all(axis=1)
        is_state &= (points[:, :-1] >= 0).all(axis=1) | (not self.balance.is_amount)
        return np.where(is_state[:, None], [points, errors], np.nan)

    def _narrowed(self, boxes: np.ndarray) -> np.ndarray:
        """`boxes` less what each equation in turn rules out. Those that are empty are dropped."""
        cells, balance = self._by_cell(boxes), self.balance
        is_empty = np.zeros(boxes.shape[1], dtype=bool)
        if len(balance.laws):
            amounts = self._stacked(self.amounts, cells)
            for law, total in zip(balance.laws, balance.fixed_totals(), strict=True):
                weights = law[law != 0, None] * np.ones((2, 1, 1))
                shares = summands(widened(times(weights, amounts[:, law != 0])), np.full((2, 1), total))
                amounts[:, law != 0] = times(1 / weights, shares)
            for at, amount in enumerate(self.amounts):
                amount.narrow(cells, amounts[:, at :: len(self.amounts)])
        for rate in [*self.turnovers, *self.rates]:
            values = rate.enclose(cells)
            is_empty |= ((values[0] > 0) | (values[1] < 0)).any(axis=0)
            rate.narrow(cells, NOTHING)
        if self.is_sorted:
            low, high = cells.ranges[0]
            cells.ranges[0] = np.maximum.accumulate(low), np.minimum.accumulate(high[::-1])[::-1]
        boxes, (low, high) = boxes.copy(), cells.ranges[len(self.rates)]
        boxes[..., :-1] = cells.ranges[: len(self.rates)].transpose(1, 3, 2, 0).reshape(2, -1, balance.size)
        boxes[..., -1] = low.max(axis=0), high.min(axis=0)
        return boxes[:, ~is_empty & (boxes[0] <= boxes[1]).all(axis=1)]

    def at_jump(self, boxes: np.ndarray) -> np.ndarray:
        """[n], whether the threshold of a step() may pass through each box."""
        with np.errstate(all="ignore"):
            self._stacked(self.rates, cells := self._by_cell(boxes))
        return cells.at_jump

    @np.errstate(all="ignore")
    def is_regular(self, boxes: np.ndarray) -> np.ndarray:
        """[n], whether no Jacobian in each box is singular."""
        radius = (boxes[1] - boxes[0]) / 2
        return _reach(_preconditioned(self._slopes(self._by_cell(boxes)), radius)[1], radius[:, :-1], radius)[
            0
        ]

    def _examine(self, boxes: np.ndarray, folds: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The states found and their errors, the boxes that are left, and how much each side is worth splitting."""
        boxes = self._narrowed(boxes)
        if boxes.shape[1] > FEW:  # then a second pass costs less than it saves
            boxes = self._narrowed(boxes)
        if not boxes.shape[1]:
            return boxes, boxes, boxes[0]
        centre, radius = boxes.mean(axis=0), (boxes[1] - boxes[0]) / 2
        cells = self._by_cell(boxes)
        values, slopes = self._values(np.array([centre, centre])), self._slopes(cells)
        # Krawczyk's operator: a state differs from the Newton step by at most `doubt` + `mixing` · its distance.
        (inverse, mixing), (low, high) = _preconditioned(slopes, radius), slopes[..., -1] * radius[:, -1:]
        steps = applied(inverse, values.mean(axis=0))
        doubt = applied(np.abs(inverse), (values[1] - values[0] + high - low) / 2)
        doubt += np.abs(applied(inverse, (low + high) / 2)) + 1e-15 * np.abs(centre[:, :-1])
        is_regular, reach = _reach(mixing, np.abs(steps) + doubt, radius)
        reach = np.where(is_regular[:, None], np.minimum(reach, radius[:, :-1]), radius[:, :-1])
        doubt += applied(mixing, reach)
        guesses, is_done = centre[is_regular], is_regular.copy()
        guesses[:, :-1] -= steps[is_regular]
        found = np.zeros((2, 0, boxes.shape[2]))
        if not folds:
            found = self.settle(guesses.clip(*boxes[:, is_regular]))
            is_inside = (np.abs(found[0] - centre[is_regular]) <= radius[is_regular] + found[1]).all(axis=1)
            is_done[is_regular], found = is_inside, found[:, is_inside]
        else:
            is_done &= (
                is_bounded(boxes) & ~cells.at_jump
            )  # or a branch could begin at infinity, or at the jump
        boxes[0, :, :-1] = np.fmax(boxes[0, :, :-1], centre[:, :-1] - steps - doubt)
        boxes[1, :, :-1] = np.fmin(boxes[1, :, :-1], centre[:, :-1] - steps + doubt)
        is_left = ~is_done & (boxes[0] <= boxes[1]).all(axis=1)
        # However thin it gets, a box on the threshold of a step() stays undecided.
        is_steep = (_is_thin(boxes) & ~np.isfinite(slopes).all(axis=(0, 2)))[:, : None if folds else -1].any(
            axis=1
        )
        scores = _scores(boxes[:, is_left], slopes[:, is_left]) * ~(is_steep & cells.at_jump)[is_left, None]
        return found, boxes[:, is_left], scores

    def _split(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        scale = np.r_[self.balance.scale, np.abs(self.balance.span or 1).max()]
        while len(scores):
            rows, sides = np.arange(len(scores)), scores.argmax(axis=1)
            low, high = boxes[:, rows, sides]
            # At 0, or else between the magnitudes of the ends, so that no unit is favoured.
            near, far = np.sort(np.abs([low, high]), axis=0)
            cut = np.where(near > SMALLEST, np.sqrt(near * far), np.minimum(far / 8, scale[sides]))
            cut = np.where((low < -SMALLEST) & (high > SMALLEST), 0, np.sign(low + high) * cut)
            boxes, scores[rows, sides] = np.hstack([boxes, boxes]), scores[rows, sides] / 2
            boxes[1, rows, sides] = boxes[0, rows + len(rows), sides] = cut.clip(low, high)
            if len(scores := np.vstack([scores, scores])) * self.balance.shape[0] > FEW / 2:
                break
        return boxes

    def _by_cell(self, boxes: np.ndarray) -> Boxes:
        (cells, genes), inputs = self.balance.shape, self.balance.inputs
        ranges = np.empty((genes + 1 + inputs.shape[1], 2, cells, boxes.shape[1]))
        ranges[:genes] = self.balance.states(boxes).transpose(3, 0, 2, 1)
        ranges[genes], ranges[genes + 1 :] = boxes[:, None, :, -1], inputs.T[:, None, :, None]
        return Boxes(ranges, self.balance.averaging)

    def _stacked(self, terms: list[Term], cells: Boxes) -> np.ndarray:
        """The ranges of one term for each gene, [2, S, n]."""
        ranges = np.broadcast_arrays(cells.ranges[0], *(term.enclose(cells) for term in terms))[1:]
        return np.stack(ranges, axis=2).reshape(2, self.balance.size, len(cells.at_jump))

    def _values(self, boxes: np.ndarray) -> np.ndarray:
        """[2, n, S], like `Balance.linearise`."""
        cells, laws = self._by_cell(boxes), self.balance.laws
        values = self._stacked(self.rates, cells)
        if len(laws):
            amounts = widened(self._stacked(self.amounts, cells))
            totals = np.maximum(laws, 0) @ amounts + np.minimum(laws, 0) @ amounts[::-1]
            values[:, self.balance.replaced] = totals - self.balance.fixed_totals()[:, None]
        return values.swapaxes(1, 2)

    def _slopes(self, cells: Boxes) -> np.ndarray:
        """[2, n, S, S + 1], like `Balance.linearise`."""
        laws = self.balance.laws
        slopes = self._jacobian(self.rates, cells)
        if len(laws):
            amounts = self._jacobian(self.amounts, cells)
            slopes[:, :, self.balance.replaced] = (
                np.maximum(laws, 0) @ amounts + np.minimum(laws, 0) @ amounts[::-1]
            )
        return slopes

    def _jacobian(self, terms: list[Term], cells: Boxes) -> np.ndarray:
        (count, genes), size = self.balance.shape, self.balance.size
        slopes, own = np.zeros((2, size, size + 1, cells.ranges.shape[-1])), np.arange(count) * genes
        pairs = np.nonzero(self.balance.averaging)

        def add(rows: np.ndarray, senders: np.ndarray, variable: Term, slope: np.ndarray) -> None:
            if (at := int(variable.numbers[0])) < genes:
                slopes[:, rows, senders + at] += slope
            elif at == genes:
                np.add.at(slopes[:, :, -1].swapaxes(0, 1), rows, slope.swapaxes(0, 1))

        for gene, term in enumerate(terms):
            term.enclose(cells)
            for leaf, slope in term.slopes():
                if leaf.kind == "variable":
                    add(own + gene, own, leaf, slope)
                    continue
                for variable, sent in leaf.parts[0].slopes():
                    taken, sent = (np.broadcast_to(x, cells.ranges[0].shape) for x in (slope, sent))
                    through = (
                        times(taken[:, pairs[0]], sent[:, pairs[1]]) * self.balance.averaging[pairs][:, None]
                    )
                    add(own[pairs[0]] + gene, own[pairs[1]], variable, through)
        return np.ascontiguousarray(slopes.transpose(0, 3, 1, 2))


def _preconditioned(slopes: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the middle Jacobian, and how far its product with any other is from the identity."""
    middle, spread = slopes[..., :-1].mean(axis=0), (slopes[1] - slopes[0])[..., :-1] / 2
    inverse = inverted(middle, radius[:, :-1] + SMALLEST)
    error = np.abs(np.eye(middle.shape[-1]) - inverse @ middle)
    return inverse, np.abs(inverse) @ (spread + 1e-15 * np.abs(middle)) + error


def _reach(mixing: np.ndarray, source: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether reach = `source` + `mixing` · reach has a positive solution, and that solution.

    If it has, no Jacobian in the box is singular, so that the box holds one state at most.
    """
    sizes = radius[:, :-1] + SMALLEST
    reach = applied(inverted(np.eye(mixing.shape[-1]) - mixing, sizes), source + 1e-9 * sizes)
    return ((reach > 0) & (applied(mixing, reach) < reach * (1 + 1e-9))).all(axis=1), reach


def corners(found: np.ndarray) -> np.ndarray:
    """The boxes of points and their errors [2, n, S + 1]."""
    return np.array([found[0] - found[1], found[0] + found[1]])


def is_bounded(boxes: np.ndarray) -> np.ndarray:
    return (np.abs(boxes) < LARGEST / 2).all(axis=(0, 2))


def _is_thin(boxes: np.ndarray) -> np.ndarray:
    return boxes[1] - boxes[0] <= 1e-13 * np.abs(boxes).max(axis=0) + 2 * SMALLEST


def _scores(boxes: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """[n, S + 1]: each side's share in what makes the rates uncertain, or 0 if it cannot be split any more."""
    width = np.where(_is_thin(boxes), 0, boxes[1] - boxes[0])[:, None]
    slopes = np.nan_to_num(slopes, nan=1e200).clip(-1e200, 1e200)
    change, bend = np.abs(slopes).max(axis=0) * width, (slopes[1] - slopes[0]) * width
    scores = ((bend + 0.1 * change) / (change.sum(axis=2, keepdims=True) + 1e-300)).sum(axis=1)
    return (scores + 10 * (np.abs(boxes).max(axis=0) == LARGEST) + 1e-9) * (width[:, 0] > 0)
