"""From a table of experiments to their estimation problem: how each series starts, and the sizes of all unknowns."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bfgrn.data.tracks import Tracks
from bfgrn.estimate.noise import NoiseModel
from bfgrn.estimate.problem import Problem
from bfgrn.estimate.scales import natural_scales
from bfgrn.estimate.standard_errors import standard_errors
from bfgrn.estimate.table_conditions import conditions_in
from bfgrn.messages import BfgrnError, listed
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.conservation import conserved_totals
from bfgrn.systems.origins import with_origins
from bfgrn.systems.system import System

TRACE = 1e-6  # of its size: where a gene sets out for a steady state. At exactly 0 it might stay there


def build_problem(
    system: System,
    tracks: Tracks,
    obs: pd.DataFrame,
    exact_start: bool,
    noise: float | str | Mapping[str, float | str],
    is_logged: bool = False,
) -> Problem:
    """`obs` has the rows of `tracks`, and `noise` is the setting `task.noise`."""
    system, conditions = conditions_in(obs, system, tracks, exact_start)
    if not is_logged:
        system = with_origins(
            system, dict(zip(tracks.columns, np.moveaxis(tracks.values, -1, 0), strict=True)), tracks.times
        )
    tracks = replace(tracks, values=tracks.values - system.origins_of(tracks.columns))
    sizes, inputs = _sizes(tracks), conditions.initial_inputs
    known = np.full((*inputs.shape[:2], len(system.genes)), np.nan)
    # A steady state forgets where it came from, so those series have no initial values to estimate.
    forgets = conditions.is_settled | np.isinf(tracks.times[:, 0])
    if (
        exact_start
        and any(jump.is_timed for jump in system.jumps)
        and min(system.bolus_times, default=-np.inf) <= tracks.times[:, 0].max()
    ):
        raise BfgrnError(
            "data.exact_start=true does not go with a bolus that may act at the first sample. Leave it out."
        )
    if exact_start:
        known = _take_exact_start(system, tracks, inputs, forgets)
    is_open = np.isnan(known) & ~system.is_written(inputs)

    if forgets.any():
        _check_totals(system, is_open[forgets].any(axis=(0, 1)))

    columns = [
        tracks.columns.index(name)
        for name in system.names
        if name in sizes and np.isfinite(tracks.values[..., tracks.columns.index(name)]).any()
    ]
    outputs, values = [tracks.columns[index] for index in columns], tracks.values[..., columns]
    gene_scale, time_scale, space = natural_scales(
        system,
        sizes or {system.genes[0]: 1.0},
        np.abs(conditions.inputs).max(axis=(0, 1, 2)),
        _duration(tracks.times, conditions),
    )
    never_negative = ~np.isin(system.genes, outputs) & system.stays_positive(
        space.values(space.starts(8, np.random.default_rng(0))), inputs[0], gene_scale
    )
    never_negative &= not (known < 0).any() and not (np.nansum(values, axis=(0, 1, 2)) < 0).any()
    known = np.where(is_open & forgets[:, None, None], TRACE * gene_scale, known)
    names, places = system.unknowns(tracks.labels)
    parameter = np.zeros(len(names), int)
    parameter[places] = np.arange(places.shape[1])

    output_scale = np.array([sizes[name] for name in outputs])
    errors = standard_errors(obs, system, tracks, tracks.values)[..., columns]
    problem = Problem(
        system=system,
        conditions=conditions,
        outputs=outputs,
        times=tracks.times,
        values=values,
        noise=NoiseModel.of(system, outputs, output_scale, noise, errors, is_logged),
        names=names,
        places=places,
        space=space[parameter],
        known=known,
        is_free=is_open & np.isnan(known),
        never_negative=never_negative,
        gene_scale=gene_scale,
        output_scale=output_scale,
        time_scale=time_scale,
    )
    problem.values = np.where(_restates_start(problem), np.nan, values)
    return problem.with_noise(problem.noise.suited_to(problem.values, outputs))


def _sizes(tracks: Tracks) -> dict[str, float]:
    """The root mean square of each column that has any value. One that is all 0 borrows the others' size."""
    columns = zip(tracks.columns, np.moveaxis(tracks.values, -1, 0), strict=True)
    present = {name: column[np.isfinite(column)] for name, column in columns}
    sizes = {name: float(np.sqrt(np.mean(values**2))) for name, values in present.items() if values.size}
    return {name: size or max(sizes.values()) or 1.0 for name, size in sizes.items()}


