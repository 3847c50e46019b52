"""The commands, given resolved settings. The command line and the Python API both end here."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from bfgrn.data.roles import as_list
from bfgrn.messages import BfgrnError, log
from bfgrn.report.result import Result
from bfgrn.report.units import Units
from bfgrn.runs.fit import Fit
from bfgrn.runs.folder import AlreadyFinished
from bfgrn.runs.inputs import Source, choose_source
from bfgrn.runs.preparing import prepare
from bfgrn.runs.running import running
from bfgrn.runs.tracking import require_login, tracking
from bfgrn.settings import Settings
from bfgrn.training.saved import Model, blaming_edits, task_class


def simulate(settings: Settings) -> Result:
    from bfgrn.analysis.simulation import describe_simulation

    with running("simulate", settings) as run:
        return run.finish(describe_simulation(settings))


def train(settings: Settings, source: Source | None = None) -> Fit:
    require_login(settings.logger)
    from bfgrn.runs.distributed import World
    from bfgrn.runs.training import follow, train_and_evaluate

    source = choose_source(settings, source)
    world = World.of(settings, task_class(settings).mini_batch)
    if world.rank:  # started by torchrun or srun; only rank 0 has a result
        follow(settings, source, world)
        raise SystemExit(0)
    try:
        with world, running("train", settings, source) as run:
            work = run.folder.work if run.folder else None
            with tracking(settings, work) as tracker:
                module, result = train_and_evaluate(settings, source, world, tracker, work)
                result.in_units(Units.of_model(module.blueprint))
                fit = Fit(
                    **vars(result), model=Model.of(module), provenance=run.provenance, epochs=tracker.history
                )
                fit.findings = run.findings
                tracker.conclude(fit)
            return run.finish(fit, fit.files)
    except AlreadyFinished:
        log.info("%s is already finished.", settings.out)
        return Fit.load(str(settings.out))


def check(settings: Settings, source: Source | None = None) -> Result:
    settings.out = None
    require_login(settings.logger)
    from bfgrn.runs.distributed import World

    source = choose_source(settings, source)
    world = World.of(settings, task_class(settings).mini_batch)
    with running("check", settings) as run:
        prepare(settings, source, world.size)
        return run.finish(Result([f"The input is ready for task={settings.task.name}. Nothing was trained."]))


def predict(settings: Settings) -> Result:
    return Fit.load(str(settings.run)).apply(settings)


def analyze(settings: Settings, fit: Fit | None = None) -> Result:
    from bfgrn.analysis.changes import at_baseline, changed_by, in_tissue
    from bfgrn.analysis.simulation import with_random_starts
    from bfgrn.systems.files import load_system

    if (settings.system is None) == (settings.run is None and fit is None):
        raise BfgrnError("An analysis needs one of system=FILE and run=FOLDER, and not both.")
    design = settings.simulation
    if len(as_list(design.conditions)) > 1 or any(
        isinstance(own, list) and len(own) > 1 for own in design.inputs.values()
    ):
        raise BfgrnError(
            "An analysis takes one value for simulation.conditions and each of simulation.inputs. "
            "Sweep over several with -m."
        )
    study = import_module(f"bfgrn.analysis.{settings.analysis.name}").analyze
    with running("analyze", settings, model=fit.identity(settings) if fit else None) as run:
        if settings.system:
            circuit = with_random_starts(load_system(settings), settings)
            result = study(circuit, settings).in_units(Units.of_system(circuit.system))
            if circuit.system.conditions:
                result.say(
                    f"This holds for {circuit.condition()}. simulation.conditions=NAME picks another condition."
                )
            return run.finish(result)
        fit = fit or Fit.load(str(settings.run))
        with blaming_edits(fit.model):
            fitted = fit.model.fitted_system()
            baseline = at_baseline(fitted, as_list(settings.simulation.conditions))
        circuit = changed_by(in_tissue(baseline, settings.tissue, settings.seed), settings).pinned()
        result = study(circuit, settings)
        if condition := circuit.condition():
            result.say(
                f"This holds for {condition}, from {len(baseline.start):,} of the {len(fitted.start):,} "
                "fitted starts. simulation.inputs.NAME=VALUE changes an input."
            )
        return run.finish(fit.qualify(result))


def collect(settings: Settings) -> Result:
    from bfgrn.runs.sweeps import collect_jobs

    result = collect_jobs(Path(str(settings.run)).expanduser())
    with running("collect", settings) as run:
        return run.finish(result)
