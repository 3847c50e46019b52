"""Rows of AnnData gathered into series that are followed through time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.numbers import MISSING
from bfgrn.messages import BfgrnError, listed, suggest

NO_KNOCKOUT = {"", "none", "wt", "wildtype", "wild type", "wild-type", "control", "ctrl", "-"}


@dataclass
class Tracks:
    """N series of C cells, with O columns at up to T times. A shorter series repeats its last time, empty."""

    labels: pd.DataFrame  # a row per series: its `series` and, where each cell is a series, its `cell`
    columns: list[str]
    times: np.ndarray  # [N, T]
    values: np.ndarray  # [N, T, C, O], NaN where not measured
    knockouts: list[list[str]]  # the genes knocked out in each series
    place: tuple[np.ndarray, np.ndarray, np.ndarray]  # the series, time and cell index of each input row

    def name(self, series: int) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.labels.iloc[series].items() if value)

    def gridded(self, column: np.ndarray) -> np.ndarray:
        """A number for each input row as [N, T, C], NaN where there is no row."""
        grid = np.full(self.values.shape[:3], np.nan)
        grid[self.place] = column
        return grid


def gather_tracks(
    adata: AnnData, times: np.ndarray, cells: int | None, apart: Mapping[str, np.ndarray] | None = None
) -> Tracks:
    """`cells` is the size of the tissue; with None, each tracked cell is a series of its own.

    Rows that differ in one of the labels in `apart` belong to different series too.
    """
    obs = adata.obs
    labels = pd.DataFrame(
        {"series": obs[keys.SERIES].to_numpy(str) if keys.SERIES in obs else ["0"] * len(obs)}
    )
    if cells is None and keys.CELL in obs:
        labels["cell"] = obs[keys.CELL].to_numpy(str)
    labels = labels.assign(**apart or {})
    # Sorted, so that the order of the rows changes nothing.
    series = labels.groupby(list(labels), sort=True).ngroup().to_numpy()
    cell = _cell_numbers(obs, cells) if cells else np.zeros(len(obs), dtype=int)
    step = pd.Series(times).groupby(series).rank(method="dense").to_numpy(int) - 1
    count = series.max() + 1

    grid = np.full((count, step.max() + 1), -np.inf)
    grid[series, step] = times
    values = np.full((*grid.shape, cells or 1, adata.n_vars), np.nan)
    values[series, step, cell] = adata.to_df().to_numpy(float)
    tracks = Tracks(
        labels=labels.iloc[np.unique(series, return_index=True)[1]].reset_index(drop=True),
        columns=list(adata.var_names),
        times=np.maximum.accumulate(grid, axis=1),
        values=values,
        knockouts=[[] for _ in range(count)],
        place=(series, step, cell),
    )
    _refuse_repeats(tracks, times)
    if keys.KNOCKOUT in obs:
        tracks.knockouts = _knockouts(obs, tracks)
    return tracks


def _cell_numbers(obs: pd.DataFrame, cells: int) -> np.ndarray:
    if keys.CELL not in obs:
        if cells == 1:
            return np.zeros(len(obs), dtype=int)
        raise BfgrnError(
            f"The system is a tissue of {cells} cells, but the data has no cell column. "
            "Name it with data.cell_key, or set tissue.cells=1."
        )
    given = obs[keys.CELL].astype(str)
    numbers = pd.to_numeric(given, errors="coerce")
    if len(strangers := given[~numbers.isin(range(cells))].unique()):
        raise BfgrnError(
            f"The tissue's cells are numbered 0 to {cells - 1}, but the data also has: {listed(strangers)}. "
            "Number the cells from 0, or change tissue.cells."
        )
    return numbers.to_numpy(int)


def _refuse_repeats(tracks: Tracks, times: np.ndarray) -> None:
    is_repeat = pd.MultiIndex.from_arrays(tracks.place).duplicated()
    if is_repeat.any():
        row = int(is_repeat.argmax())
        cell = f", cell {tracks.place[2][row]}" if tracks.values.shape[2] > 1 else ""
        raise BfgrnError(
            f"There are two rows for {tracks.name(tracks.place[0][row])}{cell} at time {times[row]:g} (the second "
            f"is data row {row + 1}). Tell replicates apart with data.series_key, or tracked cells with data.cell_key."
        )


def _knockouts(obs: pd.DataFrame, tracks: Tracks) -> list[list[str]]:
    texts = obs[keys.KNOCKOUT].astype(object).fillna("").to_numpy(str)
    knockouts = []
    for series, entries in pd.Series(texts).groupby(tracks.place[0]).unique().items():
        choices = {tuple(split_genes(entry)) for entry in entries if entry}
        if len(choices) > 1:
            raise BfgrnError(
                f"{tracks.name(series)} has several knockouts: {listed(entries)}. "
                "Add the knockout column to data.series_key, so that each is a series of its own."
            )
        knockouts.append(list(choices.pop()) if choices else [])
    return knockouts


def input_column(obs: pd.DataFrame, name: str) -> np.ndarray:
    """The level of a system's input in each row; NaN where it is empty."""
    if name not in obs:
        raise BfgrnError(
            f"The system's input '{name}' is not a column of the data. {suggest(name, obs.columns)}"
        )
    entries = obs[name].astype(object)
    levels = pd.to_numeric(entries, errors="coerce")
    if len(
        texts := [
            text
            for text in entries[levels.isna()].dropna().unique()
            if str(text).strip().casefold() not in MISSING
        ]
    ):
        raise BfgrnError(
            f"The column '{name}' holds {listed(map(repr, texts), 3)}. Write plain numbers, all in one unit."
        )
    return levels.to_numpy(float)


def knockout_names(obs: pd.DataFrame) -> pd.Series:
    """The genes knocked out in each row, joined by spaces."""
    if keys.KNOCKOUT not in obs:
        return pd.Series([""] * len(obs))
    entries = pd.Series(obs[keys.KNOCKOUT].astype(object).fillna("").to_numpy())
    return entries.map({entry: " ".join(split_genes(entry)) for entry in entries.unique()})


def split_genes(entry: str) -> list[str]:
    """The genes in an entry of the knockout column, such as `u`, `u+v` or `WT`."""
    if entry.strip().casefold() in NO_KNOCKOUT:
        return []
    return sorted(filter(None, re.split(r"[\s,;+|]+", entry)))
