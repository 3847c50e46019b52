"""Turn plain values, from Hydra, Python or a saved model, into checked settings."""

import dataclasses
import importlib
import os
import pkgutil
from collections.abc import Mapping
from functools import cache
from operator import length_hint
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from bfgrn.messages import BfgrnError, suggest
from bfgrn.settings import tasks
from bfgrn.settings.analysis import ANALYSES
from bfgrn.settings.base import LONGEST_LIST, Section, TaskSpec
from bfgrn.settings.sections import Settings

S = TypeVar("S", bound=Section)
_CAPS = (
    "max_epochs",
    "epoch_size",
    "batch_size",
    "patience",
    "steps",
    "max_windows",
    "genes",
    "circuit_size",
)


def task_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(tasks.__path__) if module.name[0] != "_"]


def task_spec(name: str) -> TaskSpec:
    if name not in task_names():
        raise BfgrnError(f"There is no task '{name}'. {suggest(name, task_names())}")
    return importlib.import_module(f"{tasks.__name__}.{name}").SPEC


def resolve(values: Mapping[str, Any], stored: bool = False) -> Settings:
    """Fill in defaults and check every key. A group such as `model` may be given by name alone.

    In the settings of a `stored` model, a cap over its limit meant "no limit", and is lowered to it.
    """
    _refuse_long_lists(values)
    given = plain(values)
    task, model, analysis, logger = (
        _named(given.pop(key, None)) for key in ("task", "model", "analysis", "logger")
    )
    settings = override(Settings(), given | {"logger": logger}, stored=stored)
    data = values.get("data", {})
    settings.given_data = changed(data) if isinstance(data, Section) else plain(data)
    if analysis:
        if (name := analysis.get("name", "")) not in ANALYSES:
            raise BfgrnError(f"There is no analysis '{name}'. {suggest(name, ANALYSES)}")
        settings.analysis = override(ANALYSES[name], analysis, "analysis.")
    if not task:
        return settings
    spec = task_spec(task.get("name", ""))
    models = {choice.name: choice for choice in spec.models}
    name = model.get("name", spec.models[0].name)
    if name not in models:
        raise BfgrnError(f"task={spec.task.name} has no model '{name}'. {suggest(name, models)}")
    settings.task = override(spec.task, task, "task.", stored)
    settings.model = override(models[name], model, "model.", stored)
    settings.trainer.max_epochs = settings.trainer.max_epochs or settings.model.epochs
    return settings


def override(defaults: S, values: Mapping[str, Any], prefix: str = "", stored: bool = False) -> S:
    """A checked copy of `defaults` with `values` in place. `prefix` leads the key in messages."""
    current = {field.name: getattr(defaults, field.name) for field in dataclasses.fields(defaults)}
    for key, value in values.items():
        if key not in current:
            choices = [prefix + name for name in current]
            raise BfgrnError(f"There is no setting '{prefix}{key}'. {suggest(f'{prefix}{key}', choices)}")
        nested = isinstance(current[key], Section) and isinstance(value, Mapping)
        current[key] = override(current[key], value, f"{prefix}{key}.", stored) if nested else value
    try:
        return _adapter(cast(type, type(defaults))).validate_python(current)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        expected = first["msg"].replace("Input should", "it should")
        if first["type"] == "less_than_equal":
            limit = first["ctx"]["le"]
            if stored and key in _CAPS:
                return override(defaults, {**values, key: limit}, prefix, stored)
            expected = f"the limit is {limit:,}"
        raise BfgrnError(f"{prefix}{key}={current[key]!r} is not valid: {expected}.") from None


def plain(value: Any) -> Any:
    """`value` as JSON's types: dataclasses become dicts, paths text, and arrays lists."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def changed(section: Section) -> dict[str, Any]:
    """The keys of a section that differ from their defaults."""
    defaults = plain(type(section)())
    return {key: value for key, value in plain(section).items() if value != defaults[key]}


def _refuse_long_lists(values: Mapping[str, Any], prefix: str = "") -> None:
    """Before a `range` or an array is made a list."""
    for key, value in values.items():
        if isinstance(value, Mapping | Section):
            _refuse_long_lists(vars(value) if isinstance(value, Section) else value, f"{prefix}{key}.")
        elif (length := length_hint(value) if getattr(value, "ndim", 1) else 0) > LONGEST_LIST:
            raise BfgrnError(f"{prefix}{key} has {length:,} entries, and the limit is {LONGEST_LIST:,}.")


def _named(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {} if value is None else {"name": value}


@cache
def _adapter(section: type) -> TypeAdapter:
    return TypeAdapter(section)
