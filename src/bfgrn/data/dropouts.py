"""Fill gaps and dropouts from the cells that are most alike in time and in the genes that both have."""

import numpy as np

NEIGHBOURS = 10
MOST_DONORS = 2000
MOST_GENES = 200  # compared between cells
TIME_WEIGHT = 2.5
LEAST_SHARE = 0.3  # a zero that nearly all neighbours share is taken to be real
BLOCK = 512


def has_dropouts(values: np.ndarray) -> bool:
    """Whether zeros are common although the assay resolves small amounts, as shallow counts do not."""
    is_zero = values == 0
    if is_zero.mean() < 0.02 or np.nanmin(values) < 0:
        return False
    is_seen = values > 0
    # Sampling alone leaves about as many ones and twos among counts as zeros.
    if (values[is_seen] % 1 == 0).all() and is_zero.sum() < 2 * (is_seen & (values <= 2)).sum():
        return False
    smallest = values.min(axis=0, where=is_seen, initial=np.inf)
    largest = values.max(axis=0, where=is_seen, initial=1e-30)
    return bool(np.median(smallest / largest) < 0.02)


def fill_gaps(values: np.ndarray, clock: np.ndarray, zeros: bool) -> np.ndarray:
    """`values` [n, G] with each NaN, and with `zeros` each 0, estimated. `clock` [n] runs from 0 to 1."""
    is_gap = np.isnan(values) | (zeros & (values == 0))
    known = np.where(is_gap, 0, values)
    variance = known.var(axis=0)
    compared = np.argsort(-variance, kind="stable")[:MOST_GENES]
    x, seen = known[:, compared], (~is_gap[:, compared]).astype(values.dtype)
    typical = variance[compared].mean()
    time = (TIME_WEIGHT * np.sqrt(typical) * clock).astype(values.dtype)
    donors = np.lexsort([known.sum(axis=1), clock])[:: -(-len(values) // MOST_DONORS)]
    count = min(NEIGHBOURS, max(len(donors) // 5, 1))
    means = known.sum(axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)

    filled, needy = values.copy(), np.flatnonzero(is_gap.any(axis=1))
    for rows in np.split(needy, range(BLOCK, len(needy), BLOCK)):
        squares = x[rows] ** 2 @ seen[donors].T + seen[rows] @ x[donors].T ** 2 - 2 * x[rows] @ x[donors].T
        # With few genes in common, the distance is drawn towards a typical one.
        distance = (squares + typical) / (seen[rows] @ seen[donors].T + 0.5)
        distance += (time[rows, None] - time[donors]) ** 2
        distance[rows[:, None] == donors] = np.inf
        nearest = donors[np.argpartition(distance, count - 1, axis=1)[:, :count]]
        measured = (~np.isnan(values[nearest])).sum(axis=1)
        voices = np.maximum((~is_gap[nearest]).sum(axis=1), np.maximum(LEAST_SHARE * measured, 1))
        estimates = np.where(measured > 0, known[nearest].sum(axis=1) / voices, means)
        filled[rows] = np.where(is_gap[rows], estimates, values[rows])
    return filled
