"""Steady states: all of them where that can be proved, and else those that Newton's method finds from many starts."""

from dataclasses import dataclass

import numpy as np

from bfgrn.data.memory import require_memory
from bfgrn.messages import BfgrnError
from bfgrn.solve.balance import LARGEST, SMALLEST, Balance, applied
from bfgrn.solve.enclosure import CHUNK, Enclosure, corners, is_bounded

MOST_ROUNDS = 12
QUIET_ROUNDS = 2  # rounds in a row that find nothing new end the search
MOST_COPIES = 20_000  # of states with their cells in another order


@dataclass
class Equilibria:
    points: np.ndarray  # [K, S + 1], as in a Balance
    errors: np.ndarray  # [K, S + 1], from rounding
    eigenvalues: np.ndarray  # [K, S less the number of totals]
    is_complete: bool  # it is proved that there is no other state
    doubt: str  # why the list is not to be trusted; empty if it is complete, or the evidence says so
    thresholds: np.ndarray  # [n, S + 1], where a step() jumps across a rate of 0

    @property
    def is_stable(self) -> np.ndarray:
        return unstable_directions(self.eigenvalues) == 0


def find_equilibria(
    enclosure: Enclosure, starts: int, seed: int, values: np.ndarray | None = None, rounds: int = MOST_ROUNDS
) -> list[Equilibria]:
    """The states at each of the `values` of the parameter, if one varies. The effort grows with `starts`."""
    balance, random = enclosure.balance, np.random.default_rng(seed)
    require_memory(16.0 * starts * balance.size, "The search", "analysis.starts")
    values = np.zeros(1) if values is None else values
    sifted = enclosure.sift(enclosure.everything(values, values), proof_budget(balance, starts))
    results = []
    for value in values:
        found = distinct(sifted.found[:, sifted.found[0, :, -1] == value])
        boxes, doubt = sifted.boxes[:, sifted.boxes[0, :, -1] == value], ""
        at_jump = enclosure.at_jump(boxes)
        is_threshold = at_jump & (np.ptp(boxes, axis=0) <= 1e-9 * np.abs(boxes[0]) + 2 * SMALLEST)[
            :, :-1
        ].any(axis=1)
        if not is_threshold.all():
            found, doubt = _search(enclosure, found, boxes, starts, rounds, random)
        elif enclosure.is_sorted and (found := _with_mirrors(balance, found)).shape[1] >= MOST_COPIES:
            doubt = "there are too many orders of the cells to list"
        points, errors = found = found[:, np.lexsort(clusters(*corners(found)).T[::-1])]
        # Just above 0, a root or a square has the sign of its true slope.
        near = np.where(balance.is_amount & (points == 0), 1e-90, points)
        chunks = np.array_split(near, 1 + near.size * balance.size // CHUNK)
        eigenvalues = np.vstack([balance.eigenvalues(balance.linearise(chunk)[1]) for chunk in chunks])
        is_inside = ((balance.states(points) != 0) | balance.is_held | (not balance.is_amount)).all(
            axis=(1, 2)
        )
        is_rough = is_inside & (errors > 1e-10 * np.abs(points)).any(axis=1) & points[:, :-1].any(axis=1)
        if at_jump.any():
            doubt = "a state may sit on the threshold of a step(), a comparison or a piecewise()"
        elif not enclosure.is_regular(corners(found[:, is_rough][:, :20])).all():
            doubt = "a state is within rounding of a fold, so its stability is open, and it may be two states or none"
        elif boxes.size and is_inside.all() and ((-1) ** unstable_directions(eigenvalues)).sum() != 1:
            # Where the flow points inwards all around, the indices of the states add up to 1.
            doubt = doubt or "the stabilities of the states found suggest that some are missing"
        is_complete = not (boxes.size or doubt)
        results.append(
            Equilibria(points, errors, eigenvalues, is_complete, doubt, boxes[:, is_threshold].mean(axis=0))
        )
    return results


def proof_budget(balance: Balance, starts: int) -> float:
    """In a larger tissue a proof either comes at once or is out of reach."""
    return 8e3 * starts * min(1, 5 / balance.shape[0]) ** 4


def unstable_directions(eigenvalues: np.ndarray) -> np.ndarray:
    """A neutral oscillation counts too, so that rounding does not decide its stability."""
    return (eigenvalues.real >= -1e-9 * np.abs(eigenvalues)).sum(axis=-1)


def distinct(found: np.ndarray) -> np.ndarray:
    """Of points and their errors [2, n, S + 1], the first of each cluster that agree within their errors."""
    found = found[:, ~np.isnan(found[0, :, 0])]
    return found[:, np.sort(np.unique(clusters(*corners(found)), axis=0, return_index=True)[1])]


def clusters(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For the intervals in each column, the number of the run of overlapping ones that each is in, from 0."""
    order = low.argsort(axis=0)
    low, high = (np.take_along_axis(ends, order, axis=0) for ends in (low, high))
    numbers = np.zeros(low.shape, dtype=int)
    np.put_along_axis(numbers, order[1:], (low[1:] > np.maximum.accumulate(high)[:-1]).cumsum(axis=0), axis=0)
    return numbers


def _with_mirrors(balance: Balance, found: np.ndarray, most: int = MOST_COPIES) -> np.ndarray:
    """`found` with the images under each rotation, reversal or swap of cells that leaves the tissue as it is."""
    cells, count = np.arange(balance.shape[0]), 0
    orders = [
        np.r_[balance.states(np.arange(balance.size))[order].ravel(), -1]
        for order in (np.roll(cells, 1), cells[::-1], np.r_[cells[1::-1], cells[2:]])
        if balance.has_like_cells and (balance.averaging[order][:, order] == balance.averaging).all()
    ]
    while count < found.shape[1] < most:
        new, count = found[:, count:], found.shape[1]
        found = distinct(np.hstack([found, *(new[..., order] for order in orders)]))
    return found


def _search(
    enclosure: Enclosure,
    found: np.ndarray,
    boxes: np.ndarray,
    starts: int,
    rounds: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, str]:
    """`found` with the states that rounds of starts lead to, and any doubt. All others lie in `boxes`."""
    balance, counts = enclosure.balance, [-1] * QUIET_ROUNDS
    cells, genes = balance.shape
    ends = balance.states(np.hstack([boxes, found[[0, 0]]]))
    low, high = ends[0].min(axis=(0, 1)), ends[1].max(axis=(0, 1))
    is_open = np.maximum(-low, high) >= LARGEST / 2
    for _ in range(rounds):
        # Evenly within the bounds, and now and then at another magnitude; some with all cells alike.
        reach = np.tile(np.where(is_open, 2.5 * balance.scale[:genes], high - low), (starts, 1, 1))
        reach[1::4] *= 10 ** random.uniform(-9, 9 * is_open, reach[1::4].shape)
        reach[3::8] *= 10 ** random.uniform(-12, 12 * is_open.any(), (len(reach[3::8]), 1, 1))
        guesses = np.where(is_open, np.clip(0, low, high), low)
        guesses = guesses + reach * random.uniform(-1.0 * is_open * (low < 0), 1, (starts, cells, genes))
        guesses[::3] = guesses[::3, :1]
        if cells > 1 and found.shape[1]:
            # A tissue's states are made of a few kinds of cell, so known states are changed a cell or two at a time.
            known = balance.states(found[0])
            mixed = known[random.integers(len(known), size=starts)]
            is_swapped = random.random((starts, cells)) < 1.5 / cells
            mixed[is_swapped] = random.choice(known.reshape(-1, genes), is_swapped.sum())
            guesses = np.concatenate([guesses, mixed])
        points = np.c_[
            guesses.clip(low, high).reshape(len(guesses), -1), np.full(len(guesses), boxes[0, 0, -1])
        ]
        for chunk in np.array_split(points, min(len(points), 1 + points.size * balance.size // CHUNK)):
            near = _newton(balance, chunk, np.tile(low, cells), np.tile(high, cells))
            settled = enclosure.settle(near)
            # Far out, a rate that only tends to 0 is rounded to it.
            is_far = (is_open & (np.abs(balance.states(near)) > 1e6 * balance.scale[:genes])).any(axis=(1, 2))
            _refuse_continuum(balance, near[np.isnan(settled[0, :, 0]) & ~is_far])
            found = np.hstack([found, settled[:, ~enclosure.at_jump(corners(settled))]])
        found = _with_mirrors(balance, distinct(found), most=starts * (rounds > 1))
        counts.append(found.shape[1])
        if counts[-1] == counts[-1 - QUIET_ROUNDS]:
            return found, "" if is_bounded(boxes).all() else "the equations set no bound on the states"
    return found, "more starts kept finding more states"


@np.errstate(all="ignore")
def _newton(balance: Balance, points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Roughly the steady states that `points` lead to between `low` and `high` [S]. The others are dropped."""
    found, floors = [points[:0]], np.abs(points[:, :-1] - np.clip(0, low, high))
    floors = np.tile(balance.states(floors).max(axis=1), balance.shape[0]) + SMALLEST
    # With drag, the first steps follow the flow, which finds the stable patterns of a large tissue.
    # The little that all have lets them reach a continuum of states too.
    drag = np.resize([0, 0.3, 10, 0.1, 0], len(points))
    # Starts that seem stuck are kept going: in a tissue, they find the rare states.
    for turn in range(60):
        values, slopes = balance.linearise(points)
        sizes = np.minimum(np.abs(points[:, :-1]) + floors, high - low + SMALLEST)
        slopes = slopes[..., :-1] * sizes[:, None]
        speeds = np.abs(slopes).sum(axis=2) + 1e-200
        slopes /= speeds[..., None]
        slopes[~np.isfinite(speeds)] = 0
        np.einsum("nss->ns", slopes)[:] -= drag[:, None] * 0.8**turn + 1e-13
        steps = -np.linalg.solve(slopes, (values / speeds)[..., None])[..., 0]
        length = np.abs(steps).max(axis=1)
        is_done = (length < 1e-9) | (
            np.abs(values) <= 1e-15 * applied(np.abs(slopes), 1 + np.abs(points[:, :-1]) / sizes) * speeds
        ).all(axis=1)
        found.append(points[is_done])
        points[:, :-1] = (points[:, :-1] + sizes * steps * np.minimum(1, 0.5 / length[:, None])).clip(
            low, high
        )
        going = ~is_done & np.isfinite(length)
        points, floors, drag = points[going], floors[going], drag[going]
        if not len(points):
            break
    near = np.vstack(found)
    return distinct(np.array([near, 1e-13 * np.abs(near)]))[0]


def _refuse_continuum(balance: Balance, points: np.ndarray) -> None:
    """`points` are where Newton's method came to rest, but could not pin a state down."""
    sizes = np.abs(points).max(axis=0, initial=SMALLEST)
    middle = np.median(np.abs(points), axis=0) + 1e-9 * sizes if len(points) else sizes
    if len(np.unique((100 * points / middle).round(), axis=0)) < 20:
        return
    slopes = np.nan_to_num(balance.linearise(points[:50])[1] * middle)[..., :-1]
    singular = np.linalg.svd(slopes / (np.abs(slopes).max(axis=2, keepdims=True) + 1e-200), compute_uv=False)
    if np.mean(singular[:, -1] < 1e-7) > 0.5:
        raise BfgrnError(
            "The steady states form a continuum, which no conserved sum of genes explains. Where the system "
            "ends depends on its start: simulate it, or add the production or decay that is missing."
        )
