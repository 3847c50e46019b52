"""From the settings to a task's data module: all that `check` does, and the start of `train`."""

from __future__ import annotations

from typing import Any

from bfgrn.data.times import time_unit
from bfgrn.io.reading import read_data
from bfgrn.messages import BfgrnError, note
from bfgrn.runs.inputs import Source
from bfgrn.settings import DataSettings, Settings, changed
from bfgrn.training.saved import task_class


def prepare(settings: Settings, source: Source | None, ranks: int = 1) -> tuple[Any, dict[str, Any]]:
    """The data module, for this many `ranks`, and the blueprint."""
    task = task_class(settings)
    roles = settings.data
    for key, advice in task.refused_keys:
        if getattr(roles, key):
            raise BfgrnError(f"task={settings.task.name} does not use data.{key}. {advice}")
    if source is None:
        source, roles = task.simulate(settings), DataSettings(genes=roles.genes, ignore=roles.ignore)
        roles.knockout_key = "knockout" if settings.simulation.knockout else None
    elif changed(settings.simulation) and not task.always_simulates:
        note("The simulation.* settings are not used, since data was given.")
    adata = read_data(source, roles, extra_columns=task.extra_columns(settings), may_stream=task.mini_batch)
    data, blueprint = task.prepare(adata, settings)
    if hasattr(data, "check_shares"):
        data.check_shares(ranks)
    return data, blueprint | {"time_unit": time_unit(adata, roles)}
