"""`status.json`: whose a run folder is, which files it wrote, and how to finish a swap that was cut off.

Replacing that one file is the instant at which new results take the place of old ones. It then lists both, and
whoever opens the folder next can complete the swap from that list.
"""

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from bfgrn.io.writing import flush
from bfgrn.messages import BfgrnError
from bfgrn.training.saved import MODEL_FILES

STATUS = "status.json"
WORK = "unfinished"
Status = dict[str, Any]


def read_status(folder: Path) -> Status:
    """Empty where the folder holds no run."""
    if not (folder / STATUS).is_file():
        return {}
    with suppress(ValueError):
        status = json.loads((folder / STATUS).read_bytes())
        if isinstance(status, dict) and {"status", "hash", "files"} <= status.keys():
            return status
    raise BfgrnError(f"{folder / STATUS} was not written by bfgrn. Choose another folder for out=.")


def write_status(folder: Path, status: Status) -> None:
    partial = folder / f".{STATUS}"
    partial.write_text(json.dumps({"hash": "", "files": []} | status, indent=2), encoding="utf-8")
    flush(partial)
    partial.replace(folder / STATUS)


def finished_run(status: Status) -> Status:
    """The status of the results in a folder, which an unfinished run may be about to replace."""
    return status if status.get("status") == "finished" else status.get("earlier", {})


def listed_files(status: Status, key: str = "files") -> list[str]:
    """Paths within the folder. Release 0.2.0 listed the folder `model` in place of its files."""
    names = [name for name in status.get(key, []) if isinstance(name, str) and name != "model"]
    names += [f"model/{name}" for name in MODEL_FILES if "model" in status.get(key, [])]
    return [name for name in names if not Path(name).anchor and ".." not in Path(name).parts]


def complete_swap(folder: Path) -> Status:
    """Put the results of a finished run in place, if they are not yet. Safe to repeat from any point."""
    status = read_status(folder)
    if "replaces" not in status:
        return status
    work, new, old = folder / WORK, listed_files(status), listed_files(status, "replaces")
    if not work.is_dir():  # someone removed it
        lost = {"status": "failed", "files": sorted({*new, *old}), "error": f"{WORK}/ was deleted"}
        write_status(folder, status := {key: status[key] for key in status if key != "replaces"} | lost)
        return status
    waiting = [name for name in new if (work / name).exists()]
    # All old files go first, so that the folder never holds parts of two runs.
    remove(folder, [name for name in old if name in waiting or name not in new])
    for name in waiting:
        (folder / name).parent.mkdir(exist_ok=True)
        (work / name).replace(folder / name)
    write_status(folder, status := {key: status[key] for key in status if key != "replaces"})
    return status


def remove(folder: Path, names: list[str]) -> None:
    """Delete these files, and the folders within `folder` that this leaves empty. Nothing is deleted by tree."""
    for name in names:
        if (folder / name).is_file():
            (folder / name).unlink()
    for inner in {parent for name in names for parent in PurePosixPath(name).parents[:-1]}:
        with suppress(OSError):
            (folder / inner).rmdir()
