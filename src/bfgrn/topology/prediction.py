"""The fitted circuit run forward, from the first cells of training or from new ones."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.genes import align, match_names
from bfgrn.data.knockouts import check_knockouts, knocked_out
from bfgrn.data.memory import require_rows
from bfgrn.data.names import find_column
from bfgrn.data.times import parse_times, time_text
from bfgrn.io.writing import as_table, users_columns
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.report.courses import draw_rows
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.solve.circuit import Circuit
from bfgrn.solve.simulation import as_anndata
from bfgrn.solve.solver import solve
from bfgrn.systems.system import System
from bfgrn.topology.expression import input_levels
from bfgrn.training.circuit import knockout_labels

POINTS = 11


def predict_cells(circuit: Circuit, measured: list[str], adata: AnnData | None, settings: Settings) -> Result:
    """One row for each start and time. Every row of `adata` is a start. Training had the genes `measured`."""
    system, start, inputs, (origin, end) = circuit.system, circuit.start, circuit.inputs, circuit.period
    if adata is not None:
        _check_conditions(system, measured, adata)
        system, start, inputs = _starts(circuit, adata)
        duration, origin = end - origin, _common_time(adata)
        end = origin + duration
    times = np.linspace(origin, end, POINTS)
    if settings.times is not None:
        times = np.unique(parse_times(settings.times))
    if not len(times) or not (times >= origin).all():
        raise BfgrnError(
            f"times={settings.times} needs one or more times, none before the start at {time_text(origin)}."
        )
    require_rows(len(start) * len(times), len(system.genes), "A prediction", "the number of times")
    states = solve(system, np.r_[origin, times], start, system.values(), inputs, circuit.scale, 1e-6)[:, 1:]
    rows = as_anndata(system, states, system.genes, times, inputs)
    figure = partial(draw_rows, rows)
    verdict = f"The circuit was solved from {len(start):,} of the first cells of training."
    if adata is not None:
        rows = AnnData(rows.X, _described(rows.obs, adata.obs, origin, settings), rows.var)
        verdict = (
            f"The circuit was solved from each of the {len(start):,} rows, from time {time_text(origin)}."
        )
    elif system.dosed:
        rows.obs["knockout"] = knockout_labels(system, inputs[rows.obs["series"], 0])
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


def _starts(circuit: Circuit, adata: AnnData) -> tuple[System, np.ndarray, np.ndarray]:
    """The system with a dose for each knockout, and the states [N, 1, G] and inputs [N, 1, I] of the rows."""
    genes, levels = circuit.system.genes, input_levels(adata, list(circuit.system.inputs))
    columns = align(adata, genes)
    start = np.full((adata.n_obs, len(genes)), np.nan)
    start[:, columns >= 0] = adata[:, columns[columns >= 0]].to_df()
    if np.isnan(start).any():
        note(
            f"{np.isnan(start).sum():,} values that were not measured start at the mean of training's first cells."
        )
    is_knocked = knocked_out(adata, genes)
    is_dosed = is_knocked.any(axis=0)
    start = np.where(np.isnan(start), circuit.start.mean(axis=(0, 1)), start) * ~is_knocked
    inputs = np.hstack([levels.to_numpy(float), ~is_knocked[:, is_dosed]])
    system = circuit.system.replace(dosed=tuple(np.array(genes, dtype=object)[is_dosed]))
    return system, start[:, None], inputs[:, None]
