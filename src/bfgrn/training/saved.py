"""A model on disk: `model.json` and `weights.safetensors`. Loading runs no code from either."""

from __future__ import annotations

import hashlib
import json
import os
import pkgutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd
from pydantic import BaseModel, Field

from bfgrn.messages import BfgrnError
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain, resolve, task_spec

if TYPE_CHECKING:
    from bfgrn.analysis.fitted import FittedSystem
    from bfgrn.training.task import Task

FORMAT_VERSION = 2
MODEL_FILES = ("model.json", "weights.safetensors")
# What the model does not depend on is left out, so that it names no path of the machine it was made on.
STORED_SETTINGS = ("task", "model", "data", "prior", "trainer", "seed")


class _Outcome(BaseModel, strict=True):
    verdict: list[str] = Field(min_length=1)
    trusted: bool
    metrics: dict[str, float]
    tables: dict[
        Annotated[str, Field(pattern=r"^\w+\.[ct]sv$")], dict[str, list]
    ]  # saving writes these names


@dataclass
class Model:
    """Its LightningModule is built only when it is needed, since fitted equations can do without torch."""

    settings: Settings
    blueprint: dict[str, Any]
    weights: bytes  # in safetensors' format
    may_be_edited: bool = False  # true for a format that has no checksum

    @classmethod
    def of(cls, module: Task) -> Model:
        model = cls(module.settings, module.blueprint, b"")
        model.module = module
        return model

    @cached_property
    def module(self) -> Task:
        """In eval mode, on the CPU."""
        from safetensors.torch import load

        with _no_more_weights_than(len(self.weights)):
            module = task_class(self.settings).build(self.settings, self.blueprint)
        module.load_state_dict(load(self.weights))
        return module.eval()

    def fitted_system(self) -> FittedSystem:
        from safetensors.numpy import load

        from bfgrn.analysis.fitted import FittedSystem

        if not task_spec(name := self.settings.task.name).fits_equations:
            raise BfgrnError(f"A run of task={name} holds no fitted equations to analyze. Give system=FILE.")
        return FittedSystem.stored(self.blueprint, load(self.weights or _weights_of(self.module)))


def task_class(settings: Settings) -> type[Task]:
    return pkgutil.resolve_name(task_spec(settings.task.name).module)


def model_folder(path: str | os.PathLike) -> Path:
    """Of a run folder, or of the `model` folder itself."""
    folder = Path(path).expanduser()
    return folder / "model" if (folder / "model").is_dir() else folder


def model_files(module: Task, result: Result) -> dict[str, bytes]:
    """The content of each file of the model, by its path within a run folder."""
    weights = _weights_of(module)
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
    description = json.loads(json.dumps(plain(description)))
    text = json.dumps(description | {"sha256": _checksum(description)})
    return {"model/model.json": text.encode(), "model/weights.safetensors": weights}


def load_model(path: str | os.PathLike) -> tuple[Model, Result]:
    """The model, and the part of its training result that was kept with it."""
    folder = model_folder(path)
    try:
        description = json.loads((folder / "model.json").read_bytes())
        _check_description(description, folder)
        weights = (folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise BfgrnError(
                f"weights.safetensors in {folder} is cut off or from another model. Copy it again."
            )
        settings = resolve(description["settings"], stored=True)
        model = Model(settings, description["blueprint"], weights, "sha256" not in description)
        # Built now, so that an edit shows when the model is opened.
        _ = model.blueprint.keys() if task_spec(settings.task.name).fits_equations else model.module
        outcome = _Outcome(**{key: description[key] for key in ("verdict", "trusted", "metrics", "tables")})
        tables = {name: pd.DataFrame(columns) for name, columns in outcome.tables.items()}
        return model, Result(outcome.verdict, outcome.trusted, outcome.metrics, tables)
    except BfgrnError:
        raise
    except OSError as error:
        raise BfgrnError(
            f"Cannot read {error.filename}: {error.strerror}. Give the folder of a finished `bfgrn train` run."
        ) from None
    except Exception as error:  # an edit can make the constructors raise anything
        raise BfgrnError(
            f"model.json in {folder} is cut off, edited or not written by bfgrn ({_brief(error)}). "
            "Copy the folder again."
        ) from error


def _weights_of(module: Task) -> bytes:
    from safetensors.torch import save

    return save({name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()})


def _check_description(description: dict[str, Any], folder: Path) -> None:
    version = description["format_version"]
    if version > FORMAT_VERSION:
        raise BfgrnError(
            f"The model in {folder} has format {version}, and this bfgrn reads formats up to "
            f"{FORMAT_VERSION}. Upgrade bfgrn."
        )
    # Format 1 has no checksum.
    if (version != 1 or "sha256" in description) and description.get("sha256") != _checksum(description):
        raise BfgrnError(
            f"model.json in {folder} was edited after it was saved. Copy it again, or train again."
        )


@contextmanager
def _no_more_weights_than(size: int) -> Iterator[None]:
    """Stop an edited width before it fills the memory. A layer registers its weights before it draws them."""
    from torch.nn.modules.module import register_module_parameter_registration_hook

    loader = threading.get_ident()

    def check(module: Any, name: str, weights: Any) -> None:
        if weights is not None and weights.numel() > size and threading.get_ident() == loader:
            raise ValueError("its network is larger than its weights")

    with register_module_parameter_registration_hook(check):
        yield


@contextmanager
def blaming_edits(model: Model) -> Iterator[None]:
    """An edit to a model without a checksum may show only when the model is used."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError) as error:
        if isinstance(error, BfgrnError) or not model.may_be_edited:
            raise
        raise BfgrnError(
            f"The model cannot be applied ({_brief(error)}). If model.json was edited, copy it again."
        ) from error


def _checksum(description: dict[str, Any]) -> str:
    """Of the content, so that the file may be indented. The order of keys counts: it is that of the genes."""
    content = {key: value for key, value in description.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _brief(error: Exception) -> str:
    return " ".join(repr(error).split())[:120]


def _file_name(value: object) -> object:
    return Path(value).name if isinstance(value, str) else value
