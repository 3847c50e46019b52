"""The command line. Everything after the command word is Hydra's."""

import gc
import hashlib
import os
import re
import signal
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bfgrn import __version__
from bfgrn.messages import BfgrnError, log, show_messages, suggest
from bfgrn.runs.launcher import launched_by
from bfgrn.settings import Settings, changed, plain, resolve, task_names, task_spec
from bfgrn.settings.analysis import ANALYSES

# Each command: what it does, and the settings of which it needs one.
COMMANDS = {
    "simulate": ("make data from a system", ["system"]),
    "train": ("fit a model", ["task"]),
    "check": ("show what train would read, match and assume; trains nothing", ["task"]),
    "predict": ("apply a trained model to new data or times", ["run"]),
    "analyze": ("find steady states, bifurcations, knockout effects or what to measure", ["analysis"]),
    "collect": ("turn the jobs of a sweep into one table and one report", ["run"]),
}
EXAMPLES = """\
  bfgrn simulate system=stanoev out=runs/sim
  bfgrn train task=trajectory system=circuit.yaml data.path=course.csv out=runs/fit
  bfgrn train task=classify data.path=atlas.h5ad data.label_key=cell_type prior.grn=grn.csv out=runs/types
  bfgrn predict run=runs/types data.path=query.h5ad out=runs/query
  bfgrn analyze run=runs/fit analysis=knockout analysis.genes=[u] out=runs/ko
  bfgrn train -m experiment=stanoev_pinn simulation.noise=0,0.1 'seed=range(3)' out=sweeps/noise
  bfgrn train task=trajectory --cfg job     # every setting, with its default"""

# Paths and column names, which Hydra's grammar would refuse or retype (a,b.csv, ~/x, 2024_01).
TEXT_KEY = re.compile(
    r"out|run|system|pretrained|reference|task\.root|prior\.(grn|ppi|pathways|aliases)|data\.(path|layer|\w+_key)"
)
# These take a list or a number too, so they are text only when they name a file.
MAYBE_FILE_KEY = re.compile(r"data\.genes|task\.regulators|tissue\.edges")
# Maps whose keys are the user's own names.
OPEN_KEY = re.compile(r"(parameters|simulation\.inputs|task\.(noise|decay|ranges|test_ranges))(\..+)?")


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command == "--version":
        print(f"bfgrn {__version__}")
    elif {"-h", "--help"} & {command, *arguments}:
        print(_help())
    else:
        # An exit unwinds, so the run is marked as stopped and the workers of a sweep are ended.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            _launch(command, arguments)
        except (BfgrnError, HydraException, OmegaConfBaseException) as error:
            sys.exit(f"Error: {_explain(error)}")
        finally:
            gc.freeze()  # spares the interpreter a slow sweep over torch's objects as it exits


def _help() -> str:
    commands = "\n".join(f"  {name:<12}{purpose}" for name, (purpose, _) in COMMANDS.items())
    specs = [task_spec(name) for name in task_names()]
    tasks = "\n".join(
        f"  {spec.task.name:<12}{spec.question}\n{'':14}model={'|'.join(model.name for model in spec.models)}"
        for spec in specs
    )
    return (
        f"usage: bfgrn COMMAND [-m] [key=value ...]\n\ncommands:\n{commands}\n\ntasks:\n{tasks}\n\n"
        f"analyses: {', '.join(ANALYSES)}\n\nexamples:\n{EXAMPLES}"
    )


def _launch(command: str, arguments: list[str]) -> None:
    if command not in COMMANDS:
        raise BfgrnError(f"There is no command '{command}'. {suggest(command, COMMANDS)}")
    is_sweep = bool({"-m", "--multirun"} & set(arguments))
    flags, overrides = _split_flags(arguments)
    overrides = [_protect(override, is_sweep) for override in overrides]
    _register_settings()
    OmegaConf.register_new_resolver("home", os.path.expanduser, replace=True)

    def job(config: DictConfig) -> None:
        _job(command, config)

    package = Path(__file__).resolve().parent
    conf = package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach main, which shortens them
    sys.argv = [sys.argv[0], *flags, *overrides]
    hydra.main(config_path=str(conf), config_name="config", version_base="1.3")(job)()


def _job(command: str, config: DictConfig) -> None:
    show_messages()
    in_sweep = HydraConfig.get().mode == hydra.types.RunMode.MULTIRUN
    try:
        values: Any = OmegaConf.to_container(config, resolve=True)
        overridden = {item.partition("=")[0].lstrip("+") for item in HydraConfig.get().overrides.task}
        settings = resolve(values)
        settings.given_data = {
            key: value for key, value in settings.given_data.items() if f"data.{key}" in overridden
        } | changed(settings.data)
        needed = COMMANDS[command][1]
        if not any(getattr(settings, key) for key in needed):
            raise BfgrnError(
                f"bfgrn {command} needs {' or '.join(f'{key}=' for key in needed)}. See bfgrn --help."
            )
        if command == "collect" and "out" not in overridden:
            settings.out, settings.overwrite = f"{settings.run}/summary", True
        if in_sweep:
            _make_job(settings, config)
        _run(command, settings)
    except BfgrnError as error:
        if not in_sweep:
            sys.exit(f"Error: {error}")
        log.error("This job failed: %s", error)
        _record_failure(_job_folder(config), error)
        raise  # an exit would end the other jobs too


def _make_job(settings: Settings, config: DictConfig) -> None:
    """Give a job of a sweep its own folder, in which it is continued or skipped if it ran before."""
    if launched_by(settings.trainer):
        raise BfgrnError("A sweep starts each job's processes itself. Run it as one task, without torchrun.")
    folder = _job_folder(config)
    settings.logger.group = settings.logger.group or folder.absolute().parent.name
    settings.out, settings.resume = str(folder), True


