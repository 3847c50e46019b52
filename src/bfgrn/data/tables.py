"""A table under its header, for data and priors alike, and its columns by name."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from bfgrn.data.headers import Rows, filled, header_row, is_footnote, is_remark, is_units_row, with_row_names
from bfgrn.data.rows import read_rows
from bfgrn.messages import BfgrnError, listed, note

SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def read_table(path: str | Path) -> pd.DataFrame:
    """A table with a header, as text. The index holds row numbers in the file, for messages.

    Titles, notes, empty rows and repeats of the header are left out. A column without a name is named "".
    """
    rows, separator = read_rows(path)
    start = header_row(rows)
    if above := [" ".join(filter(None, row)) for number, row in rows.items() if number < start]:
        note(f"The header of {Path(path).name} is row {start}; skipped above it: '{listed(above, 2)[:120]}'.")
    header = [rows[start][0].removeprefix("# "), *rows[start][1:]]
    body = {
        number: row
        for number, row in rows.items()
        if number > start and row != rows[start] and not is_remark(row, len(header))
    }
    if body and is_units_row(body[first := min(body)]):
        note(
            f"Row {first} of {Path(path).name} holds units or nothing, and is skipped: "
            f"{listed(body.pop(first), 5)}."
        )
    while len(body) > 1 and filled(header) > 1 and is_footnote(body, last := next(reversed(body))):
        note(f"Row {last} of {Path(path).name} is a footnote, and is skipped: '{body.pop(last)[0][:80]}'.")
    if not body:
        raise BfgrnError(f"{path} has a header ({listed(header)}) but no rows below it.")
    header = with_row_names(header, body)
    _check_rows(body, header, path)
    cells = np.full((len(body), len(header)), "", dtype=object)
    for index, row in enumerate(body.values()):
        cells[index, : len(row)] = row[: len(header)]
    kept = [index for index, name in enumerate(header) if name or cells[:, index].any()]
    table = pd.DataFrame(cells, index=list(body), columns=header, dtype=object)
    table = table if len(kept) == len(header) else table.iloc[:, kept]
    table.attrs["separator"] = separator
    return table


def plain_name(name: object) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\s_.\-#]+", "", str(name)).casefold()


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column called `name`: exactly, or else but for case, spaces and a unit, as in `Time (h)`."""
    columns = list(columns)
    wanted = plain_name(name)
    found = (
        [column for column in columns if column == name]
        or [column for column in columns if plain_name(column) == wanted]
        or [column for column in columns if plain_name(re.sub(r"[(\[].*[)\]]$", "", column)) == wanted]
    )
    if len(found) > 1:
        raise BfgrnError(f"Several columns could be '{name}': {listed(found)}. Rename all but one.")
    return found[0] if found else None


def first_column(names: Iterable[str], columns: Iterable[str]) -> str | None:
    """The column that goes by the earliest of `names`."""
    by_name = {plain_name(column): column for column in sorted(columns)}
    return next((by_name[name] for name in map(plain_name, names) if name in by_name), None)


def _check_rows(body: Rows, header: list[str], path: str | Path) -> None:
    width = max(index for index, name in enumerate(header, 1) if name)
    for number, row in body.items():
        if len(row) < width or any(row[len(header) :]):
            raise BfgrnError(
                f"Row {number} of {path} has {len(row)} cells ({listed(row, 4)[:80]}), but the header has "
                f"{width}. Give every row one cell per column, empty where nothing was measured, and put "
                "quotes around text that holds the separator."
            )
    last = max(body)
    if SUMMARY.fullmatch(word := body[last][0]) and sum(row[0] == word for row in body.values()) == 1:
        raise BfgrnError(
            f"Row {last} of {path} ('{word}') looks like a summary, not a measurement. Delete it."
        )
