"""The command line. Everything after the command word is Hydra's."""

import argparse
import gc
import os
import re
import signal
import sys
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bfgrn import __version__
from bfgrn.cli.arguments import check_sweep, protect, split_flags
from bfgrn.cli.jobs import run_job
from bfgrn.cli.usage import COMMANDS, explain, help_text
from bfgrn.messages import BfgrnError, suggest
from bfgrn.settings import Settings, plain, task_names, task_spec
from bfgrn.settings.analysis import ANALYSES


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command == "--version":
        print(f"bfgrn {__version__}")
    elif {"-h", "--help"} & {command, *arguments}:
        print(help_text())
    else:
        # An exit unwinds, so the run is marked as stopped and the workers of a sweep are ended.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            _launch(command, arguments)
        except (BfgrnError, HydraException, OmegaConfBaseException) as error:
            sys.exit(f"Error: {explain(error)}")
        finally:
            gc.freeze()  # spares the interpreter a slow sweep over torch's objects as it exits


def _launch(command: str, arguments: list[str]) -> None:
    if command not in COMMANDS:
        raise BfgrnError(f"There is no command '{command}'. {suggest(command, COMMANDS)}")
    is_sweep = bool({"-m", "--multirun"} & set(arguments))
    flags, overrides = split_flags(arguments)
    overrides = [protect(override, is_sweep) for override in overrides]
    check_sweep(overrides)
    # Hydra copies all that is registered, twice, so a command that names no task is spared the tasks.
    names_task = any(re.match(r"[+~]*(task|model|preset|experiment|sweep)\b", item) for item in overrides)
    _register_settings(task_names() if names_task or flags else [])
    OmegaConf.register_new_resolver("home", _sweep_folder, replace=True)

    def job(config: DictConfig) -> None:
        run_job(command, config)

    package = Path(__file__).resolve().parents[1]
    conf = package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach main, which shortens them
    sys.argv = [sys.argv[0], *flags, *overrides]
    # Python 3.14 checks the help of each argument, and refuses that of Hydra 1.3, which is not a string.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    hydra.main(config_path=str(conf), config_name="config", version_base="1.3")(job)()


def _sweep_folder(out: str) -> str:
    """Hydra writes `multirun.yaml` there unasked. One from an earlier sweep shows the call of this function."""
    record = Path(out).expanduser() / "multirun.yaml"
    if record.is_file() and (content := record.read_bytes()) and b"${home:${out}}" not in content:
        sys.exit(
            f"Error: {out} already holds multirun.yaml, which no run wrote. Choose another folder for out=."
        )
    return str(record.parent)


def _register_settings(tasks: list[str]) -> None:
    """Show Hydra the dataclasses' defaults, so that it can check overrides against them."""
    store = ConfigStore.instance()
    defaults = plain(Settings())
    store.store("defaults", defaults | {"task": {}, "model": {}, "analysis": {}})
    for name, analysis in ANALYSES.items():
        store.store(name, plain(analysis), group="analysis")
    store.store("none", {}, group="task")
    store.store("default", {}, group="model")
    for spec in map(task_spec, tasks):
        store.store(spec.task.name, plain(spec.task), group="task")
        store.store("default", plain(spec.models[0]), group=f"preset/{spec.task.name}", package="model")
        for model in spec.models:
            store.store(model.name, {"name": model.name}, group="model")
            store.store(model.name, plain(model), group=f"preset/{spec.task.name}", package="model")
