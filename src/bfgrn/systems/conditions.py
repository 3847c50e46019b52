"""What is done to each series: when it starts, and its inputs and doses through time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bfgrn.systems.kernels import Array, namespace

Level = float | Mapping[float, float]  # throughout, or from each of some times on and 0 before the first


class Schedule(NamedTuple):
    """The levels of one input in some of N series."""

    input: int
    times: np.ndarray  # [N, K]
    levels: np.ndarray  # [N, K + 1, C]: the first before those times, and then one from each on
    series: np.ndarray  # [N], whether each has it

    @classmethod
    def of(cls, index: int, level: Level, series: np.ndarray, cells: int) -> "Schedule":
        times = sorted(level) if isinstance(level, Mapping) else []
        levels = [0.0, *(level[time] for time in times)] if isinstance(level, Mapping) else [level]
        shape = len(series), len(levels), cells
        grid = np.tile(np.array(times, float), (len(series), 1))
        return cls(index, grid, np.broadcast_to(np.array(levels, float)[:, None], shape), series)

    @property
    def first_change(self) -> np.ndarray:
        """[N]; inf where there is none."""
        is_change = (np.diff(self.levels, axis=1) != 0).any(axis=2) & self.series[:, None]
        return np.asarray(np.where(is_change, self.times, np.inf).min(axis=1, initial=np.inf))


@dataclass
class Conditions:
    """For N series of C cells. The I inputs are the system's own, and then a dose for each gene in `dosed`."""

    since: Array  # [N, K]: the start of the series, then each time at which an input changes; inf pads
    inputs: Array  # [N, K, C, I], from each of those times on
    before: Array  # [N, C, I], until the start
    is_settled: Array  # [N], whether the series starts from its steady state under `before`

    @classmethod
    def constant(cls, inputs: np.ndarray, origin: np.ndarray | float = 0.0) -> "Conditions":
        """With `inputs` [N, C, I] throughout."""
        since = np.broadcast_to(origin, len(inputs)).astype(float)[:, None]
        return cls(since, inputs[:, None], inputs, np.zeros(len(inputs), bool))

    def __len__(self) -> int:
        return len(self.since)

    def __getitem__(self, series: np.ndarray | slice) -> "Conditions":
        return Conditions(*(part[series] for part in vars(self).values()))

    @property
    def origin(self) -> Array:
        """[N]"""
        return self.since[:, 0]

    @property
    def initial_inputs(self) -> Array:
        """[N, C, I]: those that the system's `initial` values are worked out with."""
        return namespace(self.since).where(self.is_settled[:, None, None], self.before, self.inputs[:, 0])

    def at(self, times: Array) -> Array:
        """The inputs [N, ..., C, I] at `times` [N, ...]."""
        piece = (times.reshape(len(self), -1, 1) >= self.since[:, None]).sum(-1)
        levels = namespace(self.since).concatenate([self.before[:, None], self.inputs], 1)
        return levels[np.arange(len(self))[:, None], piece].reshape(*times.shape, *self.before.shape[1:])

    def keys(self, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A row for each series, which is the same where the series are treated alike in the inputs `columns`."""
        parts = self.since, self.inputs[..., columns], self.before[..., columns], self.is_settled
        return np.hstack([part.reshape(len(self), -1) for part in parts])

    def with_schedule(self, schedule: Schedule) -> "Conditions":
        index, times, levels, chosen = *schedule[:3], schedule.series[:, None]
        origin, rows = self.since[:, :1], np.arange(len(self))[:, None]
        since = np.sort(np.hstack([self.since, np.maximum(times, origin)]), axis=1)
        inputs, before = self.at(since), self.before.copy()
        own = levels[rows, (since[..., None] >= times[:, None]).sum(-1)]
        inputs[..., index] = np.where(chosen[..., None], own, inputs[..., index])
        earlier = levels[rows, (origin > times).sum(-1, keepdims=True)][:, 0]
        before[..., index] = np.where(chosen, earlier, before[..., index])

        is_change = np.c_[np.ones(len(self), bool), (np.diff(inputs, axis=1) != 0).any(axis=(2, 3))]
        order = np.argsort(~is_change, axis=1, kind="stable")[:, : is_change.sum(axis=1).max()]
        is_kept = is_change[rows, order]
        order = np.where(is_kept, order, -1)
        return Conditions(
            np.where(is_kept, since[rows, order], np.inf), inputs[rows, order], before, self.is_settled
        )

    def from_earlier(self, origin: np.ndarray) -> "Conditions":
        """Starting at `origin` [N], under the inputs `before` until the present start."""
        if not (is_moved := origin < self.origin).any():
            return self
        first = np.where(is_moved[:, None, None], self.before, self.inputs[:, 0])
        inputs = np.concatenate([first[:, None], self.inputs], axis=1)
        return replace(self, since=np.c_[np.minimum(origin, self.origin), self.since], inputs=inputs)

    def with_columns(self, added: int, factors: np.ndarray) -> "Conditions":
        """With `added` more doses of 1, and then all inputs multiplied by `factors` [N, I] or [I]."""

        def widened(levels: np.ndarray) -> np.ndarray:
            wide = np.concatenate([levels, np.ones((*levels.shape[:-1], added))], axis=-1)
            return wide * factors.reshape(-1, *[1] * (wide.ndim - 2), wide.shape[-1])

        return replace(self, inputs=widened(self.inputs), before=widened(self.before))