def _duration(times: np.ndarray, conditions: Conditions) -> float:
    spans = (np.where(np.isinf(times), -np.inf, times).max(axis=1) - conditions.origin).clip(min=0)
    return float(np.median(spans[spans > 0])) if spans.any() else 1.0


def _check_totals(system: System, is_open: np.ndarray) -> None:
    """A steady state does keep a conserved total, so the genes that `is_open` [G] must have no part in one."""
    if is_open.any() and (is_open := is_open & conserved_totals(system).any(axis=(0, 1))).any():
        genes = np.array(system.genes)[is_open]
        raise BfgrnError(
            f"A total of {listed(genes)} is conserved, so the steady state depends on how much there is. Give each a "
            f"value or a parameter to infer, as in `initial: {{{genes[0]}: total}}`."
        )


def _take_exact_start(system: System, tracks: Tracks, inputs: np.ndarray, forgets: np.ndarray) -> np.ndarray:
    """Move the genes' first values out of `tracks`, since they are no noisy measurements. Returns [N, C, G]."""
    if forgets.any():
        raise BfgrnError(
            "data.exact_start=true does not go with steady states or a steady start. Leave it out."
        )
    known = np.full((*inputs.shape[:2], len(system.genes)), np.nan)
    written = system.start(0.0, known, np.full(len(system.infer), np.nan), inputs)
    for index, gene in enumerate(system.genes):
        if gene in tracks.columns:
            first = tracks.values[:, 0, :, tracks.columns.index(gene)]
            known[..., index], first[...] = first, np.nan
    known[system.knocked_out(inputs)] = np.nan
    is_written = system.is_written(inputs)
    for series, cell, index in np.argwhere(np.isnan(known) & ~is_written):
        raise BfgrnError(
            f"data.exact_start=true needs every gene at the first time point, but {system.genes[index]} is empty in "
            f"{tracks.name(series)}{f', cell {cell}' if system.tissue else ''}. Fill it in, or leave the option out."
        )
    for series, cell, index in np.argwhere(
        is_written & np.isfinite(known) & ~np.isclose(known, written, atol=0)
    ):
        gene = system.genes[index]
        raise BfgrnError(
            f"The system starts {gene} at {system.initial[gene]}, but data.exact_start=true starts it at "
            f"{known[series, cell, index] + system.origins.get(gene, 0):g}. "
            "Remove it from `initial`, or leave the option out."
        )
    return known


def _restates_start(problem: Problem) -> np.ndarray:
    """[N, T, C, O]: values that are exactly what the start must be, such as a fold change of 1. They have no noise."""
    conditions, origin = problem.conditions, problem.conditions.since[:, :1]
    is_first = ((problem.times <= origin) & ~conditions.is_settled[:, None])[..., None, None] & np.isfinite(
        problem.values
    )
    if not is_first.any():
        return is_first
    seen = []
    for size, z in enumerate(problem.space.starts(2, np.random.default_rng(0)), 1):
        parameters = problem.space.values(z)[problem.places]
        with np.errstate(all="ignore"):
            start = problem.initial_state(
                parameters, np.full(problem.known.shape, size) * problem.gene_scale
            )[0]
            seen.append(problem.observe(origin, start, parameters[:, None], conditions.inputs[:, 0])[:, None])
    if not problem.system.events and (is_void := is_first & ~np.isfinite(seen).any(axis=0)).any():
        raise BfgrnError(
            f"{problem.outputs[np.argwhere(is_void)[0, -1]]} is measured at the start, where it divides by 0 or has no "
            "value. Change the observable or `initial`, or leave those values empty."
        )
    is_restated = is_first & (problem.values == np.array(seen)).all(axis=0) & np.isnan(problem.noise.given)
    # An output that has no other values keeps them, or it would have none.
    return np.asarray(is_restated & (np.isfinite(problem.values) & ~is_restated).any(axis=(0, 1, 2)))
