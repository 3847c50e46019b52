"""One job, alone or in a sweep: from the configuration that Hydra composed to the command."""

import gc
import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from bfgrn.cli.usage import COMMANDS
from bfgrn.messages import BfgrnError, log, show_messages
from bfgrn.runs.launcher import launched_by
from bfgrn.settings import Settings, changed, resolve, task_spec


def run_job(command: str, config: DictConfig) -> None:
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
    _load_libraries(with_lightning=bool(settings.task) or _holds_network(settings.run))
    from bfgrn.runs import commands
    from bfgrn.runs.folder import AlreadyFinished

    try:
        getattr(commands, command)(settings)
    except AlreadyFinished:
        log.info("%s is already finished.", settings.out)


def _holds_network(run: str | None) -> bool:
    """Fitted equations are used without torch. A wrong guess costs only time."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        status = json.loads(Path(str(run), "status.json").expanduser().read_bytes())
        return not task_spec(status["settings"]["task"]["name"]).fits_equations
    return False


@cache
def _load_libraries(with_lightning: bool) -> None:
    """Their million objects stay for good, so the garbage collector is kept from going through them."""
    gc.disable()
    for module in ("runs.commands", "report.page", *["training.task"] * with_lightning):
        import_module(f"bfgrn.{module}")
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def _record_failure(folder: Path, error: BfgrnError) -> None:
    """A job whose settings were refused has no folder yet, and `collect` would not know of it."""
    from bfgrn.runs.status import write_status

    if not folder.exists():
        folder.mkdir(parents=True)
        write_status(folder, {"status": "failed", "error": str(error)})


def _job_folder(config: DictConfig) -> Path:
    """Named from the overrides of this job of a sweep; the hash keeps cut or cleaned names apart."""
    incidental = re.compile(r"\+*(out|resume|overwrite|logger[.\w]*|trainer\.progress_bar)=")
    overrides = sorted(item for item in HydraConfig.get().overrides.task if not incidental.match(item))
    short = [re.sub(r"=.*/", "=", item) for item in overrides]
    name = re.sub(r"[^\w.+-]+", "-", "_".join(item.lstrip("+") for item in short), flags=re.ASCII)
    digest = hashlib.sha256(repr(overrides).encode()).hexdigest()[:6]
    return Path(config.out).expanduser() / f"{name[-120:].strip('-.')}_{digest}"
