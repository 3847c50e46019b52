"""Simulated measurements of a system."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.analysis.fitted import FittedSystem
from bfgrn.analysis.planning import condition_names, planned, started
from bfgrn.data.memory import require_rows
from bfgrn.io.writing import as_table
from bfgrn.messages import BfgrnError, suggest
from bfgrn.report.courses import draw_rows
from bfgrn.report.populations import draw_cells
from bfgrn.report.result import Result
from bfgrn.report.units import Units
from bfgrn.settings import Settings, SimulationSettings
from bfgrn.solve.ode import SolverError
from bfgrn.systems.files import load_system
from bfgrn.systems.system import System

MOST_VALUES = 500_000_000
RANDOM_CELLS = 256  # that an analysis of a system starts from
TOLERANCE = 1e-10
CELL_TOLERANCE = 1e-7  # of snapshots, in which the sampling of cells errs by far more


def describe_simulation(settings: Settings) -> Result:
    """The result of `bfgrn simulate`."""
    system, design = load_system(settings), settings.simulation
    adata = simulate(system, design, settings.seed)
    relative = f" and relative noise {design.relative_noise:g}" * bool(design.relative_noise)
    verdict = [
        f"Simulated {adata.obs['series'].nunique()} series of {design.snapshot_cells or system.cells} cell(s) "
        f"at {adata.obs['time'].nunique()} times, with measurement noise {design.noise:g}{relative}."
    ]
    if _starts_exactly(system, design):
        verdict.append(
            "The first time point holds every gene without noise; data.exact_start=true tells a fit so."
        )
    draw = partial(draw_cells, adata) if design.snapshot_cells else partial(draw_rows, adata, system.inputs)
    return Result(
        verdict,
        metrics={"rows": adata.n_obs},
        tables={"data.csv": as_table(adata)},
        figures={"Simulated data": draw},
        arrays={"data.h5ad": adata},
    ).in_units(Units.of_system(system))


def simulate(
    system: System, settings: SimulationSettings, seed: int, parameters: np.ndarray | None = None
) -> AnnData:
    """One row per series, cell and time. Genes that are not measured are empty, but for an exact start.

    `parameters` [N, P] gives each series values of its own, in place of the system's.
    """
    _check(system, settings)
    random, times = np.random.default_rng(seed), _times(settings)
    series, sampled = planned(system, settings), times
    if (
        not settings.snapshot_cells
    ):  # a change between two samples gets an empty row, so that the table tells of it
        changes = [time for level in settings.inputs.values() if isinstance(level, dict) for time in level]
        times = np.union1d(
            times, [time for time in changes if series.conditions.origin.min() <= time < times[-1]]
        )
    if cells := settings.snapshot_cells:
        series = series[np.arange(len(series.start)).repeat(cells)]
    # Measuring destroys a cell of a snapshot, so each time has cells of its own.
    parts = [
        started(series, settings, random, parameters).states(
            own, CELL_TOLERANCE if cells else TOLERANCE, parameters, random
        )
        for own in (times[:, None] if cells else [times])
    ]
    states, is_exact = np.hstack(parts) if cells else parts[0], _starts_exactly(system, settings)

    measured = settings.genes or list(system.observables or system.genes)
    names = list(dict.fromkeys([*system.genes, *measured] if is_exact else measured))
    values = _noisy(series.observe(states, times, names, parameters), names, system, settings, random)
    if hidden := [index for index, name in enumerate(names) if name not in measured]:
        values[..., hidden] = np.nan
    if is_exact:
        values[:, 0, :, : len(system.genes)] = states[:, 0]
    values[:, ~np.isin(times, sampled)] = np.nan

    adata = series.rows(values, names, times)
    if cells:
        adata.obs = adata.obs.drop(columns="cell")
    if settings.knockout:
        adata.obs["knockout"] = pd.Categorical([",".join(settings.knockout)] * adata.n_obs)
    if parameters is None:
        unknowns = system.unknowns(series.labels)[0]
        adata.uns[keys.TRUE_PARAMETERS] = system.parameters | dict(
            zip(unknowns, system.values(unknowns).tolist(), strict=True)
        )
    return adata


def with_random_starts(system: System, settings: Settings) -> FittedSystem:
    """What `analyze` studies of a system: the condition and the random initial states that `simulate` would use."""
    design = settings.simulation
    design = replace(design, conditions=condition_names(system, design)[0] or None)
    count = max(design.series, RANDOM_CELLS // system.cells, 8)
    check_size(system, count * system.cells, "simulation.series")
    series = planned(system, replace(design, series=count, times=None))[np.zeros(count, int)]
    series = started(series, design, np.random.default_rng(settings.seed))
    try:
        states = series[:8].states(np.linspace(0, design.end, 11), 1e-7)
    except SolverError:
        states = series.start[:, None]  # it may still have unstable states
    # A gene that dies away is sized by where it came from.
    late, overall = (
        np.sqrt(np.mean(part**2, axis=(0, 1, 2))) for part in (states[:, len(states[0]) // 2 :], states)
    )
    return replace(
        series.pinned(), scale=np.where(late > 1e-7 * overall, late, np.where(overall > 0, overall, 1.0))
    )


def check_size(system: System, rows: int, keys: str) -> None:
    """Stop at a simulation of more `rows` than there is room for. The settings `keys` would lower them."""
    if (size := rows * len(system.genes)) > MOST_VALUES:
        raise BfgrnError(
            f"This simulation has {size:,} values, and the limit is {MOST_VALUES:,}. Lower {keys}."
        )
    require_rows(rows, len(system.genes), "A simulation", keys)


def _noisy(
    exact: np.ndarray,
    names: list[str],
    system: System,
    settings: SimulationSettings,
    random: np.random.Generator,
) -> np.ndarray:
    """Where the system says that an output's noise is log-normal, `noise` is that of the logarithm too."""
    is_relative = np.array([system.noise_of(name) == "lognormal" for name in names])
    added = random.normal(0, settings.noise, exact.shape) if settings.noise else 0.0
    if settings.relative_noise:
        exact = exact * random.lognormal(0, settings.relative_noise, exact.shape)
    values = exact * np.exp(added * is_relative) + added * ~is_relative
    return np.maximum(values, 0) if settings.clip else values