def _run(command: str, settings: Settings) -> None:
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # advice on DDP options that users do not control
    _load_libraries(with_model=bool(settings.task or settings.run))
    from bfgrn.runs import commands
    from bfgrn.runs.folder import AlreadyFinished

    try:
        getattr(commands, command)(settings)
    except AlreadyFinished:
        log.info("%s is already finished.", settings.out)


@cache
def _load_libraries(with_model: bool) -> None:
    """Their million objects stay for good, so the garbage collector is kept from going through them."""
    gc.disable()
    for module in ("runs.commands", "report.page", *["tasks.base"] * with_model):
        import_module(f"bfgrn.{module}")
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def _record_failure(folder: Path, error: BfgrnError) -> None:
    """A job whose settings were refused has no folder yet, and `collect` would not know of it."""
    from bfgrn.runs.folder import write_status

    if not folder.exists():
        folder.mkdir(parents=True)
        write_status(folder, "failed", error=str(error))


def _job_folder(config: DictConfig) -> Path:
    """Named from the overrides of this job of a sweep; the hash keeps cut or cleaned names apart."""
    incidental = re.compile(r"\+*(out|resume|overwrite|logger[.\w]*|trainer\.progress_bar)=")
    overrides = sorted(item for item in HydraConfig.get().overrides.task if not incidental.match(item))
    short = [re.sub(r"=.*/", "=", item) for item in overrides]
    name = re.sub(r"[^\w.+-]+", "-", "_".join(item.lstrip("+") for item in short), flags=re.ASCII)
    digest = hashlib.sha256(repr(overrides).encode()).hexdigest()[:6]
    return Path(config.out).expanduser() / f"{name[-120:].strip('-.')}_{digest}"


def _register_settings() -> None:
    """Show Hydra the dataclasses' defaults, so that it can check overrides against them."""
    store = ConfigStore.instance()
    defaults = plain(Settings())
    store.store("defaults", defaults | {"task": {}, "model": {}, "analysis": {}})
    for name, analysis in ANALYSES.items():
        store.store(name, plain(analysis), group="analysis")
    store.store("none", {}, group="task")
    store.store("default", {}, group="model")
    for spec in map(task_spec, task_names()):
        store.store(spec.task.name, plain(spec.task), group="task")
        store.store("default", plain(spec.models[0]), group=f"preset/{spec.task.name}", package="model")
        for model in spec.models:
            store.store(model.name, {"name": model.name}, group="model")
            store.store(model.name, plain(model), group=f"preset/{spec.task.name}", package="model")


def _split_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Hydra wants the overrides in one unbroken run, wherever the user put the flags."""
    flags: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_value = previous.startswith("-") and previous not in ("-m", "--multirun") and "=" not in argument
        (flags if argument.startswith("-") or is_value else overrides).append(argument)
    return flags, overrides


def _protect(override: str, is_sweep: bool) -> str:
    """Quote a path or a column name for Hydra's grammar, and name the argument that it cannot parse."""
    key, _, value = override.partition("=")
    bare = key.lstrip("+")
    is_file = os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (these never raise)
    is_hydra = value == "null" or re.fullmatch(r"'.*'|\".*\"|\[.*\]|choice\(.*\)", value)
    if (TEXT_KEY.fullmatch(bare) and (is_file or not is_hydra)) or (
        MAYBE_FILE_KEY.fullmatch(bare) and is_file
    ):
        parts = value.split(",") if is_sweep and not is_file and bare != "out" else [value]
        value = ",".join(QuotedString(part, Quote.single).with_quotes() for part in parts)
        value = value.replace("${", r"\${") if is_file else value
    protected = f"{'++' + bare if OPEN_KEY.fullmatch(bare) else key}={value}" if "=" in override else override
    try:
        OverridesParser.create().parse_override(protected)
    except HydraException:
        raise BfgrnError(
            f"Cannot read the argument {override!r}. Write key=value, and quote unusual names inside the "
            "shell's quotes: \"data.genes=['a(b)',c]\"."
        ) from None
    return protected


def _explain(error: Exception) -> str:
    """Hydra's errors in one line, with the nearest valid name."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if extra := re.fullmatch(r"hydra/launcher/(joblib|submitit).*", error.missing_cfg_file):
            return f"The {extra[1]} launcher is not installed. Run: pip install hydra-{extra[1]}-launcher"
        choices = [option for option in error.options or [] if option not in ("none", "default")]
        return f"There is no {group or 'config'} '{name}'. {suggest(name, choices)}"
    if unknown := re.match(r"Could not override '([^']+)'", text):
        keys = [key for name in task_names() for key in _keys_of(name)]
        if unknown[1] in keys:
            return f"'{unknown[1]}' is not a setting of this task, model or analysis. Add --cfg job to list theirs."
        return f"There is no setting '{unknown[1]}'. {suggest(unknown[1], keys)}"
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.+)'", text):
        return f"'{ambiguous[1]}' has several values. Write a list as [a,b], or add -m to sweep over them."
    return text if isinstance(error, BfgrnError) else text.partition("\n")[0]


def _keys_of(task: str) -> list[str]:
    keys = [
        "experiment",
        "sweep",
        *(f"analysis.{key}" for choice in ANALYSES.values() for key in plain(choice)),
    ]
    for model in task_spec(task).models:
        for key, value in plain(Settings(task=task_spec(task).task, model=model)).items():
            keys += [key, *(f"{key}.{inner}" for inner in (value if isinstance(value, dict) else ()))]
    return keys
