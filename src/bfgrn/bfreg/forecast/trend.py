"""The part of a forecast that needs no training: the start, and its condition's mean change."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bfgrn.bfreg.forecast.data import Examples, Starts


@dataclass(frozen=True)
class Trend:
    centre: np.ndarray  # [genes], the mean start
    changes: np.ndarray  # [conditions, knots, genes]

    @classmethod
    def of(cls, train: Examples, conditions: int, knots: list[float]) -> Self:
        starts, means = train.starts, []
        centre = measured_mean(starts.level, axis=0)
        for its in (starts.condition == condition for condition in range(conditions)):
            start = (starts.level + starts.offset)[its]
            # A gene that this condition measures only later has changes too: from the mean start.
            start = np.where(np.isnan(start).all(0), centre, start)
            changes = train.later[its] - start[:, None]
            means.append(mean_change(np.concatenate(changes), np.concatenate(train.weights[its]), knots))
        return cls(centre, np.array(means, dtype=np.float32))

    def start(self, starts: Starts) -> np.ndarray:
        """[series, genes]. A gene that was not measured starts at the mean start."""
        return np.where(np.isnan(starts.level), self.centre, starts.level) + starts.offset

    def forecast(self, examples: Examples) -> np.ndarray:
        """[series, times, genes]"""
        return (
            self.start(examples.starts)[:, None] + examples.weights @ self.changes[examples.starts.condition]
        )


def measured_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """0 where nothing was measured."""
    return np.ma.masked_invalid(values).mean(axis).filled(0).astype(values.dtype)


def mean_change(changes: np.ndarray, weights: np.ndarray, knots: list[float]) -> np.ndarray:
    """The least-squares course [knots, genes] through `changes` [n, genes] with `weights` [n, knots].

    A slight penalty on slopes carries it straight across the knots at which a gene was never measured.
    """
    measured = ~np.isnan(changes)
    lengths = np.diff(knots, prepend=0) / knots[-1]
    slopes = (np.eye(len(knots)) - np.eye(len(knots), k=-1)) / np.sqrt(lengths)[:, None]
    pairs = (weights[:, :, None] * weights[:, None]).reshape(len(weights), -1).astype(float)
    normal = (measured.T @ pairs).reshape(-1, len(knots), len(knots)) + 1e-4 * slopes.T @ slopes
    return np.linalg.solve(normal, (np.nan_to_num(changes).T @ weights)[..., None])[..., 0].T
