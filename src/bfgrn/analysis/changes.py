"""The series of a fitted system under other parameters, conditions, doses or tissues."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.roles import as_list
from bfgrn.messages import BfgrnError, listed, suggest, warn
from bfgrn.settings import Settings, TissueSettings
from bfgrn.solve.ode import SolverError
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.files import adjust
from bfgrn.systems.system import System, base_name
from bfgrn.systems.tissue import build_tissue
from bfgrn.systems.treatments import named_schedules, schedules_of, treated, with_doses


def dosed_with(fitted: FittedSystem, genes: Sequence[str], dose: float) -> FittedSystem:
    """With the synthesis of `genes` multiplied by `dose`, on top of any dose that they have."""
    system, conditions = with_doses(fitted.system, fitted.conditions, dict.fromkeys(genes, dose))
    if genes and dose != 1:
        _check_off_levels(fitted, system, conditions, genes)
    return replace(fitted, system=system, conditions=conditions).restarted()


def changed_by(fitted: FittedSystem, settings: Settings) -> FittedSystem:
    """With `parameters.*`, and with `simulation.conditions`, `.inputs` and `.knockout` in every series."""
    design, system, draws = settings.simulation, adjust(fitted.system, settings.parameters), fitted.draws
    if draws is not None:
        is_set = [bool({name, base_name(name, system.infer)} & settings.parameters.keys()) for name in draws]
        draws = draws.loc[:, ~np.array(is_set)]
    changed = replace(fitted, system=system, draws=draws)
    if design.conditions or design.inputs:
        changed = _treated(changed, as_list(design.conditions), design.inputs)
    return dosed_with(changed, system.spelled(design.knockout), 0.0)


def _treated(fitted: FittedSystem, asked: list[str], inputs: Mapping[str, Any]) -> FittedSystem:
    """A list of levels for an input gives a copy of every series under each."""
    system, series = fitted.system, fitted
    lengths = {len(level) for level in inputs.values() if isinstance(level, list)}
    if len(asked) > 1 or len(lengths) > 1 or 0 in lengths:
        raise BfgrnError(
            "simulation.conditions takes one name here, and lists in simulation.inputs one length."
        )
    if asked and asked[0] in system.conditions:
        series = replace(fitted, labels=fitted.labels.assign(condition=asked[0]))
        if unfitted := [name for name in system.unknowns(series.labels)[0] if name not in system.parameters]:
            warn(
                f"No data had the condition {asked[0]}, so {listed(unfitted)} is the mean over the fitted ones."
            )
    elif asked and not len((series := fitted[_is_labelled(fitted, asked)]).start):
        known = [*system.conditions, *fitted.labels.filter([*system.varies_by.values()]).to_numpy().ravel()]
        raise BfgrnError(
            f"simulation.conditions names '{asked[0]}', which is not known. {suggest(asked[0], known)}"
        )
    count, copies = len(series.start), max(lengths, default=1)
    series = series[np.tile(np.arange(count), copies)]
    if copies > 1 and "series" in series.labels:
        numbers = np.arange(1, copies + 1).repeat(count)
        series.labels["series"] = [
            f"{name} ({n})" for name, n in zip(series.labels["series"], numbers, strict=True)
        ]
    names = series.labels.get("condition", pd.Series("", series.labels.index)).to_numpy(str)
    levels = {
        name: np.repeat(own, count).tolist() if isinstance(own, list) else own for name, own in inputs.items()
    }
    schedules = named_schedules(system, names) if asked else []
    schedules += schedules_of(system, levels, np.ones(len(names), bool))
    series.conditions = treated(system, series.conditions, names, schedules)
    if "steady_sample" not in series.labels:
        return series
    # The rows of a dose response differed in their doses alone.
    keys = np.hstack([series.conditions.keys(), series.parameters, series.start.reshape(len(names), -1)])
    return series[np.sort(np.unique(keys, axis=0, return_index=True)[1])]


def _is_labelled(fitted: FittedSystem, names: Sequence[str]) -> np.ndarray:
    """[N]: the series that have one of `names` as their condition, or in a column that a parameter varies by."""
    columns = list({"condition", *fitted.system.varies_by.values()})
    return fitted.labels.filter(columns).isin(names).any(axis=1).to_numpy()


def at_baseline(fitted: FittedSystem, condition: Sequence[str] = ()) -> FittedSystem:
    """The series under one condition: the one named, or of those with the fewest knockouts, the lowest inputs."""
    levels, doses = np.split(fitted.conditions.inputs.max(axis=1)[:, 0], [len(fitted.system.inputs)], axis=-1)
    is_other = ~_is_labelled(fitted, condition)
    first = np.lexsort([*doses.T, *levels.T[::-1], (doses == 0).sum(axis=1), is_other])[0]
    parameters, keys = fitted.parameters, fitted.conditions.keys()[:, 1:]
    drives = np.isin(fitted.system.infer, list(fitted.system.driving))
    alike = (keys == keys[first]).all(axis=1) & (parameters == parameters[first])[:, drives].all(axis=1)
    return fitted[alike]


def in_tissue(fitted: FittedSystem, settings: TissueSettings, seed: int) -> FittedSystem:
    """In another tissue, if `settings` give one, whose cells start as random ones of these series."""
    if not (settings.cells or settings.shape or settings.edges):
        return fitted
    system, count = fitted.system.replace(tissue=build_tissue(settings)), fitted.start[..., 0].size
    drawn = np.random.default_rng(seed).integers(count, size=(len(fitted.start), system.cells))
    (series, cell), old = np.divmod(drawn, fitted.system.cells), fitted.conditions
    conditions = replace(
        old, inputs=old.inputs[series, :, cell].swapaxes(1, 2), before=old.before[series, cell]
    )
    return replace(fitted, system=system, start=fitted.start[series, cell], conditions=conditions)


def _check_off_levels(
    fitted: FittedSystem, dosed: System, conditions: Conditions, genes: Sequence[str]
) -> None:
    """On centred values 0 is the mean, and holding a gene there would raise it in half the cells."""
    few, origin = fitted[:: 1 + len(fitted.start) // 16], fitted.conditions.origin.max()
    times = np.linspace(origin, fitted.end, 6) if np.isfinite(fitted.end) else np.array([fitted.end])
    no_doses = conditions.before[0] * (np.arange(conditions.before.shape[-1]) < len(dosed.inputs))
    off = dosed.start(0.0, fitted.start[0], fitted.parameters[0], no_doses)[0]
    with suppress(SolverError):
        intact = few.states(times, 1e-4)
        for gene in genes:
            index = fitted.system.genes.index(gene)
            levels = intact[..., index] - off[index]
            if np.mean(levels < -0.2 * np.abs(levels).max()) > 0.1:
                raise BfgrnError(
                    f"{gene} is off at {off[index]:g}, but the intact gene goes well below "
                    f"that, as on centred data. Write its loss from its lowest level, as in `- d * ({gene} + 2)`."
                )
