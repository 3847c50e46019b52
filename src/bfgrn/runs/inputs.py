"""What a command reads."""

import os
from pathlib import Path
from typing import TypeAlias

from anndata import AnnData
from pandas import DataFrame

from bfgrn.io.h5ad import files_of
from bfgrn.io.reading import load_example
from bfgrn.runs.status import STATUS
from bfgrn.settings import Settings, plain
from bfgrn.training.saved import MODEL_FILES, model_folder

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


def input_files(command: str, settings: Settings, source: Source | None) -> list[Path]:
    """The existing files that the settings name, and those that these refer to."""
    data = source.filename if isinstance(source, AnnData) else settings.data.path
    files = files_of(Path(data).expanduser()) if data else []
    named = [settings.data.genes, settings.tissue.edges, getattr(settings.task, "regulators", None)]
    named += [*plain(settings.prior).values(), settings.system]
    files += [Path(name).expanduser() for name in named if isinstance(name, str)]
    if command == "collect":
        jobs = sorted(path.parent for path in Path(str(settings.run)).expanduser().glob(f"*/{STATUS}"))
        others = [
            job
            for job in jobs
            if not settings.out or job.resolve() != Path(settings.out).expanduser().resolve()
        ]
        files += [job / name for job in others for name in (STATUS, "metrics.json")]
    else:
        runs = filter(None, (settings.run, settings.pretrained))
        files += [model_folder(run) / name for run in runs for name in MODEL_FILES]
    files += [Path(settings.reference).expanduser()] if settings.reference else []
    if settings.system:
        from bfgrn.systems.files import tissue_file  # SymPy is slow to import

        files += filter(None, [tissue_file(settings.system)])
    return [path for path in files if os.path.isfile(path)]  # noqa: PTH113 (it never raises)
