"""Apply to some series what the system file and the user say is done to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bfgrn.messages import BfgrnError, suggest
from bfgrn.systems.conditions import Conditions, Level, Schedule
from bfgrn.systems.system import System


def named_schedules(system: System, names: np.ndarray) -> list[Schedule]:
    """The inputs that the system's conditions set, for series that have the conditions `names` [N]."""
    schedules = []
    for name in np.unique(names).tolist() if system.conditions else ():
        if name and name not in system.conditions:
            raise BfgrnError(f"The system has no condition '{name}'. {suggest(name, system.conditions)}")
        schedules += schedules_of(system, system.levels(name) if name else {}, names == name)
    return schedules


def schedules_of(
    system: System, levels: Mapping[str, Level | list[float]], series: np.ndarray
) -> list[Schedule]:
    """Of these inputs in `series` [N]. A list has a constant level for each series."""
    system.check_inputs(levels, "simulation.inputs")
    schedules = []
    for name, level in levels.items():
        schedule = Schedule.of(
            system.inputs.index(name), 1.0 if isinstance(level, list) else level, series, system.cells
        )
        factors = np.array(level)[:, None, None] if isinstance(level, list) else 1.0
        schedules.append(schedule._replace(levels=schedule.levels * factors))
    return schedules


def rests_until_zero(
    system: System, names: np.ndarray, schedules: Sequence[Schedule], has_baseline: np.ndarray
) -> np.ndarray:
    """[N]: whether a series starts at t = 0, and not at its first sample. `has_baseline` if that is before 0."""
    is_started = np.isin(
        names, [name for name in np.unique(names) if system.initial or system.start_of(name)]
    )
    # A dose that is written for a whole series was given at time 0, and not to its baseline sample.
    is_dosed, is_pretreated = np.zeros((2, len(names)), bool)
    for schedule in schedules:
        is_dosed |= schedule.series & schedule.levels[:, 0].any(axis=1)
        is_pretreated |= schedule.first_change <= 0
    return np.asarray(
        is_started | (has_baseline & is_dosed & ~is_pretreated & (not system.is_forced and not system.events))
    )


def treated(
    system: System, conditions: Conditions, names: np.ndarray, schedules: Sequence[Schedule]
) -> Conditions:
    """With `schedules`, and the steady starts of the conditions `names` [N]. A steady start precedes all treatments."""
    steady = np.full((len(conditions), len(system.inputs)), np.nan)  # the levels that it names
    is_settled = np.zeros(len(conditions), bool)
    for name in np.unique(names).tolist():
        start = system.start_of(name)
        is_settled[series := names == name] = bool(start)
        named = system.levels(start) if isinstance(start, str) else start if isinstance(start, dict) else {}
        for key, level in named.items():
            steady[series, system.inputs.index(key)] = (
                level[max(level)] if isinstance(level, Mapping) else level
            )
    before = conditions.before.copy()
    own = before[..., : len(system.inputs)]
    own[...] = np.where(np.isnan(steady[:, None]), own, steady[:, None])

    zero, boluses = np.maximum(conditions.origin, 0), min(system.bolus_times, default=np.inf)
    earliest = np.min(
        [np.full(len(zero), boluses), *(schedule.first_change for schedule in schedules)], axis=0
    )
    if system.initial and (is_early := ~is_settled & (earliest < conditions.origin.clip(max=0))).any():
        raise BfgrnError(
            f"A treatment begins at t = {earliest[is_early].min():g}, but the system's `initial` values hold at 0. "
            "Count time from the first treatment, or add a `steady_start`."
        )
    conditions = replace(conditions, before=before, is_settled=is_settled)
    conditions = conditions.from_earlier(np.where(is_settled, earliest, np.inf))
    for schedule in schedules:
        # The steady start's level holds until the first change, and until time 0 at the latest.
        first, earlier = (
            np.minimum(zero, schedule.first_change)[:, None],
            steady[:, schedule.input, None, None],
        )
        levels = np.hstack([np.where(np.isnan(earlier), schedule.levels[:, :1], earlier), schedule.levels])
        times = np.hstack([first, np.maximum(schedule.times, first)])
        conditions = conditions.with_schedule(schedule._replace(times=times, levels=levels))
    return conditions


def with_doses(
    system: System, conditions: Conditions, doses: Mapping[str, np.ndarray | float]
) -> tuple[System, Conditions]:
    """The synthesis of each gene is multiplied by its dose, [N] or one for all, on top of any that it has."""
    if not doses:
        return system, conditions
    system.check_genes(doses, "the knockout")
    dosed = tuple(dict.fromkeys([*system.dosed, *doses]))
    factors = np.ones((len(conditions), len(system.inputs) + len(dosed)))
    for gene, dose in doses.items():
        system.synthesis_of(gene).check(
            np.asarray(dose), is_supplied=system.initial.get(gene, "0").strip("0. ") != ""
        )
        factors[:, len(system.inputs) + dosed.index(gene)] = dose
    return system.replace(dosed=dosed), conditions.with_columns(len(dosed) - len(system.dosed), factors)


def with_knockouts(
    system: System, conditions: Conditions, knockouts: Sequence[Sequence[str]]
) -> tuple[System, Conditions]:
    """`knockouts` has the genes that each series lacks."""
    spelled = {genes: system.spelled(genes) for genes in set(map(tuple, knockouts))}
    lacking = [spelled[tuple(genes)] for genes in knockouts]
    doses = {
        gene: np.array([gene not in genes for genes in lacking], float)
        for gene in sorted({gene for genes in spelled.values() for gene in genes})
    }
    return with_doses(system, conditions, doses)
