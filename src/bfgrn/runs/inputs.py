"""What a command reads."""

import os
from pathlib import Path
from typing import TypeAlias

from anndata import AnnData
from pandas import DataFrame

from bfgrn.data.reading import load_example
from bfgrn.settings import Settings, plain

Source: TypeAlias = str | os.PathLike | DataFrame | AnnData


def choose_source(settings: Settings, source: Source | None) -> Source | None:
    """The data that the user named, if any."""
    if isinstance(source, str | os.PathLike):
        settings.data.path, source = os.fspath(source), None
    if source is not None:
        return source
    if settings.data.path is not None:
        return settings.data.path
    return load_example(settings.data.example) if settings.data.example else None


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
