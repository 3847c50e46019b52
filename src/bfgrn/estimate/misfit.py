"""Whether a solution misses time courses systematically, or only by noise."""

import numpy as np
import pandas as pd
from scipy import special

from bfgrn.estimate.polish import Estimate

FALSE_ALARMS = 0.005  # over all outputs and tests together
NEGLIGIBLE = 0.01  # of an output's spread: a miss this small is not reported, however sure it is


def missed_outputs(estimate: Estimate) -> list[str]:
    """The outputs that the estimate misses, on the scale of their noise. docs/trajectory.md describes the tests."""
    problem, noise, model = estimate.problem, estimate.noise, estimate.problem.noise
    measured = model.stabilised(problem.values)[0]
    misses = model.stabilised(estimate.evaluation.predicted)[0] - measured
    residuals = misses / model.spread
    spread = np.maximum(np.nanstd(measured, axis=(0, 1, 2)), 0.1 * model.size)
    error = np.sqrt(np.nanmean(misses**2, axis=(0, 1, 2)))
    treatment = np.unique(problem.conditions.keys(), axis=0, return_inverse=True)[1].reshape(-1, 1, 1)
    moment = np.unique(problem.times, return_inverse=True)[1].reshape(*problem.times.shape, 1)
    groupings = [moment, moment + (moment.max() + 1) * treatment]
    # Steady states are neighbours along their doses, in whose order `treatment` runs.
    steady = np.flatnonzero(np.isinf(problem.times[:, 0]))
    steady = steady[np.argsort(treatment.ravel()[steady], kind="stable")]

    def neighbours(values: np.ndarray) -> np.ndarray:
        return np.r_[_neighbour_products(values), _neighbour_products(values[None, steady, 0])]

    suspects = np.flatnonzero(error > NEGLIGIBLE * spread)
    chance = FALSE_ALARMS / (3 * len(problem.outputs) + 1)

    missed, ranked = [], []
    for index in suspects:
        own = residuals[..., index]
        ranked.append(neighbours(_signed_ranks(own)))
        in_runs = min(_run_chance(neighbours(own)), _run_chance(ranked[-1])) < chance
        squares = np.nansum(own**2) / noise.likeliest[index] ** 2
        beyond_noise = noise.is_given[index] and squares > 1.5**2 * noise.counts[index]
        beyond_noise = beyond_noise and special.chdtrc(max(noise.freedom[index], 1), squares) < chance
        worse_than_flat = noise.counts[index] > 3 and error[index] > 1.5 * spread[index]
        if (
            in_runs
            or beyond_noise
            or worse_than_flat
            or min(_shared_offset_chance(groups, own) for groups in groupings) < chance / 10
        ):
            missed.append(index)
    if not missed and ranked and _run_chance(np.concatenate(ranked)) < chance:
        missed = list(suspects)
    return [problem.outputs[index] for index in missed]


def _signed_ranks(residuals: np.ndarray) -> np.ndarray:
    """Evens out the sizes, so that a few large residuals do not hide a long run of small ones."""
    ranks = pd.Series(np.abs(residuals).ravel()).rank(pct=True).to_numpy()
    return np.sign(residuals) * ranks.reshape(residuals.shape)


def _neighbour_products(residuals: np.ndarray) -> np.ndarray:
    """Each residual of [N, T, C] times the one measured before it in the same cell."""
    tracks = residuals.transpose(0, 2, 1).reshape(len(residuals) * residuals.shape[2], -1)
    track, step = np.nonzero(np.isfinite(tracks))
    measured = tracks[track, step]
    return (measured[1:] * measured[:-1])[track[1:] == track[:-1]]


def _run_chance(products: np.ndarray) -> float:
    """The chance of so positive a sum under noise that is independent, though not of one size."""
    return float(special.ndtr(-products.sum() / (np.linalg.norm(products) or 1)))


def _shared_offset_chance(groups: np.ndarray, residuals: np.ndarray) -> float:
    """The F test for lack of fit: do the values in each of `groups` err to the same side?"""
    is_measured = np.isfinite(residuals)
    values = residuals[is_measured]
    moments = np.broadcast_to(groups, residuals.shape)[is_measured]
    _, group, counts = np.unique(moments, return_inverse=True, return_counts=True)
    means = np.bincount(group, values) / counts
    between, within = np.sum(counts * means**2), np.sum((values - means[group]) ** 2)
    repeats = len(values) - len(counts)
    if repeats < len(counts) or between < within or not within:
        return 1.0
    return float(special.fdtrc(len(counts), repeats, between / len(counts) / (within / repeats)))
