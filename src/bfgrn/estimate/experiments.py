"""A table read as experiments on a system: its columns, its scale and its series."""

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.names import names_time
from bfgrn.data.roles import as_labels, as_list
from bfgrn.data.scales import Scale
from bfgrn.data.times import held_out_rows, require_times, time_unit
from bfgrn.data.tracks import Tracks, gather_tracks, input_column, knockout_names, split_genes
from bfgrn.data.transform import Transform
from bfgrn.estimate.standard_errors import error_columns
from bfgrn.messages import BfgrnError, listed, note, suggest
from bfgrn.settings import DataSettings
from bfgrn.systems.system import System


def key_columns(system: System) -> list[str]:
    """The columns that a system may read besides its outputs."""
    named = [column for column in system.varies_by.values() if column not in ("series", "cell")]
    return list(
        dict.fromkeys(
            [*system.inputs, *named, *["condition"] * bool(system.conditions), *error_columns(system)]
        )
    )


def check_columns(adata: AnnData, system: System, settings: DataSettings) -> None:
    """Stop at a column that the system lacks, and at a gene that would wrongly count as unmeasured."""
    if isinstance(settings.genes, int):
        raise BfgrnError(
            f"data.genes={settings.genes} picks variable genes, but a system names its own. List them."
        )
    choices, columns = system.names, system.spelled(list(adata.var_names))
    if strangers := [name for name in columns if name not in choices]:
        raise BfgrnError(
            f"The data has {listed(strangers)}, which the system lacks. {suggest(strangers[0], choices)} "
            "Leave columns out with data.ignore=[...], or pick them with data.genes=[...]. "
            f"Standard errors go in a column such as {choices[0]}_se."
        )
    if (
        keys.KNOCKOUT not in adata.obs
        and "knockout" in adata.obs
        and "knockout" not in as_list(settings.ignore)
    ):
        named = [
            gene for entry in adata.obs["knockout"].dropna().unique() for gene in split_genes(str(entry))
        ]
        if set(system.spelled(named)) & set(system.genes):
            raise BfgrnError(
                "The column 'knockout' names genes. Set data.knockout_key=knockout, or data.ignore=knockout."
            )
    accounted = {
        *columns,
        *as_list(settings.ignore),
        *as_list(settings.series_key),
        settings.time_column,
        settings.cell_key,
    }
    if settings.genes is None and (
        aside := [name for name in choices if name in adata.obs and name not in accounted]
    ):
        raise BfgrnError(
            f"The system has '{aside[0]}', but that column was not read as a gene, because of its name or because "
            "it holds text. List the measured columns in data.genes=[...], or this one in data.ignore."
        )


def transformed(adata: AnnData, system: System, settings: DataSettings) -> tuple[AnnData, Transform | None]:
    """`adata` on the scale of the equations, which `auto` takes to be its own.

    A system that was cut from a data set brings the transform for counts, and ignores that set's other genes.
    """
    method: str = settings.transform
    if method == "auto":
        method = system.transform if system.transform and Scale.of(adata).kind == "counts" else "none"
    transform = None if method == "none" else Transform.choose(adata, method)
    adata = transform.apply(adata) if transform else adata
    adata = unlogged(adata) if is_logged(system, transform) else adata
    if system.time_unit and (unit := time_unit(adata, settings)) not in ("", system.time_unit):
        raise BfgrnError(
            f"The times are in {unit}, but the system's time_unit is {system.time_unit}. Convert them."
        )
    is_known = np.isin(system.spelled(list(adata.var_names)), system.names)
    if system.transform and is_known.any() and not is_known.all():
        note(f"Not in the system, and left out: {listed(adata.var_names[~is_known])}.")
        adata = adata[:, is_known].copy()
    return adata, transform


def is_logged(system: System, transform: Transform | None) -> bool:
    """Whether the equations are of amounts, and so are compared with the data as log(1 + amount)."""
    return transform is not None and system.transform in (None, "none")


def unlogged(adata: AnnData) -> AnnData:
    amounts = adata.copy()
    amounts.X = np.expm1(adata.to_df().to_numpy(float))
    return amounts


def held_out(adata: AnnData, settings: DataSettings) -> np.ndarray:
    """The rows that a fit must not see: those at `data.holdout_times`, and those marked as test rows."""
    is_test = (adata.obs[keys.GIVEN_SPLIT] == "test").to_numpy() if keys.GIVEN_SPLIT in adata.obs else False
    return held_out_rows(adata, settings) | is_test


def tracks_of(adata: AnnData, system: System, settings: DataSettings) -> Tracks:
    """Series are told apart by their condition too, and by each column that a parameter varies by."""
    check_columns(adata, system, settings)
    obs, times = adata.obs, _times(adata, system, settings)
    columns = {column: column for column in system.varies_by.values() if column not in ("series", "cell")}
    if keys.CONDITION in obs or (system.conditions and "condition" in obs):
        columns["condition"] = keys.CONDITION if keys.CONDITION in obs else "condition"
    apart = {name: _labels(obs, column) for name, column in columns.items() if column in obs}
    if np.isinf(times).any() and system.cells == 1:
        apart["steady_sample"] = _steady_samples(obs, times, system, apart)
    tracks = gather_tracks(adata, times, system.cells if system.tissue else None, apart)
    tracks.columns = system.spelled(tracks.columns)
    return tracks


def _times(adata: AnnData, system: System, settings: DataSettings) -> np.ndarray:
    """A table of doses or conditions that has no times is one of steady states."""
    obs = adata.obs
    treatments = [name for name in (*key_columns(system), keys.CONDITION, keys.KNOCKOUT) if name in obs]
    treatments = [
        name for name in treatments if name not in error_columns(system) and obs[name].nunique(False) > 1
    ]
    is_timed = keys.TIME in obs or any(names_time(name) for name in obs if name not in system.inputs)
    if is_timed or not treatments or settings.time_key != DataSettings.time_key:
        return require_times(adata, settings, steady=True)
    note("The data has no time column, so each row is taken to be at steady state.")
    return np.full(len(obs), np.inf)


def _labels(obs: pd.DataFrame, column: str) -> np.ndarray:
    labels = as_labels(obs[column])
    if labels.isna().any():
        name = column.removeprefix("bfgrn_")
        raise BfgrnError(
            f"The column '{name}' is empty in data row {labels.isna().argmax() + 1}. Fill it in."
        )
    return np.asarray(labels, dtype=str)


def _steady_samples(
    obs: pd.DataFrame, times: np.ndarray, system: System, apart: dict[str, np.ndarray]
) -> np.ndarray:
    """Where a series has steady states alone, each row is an experiment of its own. These labels number them."""
    series = [obs[key].to_numpy(str) for key in (keys.SERIES, keys.CELL) if key in obs] + list(apart.values())
    is_steady = pd.Series(np.isinf(times)).groupby(series or np.zeros(len(obs))).transform("all")
    treatment = [input_column(obs, name) for name in system.inputs if name in obs]
    order = np.lexsort([*treatment[::-1], knockout_names(obs).to_numpy(str)]).argsort()
    return np.where(is_steady, np.char.zfill(order.astype(str), len(str(len(obs)))), "")
