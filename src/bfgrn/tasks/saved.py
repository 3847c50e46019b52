"""A model on disk: `model.json` and `weights.safetensors`. Loading runs no code from either."""

from __future__ import annotations

import hashlib
import json
import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bfgrn.messages import BfgrnError
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain, resolve, task_spec

if TYPE_CHECKING:
    from bfgrn.tasks.base import Task

FORMAT_VERSION = 1
# What the model does not depend on is left out, so that it names no path of the machine it was made on.
STORED_SETTINGS = ("task", "model", "data", "prior", "trainer", "seed")


def task_class(settings: Settings) -> type[Task]:
    return pkgutil.resolve_name(task_spec(settings.task.name).module)


def save_model(module: Task, result: Result, folder: Path) -> None:
    from safetensors.torch import save

    weights = save({name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()})
    settings = {key: plain(getattr(module.settings, key)) for key in STORED_SETTINGS}
    settings["data"]["path"] = None
    settings["prior"] = {key: _file_name(value) for key, value in settings["prior"].items()}
    settings["data"]["genes"] = _file_name(settings["data"]["genes"])
    settings["task"] |= {
        key: _file_name(settings["task"][key]) for key in settings["task"].keys() & {"regulators"}
    }
    kept = {name: table for name, table in result.tables.items() if name in module.kept_tables}
    description = {
        "format": "bfgrn",
        "format_version": FORMAT_VERSION,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "settings": settings,
        "verdict": result.verdict,
        "trusted": bool(result.trusted),
        "metrics": result.metrics,
        "tables": {name: table.to_dict("list") for name, table in kept.items()},
        "blueprint": module.blueprint,
    }
    folder.mkdir()
    (folder / "weights.safetensors").write_bytes(weights)
    (folder / "model.json").write_text(json.dumps(plain(description)), encoding="utf-8")


def load_model(path: str | os.PathLike) -> tuple[Task, Result]:
    """The module, in eval mode on the CPU, and the part of its training result that was kept with it."""
    from safetensors.torch import load

    folder = Path(path).expanduser()
    folder = folder / "model" if (folder / "model").is_dir() else folder
    try:
        description = json.loads((folder / "model.json").read_bytes())
        version = description["format_version"]
        if version > FORMAT_VERSION:
            raise BfgrnError(
                f"The model in {folder} has format {version}, and this bfgrn reads formats up to "
                f"{FORMAT_VERSION}. Upgrade bfgrn."
            )
        weights = (folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise BfgrnError(
                f"weights.safetensors in {folder} is cut off or from another model. Copy it again."
            )
        settings = resolve(description["settings"])
        module = task_class(settings).build(settings, description["blueprint"])
        module.load_state_dict(load(weights))
        tables = {name: pd.DataFrame(columns) for name, columns in description["tables"].items()}
        return module.eval(), Result(
            description["verdict"], description["trusted"], description["metrics"], tables
        )
    except BfgrnError:
        raise
    except OSError as error:
        raise BfgrnError(
            f"Cannot read {error.filename}: {error.strerror}. Give the folder of a finished `bfgrn train` run."
        ) from None
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise BfgrnError(
            f"model.json in {folder} is cut off or was not written by bfgrn ({error!r}). Copy the folder again."
        ) from error


def _file_name(value: object) -> object:
    return Path(value).name if isinstance(value, str) else value
