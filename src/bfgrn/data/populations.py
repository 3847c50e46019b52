"""Rows of AnnData gathered into snapshots: cells measured once, at one time and under one condition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.tracks import input_column, knockout_names
from bfgrn.messages import BfgrnError, suggest, warn

FEWEST_CELLS = 5


@dataclass
class Snapshot:
    time: float
    condition: int
    values: Any  # [n, O], an array or a tensor; a column is NaN in every cell or in none
    replicates: Any  # [n], numbered from 0
    is_held_out: bool = False


@dataclass
class Populations:
    columns: list[str]
    snapshots: list[Snapshot]
    inputs: np.ndarray  # [Q conditions, I]
    knockouts: list[list[str]]  # of each condition
    replicate_count: int


def gather_populations(
    adata: AnnData, times: np.ndarray, inputs: Sequence[str], is_held_out: np.ndarray
) -> Populations:
    """Cells that lack different genes form different snapshots, so that nothing has to be filled in."""
    obs, values = adata.obs, adata.to_df().to_numpy(float)
    condition, levels, knockouts = conditions_of(obs, inputs)
    replicate = (
        pd.factorize(obs[keys.SERIES], sort=True)[0] if keys.SERIES in obs else np.zeros(len(obs), int)
    )

    gaps = np.unique(np.packbits(np.isnan(values), axis=1), axis=0, return_inverse=True)[1].ravel()
    groups = pd.Series(times).groupby([times, condition, gaps, is_held_out]).indices.values()
    usable = [rows for rows in groups if np.isfinite(values[rows[0]]).any()]
    # Sorted, so that the order of the rows changes nothing.
    kept = [rows[np.lexsort(values[rows].T)] for rows in usable if len(rows) >= FEWEST_CELLS]
    if (left_out := sum(map(len, usable)) - sum(map(len, kept))) > len(obs) / 2:
        raise BfgrnError(
            f"Most rows share their time, condition and measured genes with fewer than {FEWEST_CELLS} others, so they "
            "form no populations. Round the times, or use task=trajectory for time courses."
        )
    if left_out:
        warn(
            f"{left_out} cells are left out: fewer than {FEWEST_CELLS} share their time, condition and measured genes."
        )
    return Populations(
        columns=list(adata.var_names),
        snapshots=[
            Snapshot(
                float(times[r[0]]), int(condition[r[0]]), values[r], replicate[r], bool(is_held_out[r[0]])
            )
            for r in kept
        ],
        inputs=levels,
        knockouts=knockouts,
        replicate_count=int(replicate.max()) + 1,
    )


def conditions_of(obs: pd.DataFrame, inputs: Sequence[str]) -> tuple[np.ndarray, np.ndarray, list[list[str]]]:
    """Each row's condition, and the inputs [Q, I] and knocked-out genes of the Q conditions."""
    design = pd.DataFrame(
        {index: _input(obs, name) for index, name in enumerate(inputs)}, index=range(len(obs))
    )
    design["knockout"] = knockout_names(obs)
    condition = design.groupby(list(design)).ngroup().to_numpy()
    distinct = design.iloc[np.unique(condition, return_index=True)[1]]
    return (
        condition,
        distinct.drop(columns="knockout").to_numpy(float),
        [entry.split() for entry in distinct["knockout"]],
    )


def _input(obs: pd.DataFrame, name: str) -> np.ndarray:
    levels = input_column(obs, name)
    if np.isnan(levels).any():
        raise BfgrnError(
            f"The input '{name}' is not a number in data row {np.isnan(levels).argmax() + 1}. Fill it in."
        )
    return levels


def input_levels(adata: AnnData, names: list[str]) -> pd.DataFrame:
    """The levels of inputs, whose columns may stand among the genes or in `obs`."""
    if missing := [name for name in names if name not in adata.obs and name not in adata.var_names]:
        choices = suggest(missing[0], [*adata.obs, *adata.var_names])
        raise BfgrnError(f"The data, or data.genes if you gave it, lacks the input '{missing[0]}'. {choices}")
    obs = adata.obs.assign(**adata[:, adata.var_names.isin(names)].to_df())
    condition, levels, _ = conditions_of(obs, names)
    return pd.DataFrame(levels[condition], columns=names)
