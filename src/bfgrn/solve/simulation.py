"""Simulated measurements of a system."""

import math

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.matrices import is_far
from bfgrn.data.memory import require_rows
from bfgrn.data.times import clock_zero
from bfgrn.messages import BfgrnError, suggest
from bfgrn.settings import SimulationSettings
from bfgrn.solve.rk4 import march_noisily
from bfgrn.solve.solver import solve
from bfgrn.systems.system import System

MOST_VALUES = 500_000_000


def simulate(
    system: System, settings: SimulationSettings, seed: int, parameters: np.ndarray | None = None
) -> AnnData:
    """One row per series, cell and time. Genes that are not measured are empty, but for an exact start.

    `parameters` [N, 1, P] gives each series values of its own, in place of the system's.
    """
    _check(system, settings)
    random, times = np.random.default_rng(seed), _times(settings)
    system = system.replace(dosed=tuple(settings.knockout)) if settings.knockout else system
    truth = {keys.TRUE_PARAMETERS: dict(system.parameters)} if parameters is None else {}
    parameters = system.values() if parameters is None else parameters
    inputs = series_inputs(system, settings)
    if settings.snapshot_cells:
        # Measuring destroys a cell, so each time has cells of its own.
        inputs = np.repeat(inputs, settings.snapshot_cells, axis=0)
        states = np.hstack(
            [_states(system, settings, time, parameters, inputs, random) for time in times[:, None]]
        )
    else:
        states = _states(system, settings, times, parameters, inputs, random)

    measured = settings.genes or list(system.observables or system.genes)
    names = list(dict.fromkeys([*system.genes, *measured] if starts_exactly(settings) else measured))
    by_time = parameters[:, None] if parameters.ndim > 1 else parameters
    exact = system.outputs(names)(times[:, None], states, by_time, inputs[:, None])
    values = exact + random.normal(0, settings.noise, exact.shape)
    values = np.maximum(values, 0) if settings.clip else values
    values[..., [name not in measured for name in names]] = np.nan
    if starts_exactly(settings):
        values[:, 0, :, : len(system.genes)] = states[:, 0]

    adata = as_anndata(system, values, names, times, inputs)
    if settings.snapshot_cells:
        adata.obs = adata.obs.drop(columns="cell").assign(
            series=adata.obs["series"] // settings.snapshot_cells
        )
    if settings.knockout:
        adata.obs["knockout"] = pd.Categorical([",".join(settings.knockout)] * adata.n_obs)
    adata.uns.update(truth)
    return adata


def starts_exactly(settings: SimulationSettings) -> bool:
    return not settings.snapshot_cells if settings.exact_start is None else settings.exact_start


def check_size(system: System, rows: int, keys: str) -> None:
    """Stop at a simulation of more `rows` than there is room for. The settings `keys` would lower them."""
    if (size := rows * len(system.genes)) > MOST_VALUES:
        raise BfgrnError(
            f"This simulation has {size:,} values, and the limit is {MOST_VALUES:,}. Lower {keys}."
        )
    require_rows(rows, len(system.genes), "A simulation", keys)


def _check(system: System, settings: SimulationSettings) -> None:
    times = 2 if settings.end_points_only else len(settings.times or range(settings.points))
    factors = {
        "simulation.series": settings.series,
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
        if name not in (choices := [*system.genes, *system.observables]):
            raise BfgrnError(
                f"simulation.genes names '{name}', which the system lacks. {suggest(name, choices)}"
            )


def _states(
    system: System,
    settings: SimulationSettings,
    times: np.ndarray,
    parameters: np.ndarray,
    inputs: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """[N, T, C, G], from new initial states. Those hold at the clock's zero, which need not be measured."""
    start = initial_states(system, settings, parameters, inputs, random)
    given = np.array(settings.times or [0.0])
    problem = system, np.r_[min([clock_zero(given), *given]), times], start, parameters, inputs
    if settings.intrinsic_noise:
        return march_noisily(*problem, settings.intrinsic_noise, random)[:, 1:]
    return solve_precisely(*problem)[:, 1:]


def series_inputs(system: System, settings: SimulationSettings) -> np.ndarray:
    """[N, C, I], with each dose at 0. A list of values for an input is cycled over the series."""
    for name in settings.inputs:
        if name not in system.inputs:
            raise BfgrnError(
                f"simulation.inputs names '{name}', which is no input. {suggest(name, system.inputs)}"
            )
    inputs = np.zeros((settings.series, system.cells, len(system.inputs) + len(system.dosed)))
    for index, name in enumerate(system.inputs):
        levels = np.atleast_1d(settings.inputs.get(name, []))
        if not 0 < len(levels) <= settings.series:
            raise BfgrnError(
                f"The input '{name}' has {len(levels)} values for {settings.series} series. Give "
                f"simulation.inputs.{name}=VALUE, or a list with simulation.series at least its length."
            )
        inputs[:, :, index] = np.resize(levels, settings.series)[:, None]
    return inputs


def initial_states(
    system: System,
    settings: SimulationSettings,
    parameters: np.ndarray,
    inputs: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """[N, C, G]: the system's `initial` values, and random ones for the other genes."""
    shape, normal = (len(inputs), system.cells, len(system.genes)), settings.initial_normal
    drawn = random.normal(*normal, shape) if normal else random.uniform(*settings.initial_range, shape)
    is_written = [gene in system.initial for gene in system.genes]
    start = np.where(is_written, system.start(0.0, drawn, parameters, inputs), drawn)
    return np.where(system.knocked_out(inputs), 0.0, start)


def solve_precisely(
    system: System, times: np.ndarray, start: np.ndarray, parameters: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """`solve` for genes of unknown sizes: it is repeated if one proves tiny, or mostly an offset."""
    states = solve(system, times, start, parameters, inputs, tolerance=1e-10)
    size = np.abs(states).max(axis=(0, 1, 2))
    width = np.ptp(states, axis=(0, 1, 2))
    has_offset = (size > 1e4) & (width > 0) & is_far(size, width)
    size = np.where(has_offset, width, size)
    if (has_offset | ((size > 0) & (size < 1e-2))).any():
        return solve(system, times, start, parameters, inputs, np.where(size > 0, size, 1.0), tolerance=1e-10)
    return states


def as_anndata(
    system: System, values: np.ndarray, names: list[str], times: np.ndarray, inputs: np.ndarray
) -> AnnData:
    """`values` [N, T, C, O] as rows of series, cell and time."""
    series, cell, time = np.indices((len(values), system.cells, len(times))).reshape(3, -1)
    columns = {"series": series, "cell": cell, "time": times[time]}
    columns |= {name: inputs[series, cell, index] for index, name in enumerate(system.inputs)}
    obs = pd.DataFrame(columns, index=np.arange(len(series)).astype(str))
    return AnnData(values[series, time, cell], obs, pd.DataFrame(index=names))


def _times(settings: SimulationSettings) -> np.ndarray:
    times = np.unique(settings.times) if settings.times else np.linspace(0, settings.end, settings.points)
    if len(times) < 2:
        raise BfgrnError(f"simulation.times={settings.times} has one time. Give at least two.")
    return times[[0, -1]] if settings.end_points_only else times
