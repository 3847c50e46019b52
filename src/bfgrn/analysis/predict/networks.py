"""The fitted circuit run forward, from the first cells of training or from new ones."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.genes import align, match_names
from bfgrn.data.knockouts import check_knockouts, knocked_out
from bfgrn.data.memory import require_rows
from bfgrn.data.names import find_column
from bfgrn.data.populations import input_levels
from bfgrn.data.times import time_text, wanted_times
from bfgrn.io.writing import as_table, users_columns
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.report.courses import draw_rows
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.system import System
from bfgrn.systems.treatments import with_doses

POINTS = 11


def predict_network(fitted: FittedSystem, adata: AnnData | None, settings: Settings) -> Result:
    """One row for each start and time. Every row of `adata` is a start."""
    if adata is not None:
        _check_conditions(fitted.system, fitted.blueprint["transform"]["genes"], adata)
        fitted = _from_rows(fitted, adata)
    system, start, origin = fitted.system, fitted.start, fitted.conditions.origin[0]
    times = wanted_times(settings.times, steady=True)
    times = np.linspace(origin, fitted.end, POINTS) if times is None else times
    if times[0] < origin:
        raise BfgrnError(
            f"times={settings.times} needs one or more times, none before the start at {time_text(origin)}."
        )
    require_rows(len(start) * len(times), len(system.genes), "A prediction", "the number of times")
    rows = fitted.rows(fitted.simulate(times, 1e-6), system.genes, times)
    figure = partial(draw_rows, rows, system.inputs)
    verdict = f"The circuit was solved from {len(start):,} of the first cells of training."
    if adata is not None:
        rows = AnnData(rows.X, _described(rows.obs, adata.obs, origin, settings), rows.var)
        verdict = (
            f"The circuit was solved from each of the {len(start):,} rows, from time {time_text(origin)}."
        )
    elif system.dosed:
        rows.obs["knockout"] = np.array(fitted.knockouts())[rows.obs["series"]]
    return Result(
        [f"{verdict} The values are on the scale of system.yaml (transform {system.transform})."],
        tables={"predictions.csv": as_table(rows)},
        figures={"Predicted courses": figure},
        arrays={"predictions.h5ad": rows},
    )


def _described(solved: pd.DataFrame, starts: pd.DataFrame, origin: float, settings: Settings) -> pd.DataFrame:
    """`solved` with the user's columns of the row that each of its series started from, but at its own times."""
    own = users_columns(starts).iloc[solved["series"]]
    obs = solved.copy()
    for name, column in own.drop(columns=solved.columns.drop(["series", "cell"]), errors="ignore").items():
        obs[name] = column.array
    obs[find_column(settings.data.time_column, own.columns) or "time"] = solved["time"]
    return obs.assign(**{keys.START_ROW: own.index.to_numpy(), keys.START_TIME: origin})


def _common_time(adata: AnnData) -> float:
    """When the rows were measured; 0 if they do not say."""
    times = adata.obs[keys.TIME].dropna().unique() if keys.TIME in adata.obs else []
    if len(times) > 1:
        found = listed(map(time_text, sorted(times)))
        raise BfgrnError(
            f"The rows to start from are at several times ({found}). Give those "
            "of one time, or drop the time column to count from each row."
        )
    return float(times[0]) if len(times) else 0.0


def _check_conditions(system: System, measured: list[str], adata: AnnData) -> None:
    """Say where the rows ask for a condition that the circuit will not give them."""
    knockouts = np.array(check_knockouts(adata, measured), dtype=object)
    if len(outside := knockouts[match_names(list(knockouts), system.genes) < 0]):
        warn(
            f"The circuit does not hold {listed(outside)}, so that knockout changes nothing. "
            "Train again with it in task.around."
        )
    for name in sorted(system.parameters.keys() & {*adata.obs, *adata.var_names}):
        note(
            f"The column '{name}' is not read: the circuit holds that input at {system.parameters[name]:g}. "
            f"parameters.{name}=VALUE changes it."
        )


def _from_rows(fitted: FittedSystem, adata: AnnData) -> FittedSystem:
    """With each row as a start, under its own inputs and knockouts, for as long as training's experiments ran."""
    genes, levels = fitted.system.genes, input_levels(adata, list(fitted.system.inputs))
    columns = align(adata, genes)
    start = np.full((adata.n_obs, len(genes)), np.nan)
    start[:, columns >= 0] = adata[:, columns[columns >= 0]].to_df()
    if np.isnan(start).any():
        note(
            f"{np.isnan(start).sum():,} values that were not measured start at the mean of training's first cells."
        )
    start, origin = np.where(np.isnan(start), fitted.start.mean(axis=(0, 1)), start), _common_time(adata)
    doses = {
        gene: ~lacks for gene, lacks in zip(genes, knocked_out(adata, genes).T, strict=True) if lacks.any()
    }
    conditions = Conditions.constant(levels.to_numpy(float)[:, None], origin)
    system, conditions = with_doses(fitted.system.replace(dosed=()), conditions, doses)
    labels, end = pd.DataFrame(index=range(len(start))), origin + fitted.end - fitted.conditions.origin[0]
    return FittedSystem(system, conditions, start[:, None], labels, end, fitted.scale).restarted()
