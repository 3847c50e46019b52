"""The fitted circuit run forward, from the first cells of training or from new ones."""

from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.genes import align
from bfgrn.data.times import parse_times
from bfgrn.data.transform import Transform
from bfgrn.data.writing import as_table
from bfgrn.dynamics.circuit import Circuit
from bfgrn.dynamics.simulation import as_anndata
from bfgrn.dynamics.solver import solve
from bfgrn.dynamics.system import System
from bfgrn.dynamics.system_file import adjust
from bfgrn.messages import BfgrnError, listed, note
from bfgrn.report.courses import draw_rows
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.tasks.topology.expression import input_levels, knocked_out

POINTS = 11


def predict_cells(
    circuit: Circuit, transform: dict[str, Any], adata: AnnData | None, settings: Settings
) -> Result:
    """One row for each start and time. Every row of `adata` is a start."""
    system, start, inputs, (origin, end) = circuit.system, circuit.start, circuit.inputs, circuit.period
    if adata is not None:
        system, start, inputs = _starts(circuit, Transform.from_dict(transform), adata)
        duration, origin = end - origin, _common_time(adata)
        end = origin + duration
    system = adjust(system, settings.parameters)
    times = (
        np.linspace(origin, end, POINTS) if settings.times is None else np.unique(parse_times(settings.times))
    )
    if not len(times) or not (times >= origin).all():
        raise BfgrnError(
            f"times={settings.times} needs one or more times, none before the start at {origin:g}."
        )
    states = solve(system, np.r_[origin, times], start, system.values(), inputs, circuit.scale, 1e-6)[:, 1:]
    rows = as_anndata(system, states, system.genes, times, inputs)
    verdict = f"The circuit was solved from {len(start):,} of the first cells of training."
    if adata is not None:
        rows.obs[keys.START_ROW] = adata.obs_names[rows.obs["series"]]
        verdict = f"The circuit was solved from each of the {len(start):,} rows, from time {origin:g}."
    result = Result([f"{verdict} The values are on the scale of system.yaml (transform {system.transform})."])
    result.arrays["predictions.h5ad"] = rows
    result.tables["predictions.csv"] = as_table(rows)
    result.figures["Predicted courses"] = partial(draw_rows, rows)
    return result


def _common_time(adata: AnnData) -> float:
    """When the rows were measured; 0 if they do not say."""
    times = adata.obs[keys.TIME].dropna().unique() if keys.TIME in adata.obs else []
    if len(times) > 1:
        found = listed(f"{time:g}" for time in sorted(times))
        raise BfgrnError(
            f"The rows to start from are at several times ({found}). Give those "
            "of one time, or drop the time column to count from each row."
        )
    return float(times[0]) if len(times) else 0.0


def _starts(circuit: Circuit, transform: Transform, adata: AnnData) -> tuple[System, np.ndarray, np.ndarray]:
    genes, levels = circuit.system.genes, input_levels(adata, list(circuit.system.inputs))
    adata = transform.replay(adata)
    columns = align(adata, genes)
    start = np.where(
        columns < 0, np.nan, adata[:, np.unique(columns.clip(0))].to_df()[adata.var_names[columns.clip(0)]]
    )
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
