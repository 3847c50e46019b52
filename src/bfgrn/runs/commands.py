"""The commands, given resolved settings. The command line and the Python API both end here."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bfgrn.data.reading import read_data
from bfgrn.data.times import time_unit
from bfgrn.messages import BfgrnError, log, note
from bfgrn.report.result import Result
from bfgrn.runs.fit import Fit
from bfgrn.runs.folder import AlreadyFinished
from bfgrn.runs.inputs import Source, choose_source
from bfgrn.runs.running import running
from bfgrn.settings import DataSettings, Settings, changed
from bfgrn.tasks.saved import task_class

if TYPE_CHECKING:
    from pytorch_lightning import LightningDataModule


def simulate(settings: Settings) -> Result:
    from bfgrn.report.simulation import describe_simulation

    with running("simulate", settings) as run:
        return run.finish(describe_simulation(settings))


def train(settings: Settings, source: Source | None = None) -> Fit:
    source = choose_source(settings, source)
    try:
        with running("train", settings, source) as run:
            from bfgrn.runs.tracking import tracker
            from bfgrn.runs.training import train_and_evaluate

            work = run.folder.work if run.folder else None
            with tracker(settings, work) as logger:
                module, result = train_and_evaluate(settings, *_prepare(settings, source), logger, work)
            fit = Fit(**vars(result), module=module, provenance=run.provenance)
            return run.finish(fit, fit.write_model)
    except AlreadyFinished:
        log.info("%s is already finished.", settings.out)
        return Fit.load(str(settings.out))


def check(settings: Settings, source: Source | None = None) -> Result:
    settings.out = None
    source = choose_source(settings, source)
    with running("check", settings) as run:
        _prepare(settings, source)
        return run.finish(Result([f"The input is ready for task={settings.task.name}. Nothing was trained."]))


def predict(settings: Settings) -> Result:
    return Fit.load(str(settings.run)).apply(settings)


def analyze(settings: Settings, fit: Fit | None = None) -> Result:
    from bfgrn.dynamics.circuit import Circuit
    from bfgrn.dynamics.system_file import load_system

    if (settings.system is None) == (settings.run is None and fit is None):
        raise BfgrnError("An analysis needs one of system=FILE and run=FOLDER, and not both.")
    with running("analyze", settings) as run:
        doubts = []
        if settings.system:
            circuit = Circuit.simulated(load_system(settings), settings.simulation, settings.seed)
        else:
            fit = fit or Fit.load(str(settings.run))
            circuit = fit.module.fitted_circuit().adjusted(settings)
            doubts = (
                [] if fit.trusted else [f"This rests on a fit that is not to be relied on: {fit.verdict[0]}"]
            )
        result = import_module(f"bfgrn.analysis.{settings.analysis.name}").analyze(circuit, settings)
        result.verdict[:0], result.trusted = doubts, result.trusted and not doubts
        return run.finish(result)


def collect(settings: Settings) -> Result:
    from bfgrn.runs.sweeps import collect_jobs

    result = collect_jobs(Path(str(settings.run)).expanduser())
    with running("collect", settings) as run:
        return run.finish(result)


def _prepare(settings: Settings, source: Source | None) -> tuple[LightningDataModule, dict[str, Any]]:
    task = task_class(settings)
    roles = settings.data
    if source is None:
        source, roles = task.simulate(settings), DataSettings(genes=roles.genes, ignore=roles.ignore)
        roles.knockout_key = "knockout" if settings.simulation.knockout else None
    elif changed(settings.simulation) and not task.always_simulates:
        note("The simulation.* settings are not used, since data was given.")
    adata = read_data(source, roles, extra_columns=task.extra_columns(settings))
    data, blueprint = task.prepare(adata, settings)
    return data, blueprint | {"time_unit": time_unit(adata, roles)}
