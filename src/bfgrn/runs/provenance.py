"""The record of how a result was made, which a run folder keeps."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from anndata import AnnData
from pandas import DataFrame

from bfgrn.io.files import file_hash
from bfgrn.io.writing import named_layers
from bfgrn.messages import BfgrnError
from bfgrn.runs.inputs import Source, input_files
from bfgrn.settings import Settings, plain, resolve

LIBRARIES = ("bfgrn", "torch", "pytorch-lightning", "anndata", "numpy", "scipy", "symengine")
# These say where and how a run is watched, and change none of its numbers.
INCIDENTAL = ("out", "resume", "overwrite", "logger")


@dataclass(frozen=True)
class Provenance:
    """The command, its resolved settings, and a hash of each input."""

    command: str
    settings: Settings
    inputs: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)  # the inputs that are files, wherever the caller moves to

    @classmethod
    def of(cls, command: str, settings: Settings, source: Source | None, model: bytes | None) -> "Provenance":
        """`model` is the `model.json` of a fit that came from Python and not from `settings.run`."""
        # Without `out` it is never written down, unless it is of a fit, which may be saved later.
        if not settings.out and command != "train":
            return cls(command, settings)
        files = input_files(command, settings, source)
        inputs = {str(path): file_hash(path) for path in files}
        if isinstance(source, DataFrame | AnnData):
            inputs["data in memory"] = _memory_hash(source)
        if model:
            inputs["model in memory"] = hashlib.sha256(model).hexdigest()
        return cls(command, settings, inputs, [path.absolute() for path in files])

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
        return self._hash_with(self.essentials)

    def matches(self, status: dict[str, Any]) -> bool:
        """Whether a status is that of this very run. A setting that its release lacked counts as its default."""
        if status.get("hash") != self._hash_with(stored := status.get("settings", {})):
            return False
        with suppress(BfgrnError):
            return resolve(stored, stored=True) == resolve(self.essentials, stored=True)
        return False

    def _hash_with(self, essentials: dict[str, Any]) -> str:
        return hashlib.sha256(json.dumps([self.command, essentials, self.inputs]).encode()).hexdigest()

    def to_yaml(self) -> str:
        versions = {name: version(name) for name in LIBRARIES}
        record = {
            "command": self.command,
            **plain(self.settings),
            "versions": versions,
            "inputs": self.inputs,
        }
        return yaml.safe_dump(record, sort_keys=False, allow_unicode=True)


def _memory_hash(source: DataFrame | AnnData) -> str:
    import joblib

    parts: Any = source
    if isinstance(source, AnnData):
        values = str(source.filename) if source.isbacked else source.X
        parts = [values, named_layers(source), source.raw and source.raw.X, source.obs, source.var]
    return joblib.hash(parts)
