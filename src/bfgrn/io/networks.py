"""Edge lists that say more than which edges exist: bfgrn's own rankings, and references with tested non-edges."""

from pathlib import Path

import numpy as np
import pandas as pd

from bfgrn.data.names import plain_name, unguarded
from bfgrn.data.numbers import is_value
from bfgrn.io.edges import read_edges
from bfgrn.io.rows import read_rows
from bfgrn.messages import note

COLUMNS = ["source", "target", "score", "sign", "frequency", "in_prior"]  # of edges.tsv
STRONG_SCORE = 0.06
STRONG_FREQUENCY = 0.5


def is_strong(edges: pd.DataFrame) -> pd.Series:
    """Which rows of a ranking by task=topology count as edges."""
    return (edges["score"] >= STRONG_SCORE) & (edges["frequency"] >= STRONG_FREQUENCY)


def read_network(path: str | Path) -> pd.DataFrame:
    """`read_edges`; but of an edges.tsv that ranks every candidate pair, only the strong edges."""
    header, *rows = read_rows(path).values()
    if header != COLUMNS or any(len(row) != len(COLUMNS) for row in rows):
        return read_edges(path)
    table = pd.DataFrame(rows, columns=COLUMNS)
    ends = table[["source", "target"]].map(unguarded)
    numbers = table[["score", "sign", "frequency"]].apply(pd.to_numeric, errors="coerce")
    pairs = ends["source"].nunique() * (ends["target"].nunique() - 1)
    if len(table) < pairs or numbers.isna().any(axis=None):
        return read_edges(path)
    strong = ends.assign(sign=np.sign(numbers["sign"]).astype(int))[is_strong(numbers)]
    note(f"{Path(path).name} ranks {len(table):,} pairs; its {len(strong):,} strong edges are used.")
    return strong.reset_index(drop=True)


def read_reference(path: str | Path) -> pd.DataFrame:
    """`source`, `target`, `sign` and `present`. A third column of 0 and 1 tells tested non-edges from edges."""
    rows = [row for row in read_rows(path).values() if not row[0].startswith("#")]
    if len(rows) > 1 and all(len(row) == 3 for row in rows):
        header = rows.pop(0) if not is_value(rows[0][2]) else ["", "", ""]
        table = pd.DataFrame(rows, columns=["source", "target", "present"])
        words = table.pop("present").str.casefold()
        flags = pd.to_numeric(words.replace({"true": "1", "false": "0"}), "coerce")
        if set(flags) == {0, 1} and plain_name(header[2]) != "sign":
            if plain_name(header[0]).startswith("target"):
                table.columns = ["target", "source"]
            return table.map(unguarded).assign(sign=0, present=flags == 1)
    return read_network(path).assign(present=True)
