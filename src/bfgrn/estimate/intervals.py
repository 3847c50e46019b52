"""95% intervals, and whether the data fixes each parameter at all."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bfgrn.estimate.scales import ParameterSpace

WIDEST_KNOWN = 10  # the ratio of an interval's ends beyond which a parameter is not identified
DRAWS = 200
WIDEST_DRAW = 1.5  # a standard deviation in z
EQUALLY_GOOD = 3.84  # the 95% point of χ² with one degree of freedom


def parameter_table(
    names: Sequence[str],
    space: ParameterSpace,
    z: np.ndarray,
    variance: np.ndarray,
    freedom: float,
    rivals: Sequence[np.ndarray] = (),
    other_noises: Sequence[tuple[np.ndarray, np.ndarray]] = (),
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The content of parameters.csv, and why each parameter that is not identified is not.

    `variance` [P] is that of z, and infinite in a singular direction. `freedom` is that of the noise
    estimate, and 0 where there is none. `rivals` are the z of other starts that fit as well. The intervals
    also span those of `other_noises`: the z and the variance under kinds of noise that the data allows too.
    """
    quantile = stdtrit(max(freedom, 1), 0.975)
    reach = quantile * np.sqrt(np.abs(variance) if freedom else np.inf)
    disagree = (np.abs(np.array([z, *rivals]) - z) > np.maximum(reach, 1e-3)).any(axis=0)
    others = [
        own + side * quantile * np.sqrt(np.abs(spread)) for own, spread in other_noises for side in (-1, 1)
    ]
    ends = np.array([z - reach, z + reach, *rivals, *others])
    lowest, highest = space.clip(ends.min(axis=0)), space.clip(ends.max(axis=0))
    low, high = space.values(lowest), space.values(highest)
    # Judged before the bounds cut it: narrow bounds are the user's knowledge, not the data's.
    with np.errstate(all="ignore"):
        level = np.abs(z + space.origin / space.size)
        ratio = np.where(space.is_positive, np.exp(2 * reach), (level + reach) / np.maximum(level - reach, 0))
    tests = {
        "there are too few measurements": np.full(len(z), not freedom),
        "the estimate sits at a bound": np.minimum(z - space.low, space.high - z) < 1e-4,
        "other unknowns can make up for any change in it": np.isinf(variance),
        f"its interval spans more than a factor of {WIDEST_KNOWN}": ~(ratio <= WIDEST_KNOWN),
        "starts that fit equally well disagree on it": disagree,
    }
    reasons: dict[str, str] = {}
    for reason, fails in tests.items():
        for index in np.flatnonzero(fails).tolist():
            reasons.setdefault(names[index], reason)
    numbers = {
        "estimate": space.values(z),
        "low": np.where((lowest <= space.low) & space.open_below, 0, low),
        "high": np.where((highest >= space.high) & space.open_above, np.inf, high),
    }
    # A bound comes back from its logarithm a rounding error away, which could be outside it.
    for key, values in numbers.items():
        numbers[key] = np.where(space.origin == 0, [float(f"{value:.12g}") for value in values], values)
    return pd.DataFrame(
        {"name": names, **numbers, "identified": [name not in reasons for name in names]}
    ), reasons


def parameter_draws(space: ParameterSpace, z: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """[DRAWS, P] plausible values in the user's units, for the bands of later predictions.

    No direction spreads further than WIDEST_DRAW, beyond which the normal approximation means nothing.
    """
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance, posinf=1e12))
    half = np.random.default_rng(0).normal(size=(DRAWS // 2, len(z)))
    spread = np.sqrt(np.abs(variances)).clip(max=WIDEST_DRAW)
    return space.values(space.clip(z + (np.vstack([half, -half]) * spread) @ directions.T))
