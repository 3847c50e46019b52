"""Whether a solution misses time courses systematically, or only by noise."""

import numpy as np
import pandas as pd
from scipy import special

from bfgrn.estimate.noise import Noise
from bfgrn.estimate.problem import Course

FALSE_ALARMS = 0.005  # over all outputs and tests together
NEGLIGIBLE = 0.01  # of an output's spread: a miss this small is not reported, however sure it is


def missed_outputs(course: Course, predicted: np.ndarray, noise: Noise) -> list[str]:
    """The outputs that `predicted` [N, T, C, O] misses. docs/trajectory.md describes the four tests."""
    residuals = predicted - course.values
    spread = np.maximum(np.nanstd(course.values, axis=(0, 1, 2)), 0.1 * course.output_scale)
    error = np.sqrt(np.nanmean(residuals**2, axis=(0, 1, 2)))
    suspects = np.flatnonzero(error > NEGLIGIBLE * spread)
    chance = FALSE_ALARMS / (3 * len(course.outputs) + 1)

    missed, ranked = [], []
    for index in suspects:
        own = residuals[..., index]
        ranked.append(_neighbour_products(_signed_ranks(own)))
        in_runs = min(_run_chance(_neighbour_products(own)), _run_chance(ranked[-1])) < chance
        squares = np.nansum(own**2) / noise.level[index] ** 2
        beyond_noise = noise.is_given[index] and error[index] > 1.5 * noise.level[index]
        beyond_noise = beyond_noise and special.chdtrc(max(noise.freedom[index], 1), squares) < chance
        worse_than_flat = noise.counts[index] > 3 and error[index] > 1.5 * spread[index]
        if (
            in_runs
            or beyond_noise
            or worse_than_flat
            or _shared_offset_chance(course.times, own) < chance / 10
        ):
            missed.append(index)
    if not missed and ranked and _run_chance(np.concatenate(ranked)) < chance:
        missed = list(suspects)
    return [course.outputs[index] for index in missed]


def _signed_ranks(residuals: np.ndarray) -> np.ndarray:
    """Evens out the sizes, so that a few large residuals do not hide a long run of small ones."""
    ranks = pd.Series(np.abs(residuals).ravel()).rank(pct=True).to_numpy()
    return np.sign(residuals) * ranks.reshape(residuals.shape)


def _neighbour_products(residuals: np.ndarray) -> np.ndarray:
    """Each residual of [N, T, C] times the one measured before it in the same cell."""
    tracks = residuals.transpose(0, 2, 1).reshape(-1, residuals.shape[1])
    track, step = np.nonzero(np.isfinite(tracks))
    measured = tracks[track, step]
    return (measured[1:] * measured[:-1])[track[1:] == track[:-1]]


def _run_chance(products: np.ndarray) -> float:
    """The chance of so positive a sum under noise that is independent, though not of one size."""
    return float(special.ndtr(-products.sum() / (np.linalg.norm(products) or 1)))


def _shared_offset_chance(times: np.ndarray, residuals: np.ndarray) -> float:
    """The F test for lack of fit: do series and cells err to the same side at the same time?"""
    is_measured = np.isfinite(residuals)
    values = residuals[is_measured]
    moments = np.broadcast_to(times[..., None], residuals.shape)[is_measured]
    _, group, counts = np.unique(moments, return_inverse=True, return_counts=True)
    means = np.bincount(group, values) / counts
    between, within = np.sum(counts * means**2), np.sum((values - means[group]) ** 2)
    repeats = len(values) - len(counts)
    if repeats < len(counts) or between < within or not within:
        return 1.0
    return float(special.fdtrc(len(counts), repeats, between / len(counts) / (within / repeats)))