def _starts_exactly(system: System, settings: SimulationSettings) -> bool:
    if settings.exact_start is not None:
        return settings.exact_start
    settles = any(map(system.start_of, condition_names(system, settings)))
    return not (settings.snapshot_cells or settles or system.events or "inf" in (settings.times or ()))


def _check(system: System, settings: SimulationSettings) -> None:
    times = 2 if settings.end_points_only else len(settings.times or range(settings.points))
    factors = {
        "simulation.series": settings.series * len(condition_names(system, settings)),
        "simulation.times" if settings.times else "simulation.points": times,
        "simulation.snapshot_cells": settings.snapshot_cells or 1,
        "tissue.cells": system.cells,
    }
    check_size(system, math.prod(factors.values()), " or ".join(key for key in factors if factors[key] > 1))
    if settings.snapshot_cells and system.cells > 1:
        raise BfgrnError(
            f"The system is a tissue of {system.cells} cells, but snapshots are of single cells. Set tissue.cells=1."
        )
    for name in settings.genes or []:
        if name not in system.names:
            raise BfgrnError(
                f"simulation.genes names '{name}', which the system lacks. {suggest(name, system.names)}"
            )


def _times(settings: SimulationSettings) -> np.ndarray:
    times = (
        np.unique(np.array(settings.times, float))
        if settings.times
        else np.linspace(0, settings.end, settings.points)
    )
    if len(times) < 2 and np.isfinite(times[0]):
        raise BfgrnError(f"simulation.times={settings.times} has one time. Give at least two.")
    return np.unique(times[[0, -1]]) if settings.end_points_only else times
