"""Rows gathered into series, each with its start, and the knots that later times are interpolated from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.bfreg.cells import dense_rows
from bfgrn.bfreg.conditions import condition_names
from bfgrn.data.matrices import Matrix
from bfgrn.data.tracks import gather_tracks
from bfgrn.messages import BfgrnError, listed

MOST_KNOTS = 16
SAME_KNOT = 1e-5  # times since the start that differ by less than this share are one


@dataclass(frozen=True)
class Series:
    """N series with up to T times each. The first time is the start."""

    rows: np.ndarray  # [N, T] of the input; -1 after the end of a shorter series
    times: np.ndarray  # [N, T]
    values: np.ndarray  # [N, T, genes] on the model's scale, NaN where not measured
    group: np.ndarray  # [N]; a series of no group is a group of its own

    @classmethod
    def gather(cls, adata: AnnData, values: Matrix, times: np.ndarray) -> "Series":
        obs = adata.obs.filter([keys.SERIES, keys.CELL]).reset_index(drop=True).rename(index=str)
        tracks = gather_tracks(AnnData(dense_rows(values, np.arange(adata.n_obs)).numpy(), obs), times, None)
        rows = np.full(tracks.times.shape, -1)
        rows[tracks.place[:2]] = np.arange(adata.n_obs)
        names = condition_names(adata)
        if (mixed := ((names[rows] != names[rows[:, :1]]) & (rows >= 0)).any(1)).any():
            index = int(mixed.argmax())
            found = pd.unique(names[rows[index][rows[index] >= 0]])
            raise BfgrnError(
                f"{tracks.name(index)} has several conditions: {listed(found)}. "
                "Give all rows of a series its condition, the first too, or add the condition to data.series_key."
            )
        group = -1 - np.arange(len(rows))
        if keys.GROUP in adata.obs:
            given = adata.obs[keys.GROUP].cat.codes.to_numpy()[rows[:, 0]]
            group = np.where(given >= 0, given, group)
        return cls(rows, tracks.times, tracks.values[:, :, 0].astype(np.float32), pd.factorize(group)[0])

    def among(self, rows: np.ndarray) -> np.ndarray:
        """[N, T]: which entries are among these rows of the input."""
        return np.isin(self.rows, rows)

    def starts(self, usable: np.ndarray, pool: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each series' level and its own offset from it, both [N, genes]; their sum is the start.

        The level is the mean start of its group's `usable` series with `pool`, and otherwise its own start.
        """
        own = np.where(usable[:, None], self.values[:, 0], np.nan)
        level = pd.DataFrame(own).groupby(self.group).transform("mean").to_numpy(own.dtype) if pool else own
        return level, np.nan_to_num(own - level)


def choose_knots(elapsed: np.ndarray) -> list[float]:
    """The times since the start that were measured or, where there are many, their quantiles."""
    knots = np.unique(elapsed)
    knots = knots[np.diff(knots, prepend=0) > SAME_KNOT * knots]
    knots = np.array([float(f"{knot:.10g}") for knot in knots])  # 0.3 − 0.1 is 0.2
    return (knots if len(knots) <= MOST_KNOTS else np.quantile(knots, np.linspace(0, 1, MOST_KNOTS))).tolist()


def knot_weights(elapsed: np.ndarray, knots: list[float]) -> np.ndarray:
    """[..., knots]: linear interpolation of a change that is 0 at the start, and constant after the last knot."""
    columns = [np.interp(elapsed, [0, *knots], np.r_[0, unit]) for unit in np.eye(len(knots))]
    return np.stack(columns, axis=-1).astype(np.float32)
