"""The series that `simulation.*` asks for, before they are solved."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.roles import as_labels, as_list
from bfgrn.data.times import clock_zero
from bfgrn.messages import BfgrnError
from bfgrn.settings import SimulationSettings
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.system import System
from bfgrn.systems.treatments import named_schedules, rests_until_zero, schedules_of, treated, with_doses


def planned(system: System, settings: SimulationSettings) -> FittedSystem:
    """`simulation.series` under each condition, with no start yet. A list of levels is cycled over the series."""
    names = np.repeat(condition_names(system, settings), settings.series)
    replicate = np.arange(len(names)) % settings.series
    given = np.array(settings.times or [0.0], float)
    inputs = np.zeros((len(names), system.cells, len(system.inputs)))
    levels = dict(settings.inputs)
    for name in system.inputs:
        if name not in levels and all(
            name in system.conditions.get(condition, ()) for condition in set(names)
        ):
            continue
        if isinstance(level := levels.get(name, []), list):
            if not 0 < len(level) <= settings.series:
                raise BfgrnError(
                    f"The input '{name}' has {len(level)} values for {settings.series} series. Give "
                    f"simulation.inputs.{name}=VALUE, or a list with simulation.series at least its length."
                )
            levels[name] = np.resize(level, settings.series)[replicate].tolist()
    schedules = named_schedules(system, names) + schedules_of(system, levels, np.ones(len(names), bool))
    rests = rests_until_zero(system, names, schedules, np.array(given.min() < 0 < given.max()))
    origin = np.where(rests, clock_zero(given), min(clock_zero(given), given.min()))
    conditions = treated(system, Conditions.constant(inputs, origin), names, schedules)

    labels = _labels(system, names, conditions, settings.series)
    system, conditions = with_doses(system, conditions, dict.fromkeys(settings.knockout, 0.0))
    start = np.zeros((len(names), system.cells, len(system.genes)))
    return FittedSystem(
        system, conditions, start, labels, settings.end, np.zeros(0), None, settings.intrinsic_noise
    )


def started(
    series: FittedSystem,
    settings: SimulationSettings,
    random: np.random.Generator,
    parameters: np.ndarray | None = None,
) -> FittedSystem:
    """From the system's `initial` values, and random ones for the other genes."""
    shape, normal = series.start.shape, settings.initial_normal
    drawn = random.normal(*normal, shape) if normal else random.uniform(*settings.initial_range, shape)
    return replace(series, start=drawn).restarted(parameters)


def condition_names(system: System, settings: SimulationSettings) -> list[str]:
    if settings.conditions and not system.conditions:
        raise BfgrnError("simulation.conditions is set, but the system file has no `conditions`.")
    return as_list(settings.conditions) or list(system.conditions) or [""]


def _labels(system: System, names: np.ndarray, conditions: Conditions, replicates: int) -> pd.DataFrame:
    """A column that a parameter varies by takes the values that `parameters` names, or else numbers the replicates."""
    labels = pd.DataFrame(
        {"series": np.arange(len(names))} | ({"condition": names} if system.conditions else {})
    )
    for column in sorted(set(system.varies_by.values()) - set(labels) - {"cell"}):
        keys = (key.partition("[") for key in system.parameters)
        written = list(
            dict.fromkeys(
                rest[:-1] for name, _, rest in keys if rest and system.varies_by.get(name) == column
            )
        )
        values = np.resize(np.resize(written or range(replicates), replicates), len(names))
        if column in system.inputs:
            values = conditions.inputs[:, 0, 0, system.inputs.index(column)]
        elif len(written) > replicates:
            raise BfgrnError(
                f"The system has {len(written)} values of {column}. Raise simulation.series to that."
            )
        labels[column] = np.asarray(as_labels(pd.Series(values)), dtype=str)
    return labels
