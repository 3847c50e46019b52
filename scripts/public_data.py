"""Fetch the public data sets of data/registry.tsv: `python scripts/public_data.py SET...`."""

import argparse
import csv
import os
from pathlib import Path

import pooch

DATA = Path(__file__).resolve().parents[1] / "data"
REGISTRY = DATA / "registry.tsv"


def registry() -> dict[str, dict[str, dict[str, str]]]:
    """The registry's rows, by set and file."""
    sets: dict[str, dict[str, dict[str, str]]] = {}
    with REGISTRY.open(encoding="utf-8", newline="") as stream:
        for row in csv.DictReader(stream, delimiter="\t"):
            sets.setdefault(row["set"], {})[row["file"]] = row
    return sets


def fetch(set_name: str, file_name: str) -> Path:
    """The checked file under $BFGRN_DATA (default data/cache), downloaded only if it is not there."""
    entry = registry().get(set_name, {}).get(file_name)
    if entry is None:
        raise KeyError(f"{REGISTRY} has no file '{file_name}' in a set '{set_name}'.")
    path = Path(os.environ.get("BFGRN_DATA") or DATA / "cache").expanduser().resolve() / set_name / file_name
    if not path.exists():
        pooch.retrieve(entry["url"], f"sha256:{entry['sha256']}", fname=path.name, path=path.parent)
    elif pooch.file_hash(str(path)) != entry["sha256"]:
        # pooch would overwrite it, but the folder may be shared and the change someone's work.
        raise ValueError(f"{path} does not have the registry's checksum. Delete it to download it again.")
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=sorted(registry()), metavar="SET", help="%(choices)s")
    for name in parser.parse_args().sets:
        for file in registry()[name]:
            print(fetch(name, file))
