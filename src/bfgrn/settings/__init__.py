"""Every default, written once, in dataclasses that import neither torch nor Hydra."""

from bfgrn.settings.resolve import changed, override, plain, resolve, task_names, task_spec
from bfgrn.settings.sections import (
    DataSettings,
    LoggerSettings,
    PriorSettings,
    Settings,
    SimulationSettings,
    TissueSettings,
    TrainerSettings,
)

__all__ = [
    "DataSettings",
    "LoggerSettings",
    "PriorSettings",
    "Settings",
    "SimulationSettings",
    "TissueSettings",
    "TrainerSettings",
    "changed",
    "override",
    "plain",
    "resolve",
    "task_names",
    "task_spec",
]
