"""The parameters that a network learns, and the range of each."""

import numpy as np

from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.settings import Settings
from bfgrn.systems.files import load_system
from bfgrn.systems.system import System

Ranges = dict[str, tuple[float, float]]


def system_and_ranges(settings: Settings, may_read_values: bool) -> tuple[System, Ranges]:
    """The system with the parameters to learn as its `infer`. Only without data may their values set the ranges."""
    system = load_system(settings)
    ranges = _ranges(system, settings, may_read_values)
    return system.replace(infer=tuple(ranges)), ranges


def _ranges(system: System, settings: Settings, may_read_values: bool) -> Ranges:
    """`task.ranges`, or else the bounds of each parameter to infer."""
    ranges = dict(settings.task.ranges)
    for name in () if ranges else system.infer:
        if np.isfinite(bounds := system.bounds.get(name, (0, np.inf))).all():
            ranges[name] = bounds
        elif may_read_values and (value := system.parameters.get(name)):
            ranges[name] = (value - abs(value) / 2, value + abs(value) / 2)
        else:
            raise BfgrnError(
                f"The network needs a range of {name} to train on. Give bounds, or task.ranges.{name}=[low,high]."
            )
    if not ranges:
        raise BfgrnError(
            "There is nothing to learn. List parameters under `infer`, or give task.ranges.NAME=[low,high]."
        )
    for key, given, choices in (
        ("ranges", ranges, [*system.parameters, *system.infer]),
        ("test_ranges", settings.task.test_ranges, list(ranges)),
    ):
        for name, (low, high) in given.items():
            if name not in choices:
                raise BfgrnError(
                    f"task.{key} names '{name}', which cannot be learnt. {suggest(name, choices)}"
                )
            if not low < high:
                raise BfgrnError(f"task.{key}.{name}=[{low:g},{high:g}] is empty. Write [low,high].")
    if unknown := [name for name in system.infer if name not in ranges and name not in system.parameters]:
        raise BfgrnError(
            f"{listed(unknown)} has neither a range in task.ranges nor a value under parameters."
        )
    return ranges
