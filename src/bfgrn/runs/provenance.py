"""The record of how a result was made, which a run folder keeps."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from anndata import AnnData
from pandas import DataFrame

from bfgrn.messages import BfgrnError
from bfgrn.runs.inputs import Source, input_files
from bfgrn.settings import Settings, plain

LIBRARIES = ("bfgrn", "torch", "pytorch-lightning", "anndata", "numpy", "scipy", "symengine")
# These say where and how a run is watched, and change none of its numbers.
INCIDENTAL = ("out", "resume", "overwrite", "logger")


@dataclass(frozen=True)
class Provenance:
    """The command, its resolved settings, and a hash of each input."""

    command: str
    settings: Settings
    inputs: dict[str, str]

    @classmethod
    def of(cls, command: str, settings: Settings, source: Source | None = None) -> "Provenance":
        # Without `out` it is never written down, unless it is of a fit, which may be saved later.
        if not settings.out and command != "train":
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
