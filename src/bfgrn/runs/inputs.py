"""What a command reads, and the record of it that a run folder keeps."""

import hashlib
import json
import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from anndata import AnnData
from pandas import DataFrame

from bfgrn.data.reading import load_example
from bfgrn.messages import BfgrnError
from bfgrn.settings import Settings, plain

Source: TypeAlias = str | os.PathLike | DataFrame | AnnData

LIBRARIES = ("bfgrn", "torch", "pytorch-lightning", "anndata", "numpy", "scipy")
# These say where and how a run is watched, and change none of its numbers.
INCIDENTAL = ("out", "resume", "overwrite", "logger")


def choose_source(settings: Settings, source: Source | None) -> Source | None:
    """The data that the user named, if any."""
    if isinstance(source, str | os.PathLike):
        settings.data.path, source = os.fspath(source), None
    if source is not None:
        return source
    if settings.data.path is not None:
        return settings.data.path
    return load_example(settings.data.example) if settings.data.example else None


@dataclass(frozen=True)
class Provenance:
    """The command, its resolved settings, and a hash of each input."""

    command: str
    settings: Settings
    inputs: dict[str, str]

    @classmethod
    def of(cls, command: str, settings: Settings, source: Source | None = None) -> "Provenance":
        if (
            not settings.out and command != "train"
        ):  # it is never written down, whereas a fit may be saved later
            return cls(command, settings, {})
        inputs = {str(path): _file_hash(path) for path in input_files(settings)}
        if isinstance(source, DataFrame | AnnData):
            inputs["data in memory"] = _memory_hash(source)
        return cls(command, settings, inputs)

    @property
    def title(self) -> str:
        subject = self.settings.analysis or self.settings.task
        return f"bfgrn {self.command}" + (f": {subject.name}" if subject else "")

    @property
    def essentials(self) -> dict[str, Any]:
        """The settings that the result depends on."""
        settings = {key: value for key, value in plain(self.settings).items() if key not in INCIDENTAL}
        del settings["trainer"]["progress_bar"]
        return settings

    @property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps([self.command, self.essentials, self.inputs]).encode()).hexdigest()

    def to_yaml(self) -> str:
        versions = {name: version(name) for name in LIBRARIES}
        record = {
            "command": self.command,
            **plain(self.settings),
            "versions": versions,
            "inputs": self.inputs,
        }
        return yaml.safe_dump(record, sort_keys=False, allow_unicode=True)


def input_files(settings: Settings) -> list[Path]:
    """The existing files that the settings name. For a run folder, those of its model."""
    values = plain(settings)
    named = [values["data"]["path"], values["data"]["genes"], values["tissue"]["edges"]]
    named.append((values["task"] or {}).get("regulators"))
    named += [
        *values["prior"].values(),
        *(values.get(key) for key in ("system", "run", "pretrained", "reference")),
    ]
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in named if isinstance(name, str)):
        folder = path / "model" if (path / "model").is_dir() else path
        files += sorted(folder.iterdir()) if folder.is_dir() else [path]
    return [path for path in files if path.is_file()]


def _file_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise BfgrnError(f"Cannot read {path}: {error.strerror}.") from None


def _memory_hash(source: DataFrame | AnnData) -> str:
    import joblib

    parts: Any = source
    if isinstance(source, AnnData):
        values = str(source.filename) if source.isbacked else source.X
        parts = [values, dict(source.layers), source.raw and source.raw.X, source.obs, source.var]
    return joblib.hash(parts)
