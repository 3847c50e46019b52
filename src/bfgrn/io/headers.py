"""Find the header among the rows of a table, and leave out the rows that hold no data."""

import re
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow.compute as pc

from bfgrn.data.numbers import is_value
from bfgrn.io.rows import SAMPLE_ROWS, Grid, Rows, read_grid
from bfgrn.io.tables import Table
from bfgrn.messages import BfgrnError, listed, note, warn

_UNIT = re.compile(r"-?|[(\[][^\d].*[)\]]|units?:?|a\.?u\.?|[nµμum]M|min|h|s|%|counts|[cCtT][pP][mM]")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_COMMENT = re.compile(r"^#\s")
_KEY_NAMES = ("time", "series", "cell", "gene")


def read_table(path: str | Path) -> Table:
    """A table under its header, as text. A column without a name is named "".

    Titles, notes, empty rows and repeats of the header are left out.
    """
    grid, name = read_grid(path), Path(path).name
    sample = grid.take(slice(SAMPLE_ROWS)).rows()
    start = _header_row(sample)
    if above := [" ".join(filter(None, row)) for number, row in sample.items() if number < start]:
        note(f"The header of {name} is row {start}; skipped above it: '{listed(above, 2)[:120]}'.")
    header = [_COMMENT.sub("", sample[start][0]), *sample[start][1:]]
    if not len(body := _data_rows(grid, start, sample[start], name)):
        raise BfgrnError(f"{path} has a header ({listed(header)}) but no rows below it.")
    grid = grid.take(body)
    columns, is_filled = grid.columns(), grid.is_filled
    if (grid.lengths == len(header) + 1).all() and is_filled[len(header)].any():
        header = with_row_names(header, columns[0].to_pylist())
    width = max(index for index, title in enumerate(header, 1) if title)
    if (ragged := (grid.lengths < width) | is_filled[len(header) :].any(axis=0)).any():
        ((number, row),) = grid.take(np.flatnonzero(ragged)[:1]).rows().items()
        raise BfgrnError(
            f"Row {number} of {path} has {len(row)} cells ({listed(row, 4)[:80]}), but the header has "
            f"{width}. Give every row one cell per column, empty where nothing was measured, and put "
            "quotes around text that holds the separator."
        )
    if _SUMMARY.fullmatch(word := columns[0][-1].as_py()) and columns[0].to_pylist().count(word) == 1:
        raise BfgrnError(
            f"Row {grid.numbers[-1]} of {path} ('{word}') looks like a summary, not a measurement. Delete it."
        )
    kept = [index for index, title in enumerate(header) if title or is_filled[index].any()]
    return Table(
        [header[index] for index in kept], [columns[index] for index in kept], grid.numbers, grid.separator
    )


def with_row_names(header: list[str], names: list[str]) -> list[str]:
    """A header that is one name short, with a cell in front if the first column holds R's row `names`."""
    # A header that merely lacks a name, or decimal commas between commas, must not shift the columns.
    counted = names == [str(number + 1) for number in range(len(names))]
    if not counted and (len(set(names)) < len(names) or any(map(is_value, names))):
        return header
    warn("The header is one name short, so the first column is taken as R's row names.")
    return ["", *header]


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _header_row(rows: Rows) -> int:
    """The first row of words that is fuller than all above it; failing that, the first as full as most."""
    sample = {number: row for number, row in rows.items() if not _COMMENT.match(row[0])} or rows
    usual = median(map(_filled, sample.values()))
    header = next(number for number, row in sample.items() if _filled(row) > usual / 2)
    if all(map(is_value, rows[header])) and len(rows.get(header - 1, [])) == len(rows[header]):
        header -= bool(_COMMENT.match(rows[header - 1][0]))  # NumPy's savetxt writes the header as a comment
    fullest = (0, False)
    for number, row in sample.items():
        # A title may fill as many cells as a narrow header, but names no key column.
        fullness = (_filled(row), any(cell.casefold() in _KEY_NAMES for cell in set(row)))
        if number > header and fullness > fullest and not any(map(is_value, filter(None, row))):
            header = number
        fullest = max(fullest, fullness)
    return header


def _data_rows(grid: Grid, start: int, header: list[str], name: str) -> np.ndarray:
    """The positions of the rows below row `start` that are no repeat of it, remark, row of units or footnote."""

    def row_at(position: int) -> list[str]:
        return grid.take(np.array([position])).rows().popitem()[1]

    columns, is_data = grid.columns(), grid.numbers > start
    last = max(index for index, title in enumerate(header) if title)
    suspect = pc.or_(pc.equal(columns[last], header[last]), pc.starts_with(columns[0], "#"))
    places = np.flatnonzero(suspect.to_numpy(zero_copy_only=False))
    for place, row in zip(places, grid.take(places).rows().values(), strict=True):
        is_remark = (
            row[0][:1] == "#" and not is_value(row[0]) and (len(row) != len(header) or _filled(row) == 1)
        )
        is_data[place] &= not is_remark and row != header
    body = np.flatnonzero(is_data)
    if len(body) and all(map(_UNIT.fullmatch, row := row_at(body[0]))):
        note(
            f"Row {grid.numbers[body[0]]} of {name} holds units or nothing, and is skipped: {listed(row, 5)}."
        )
        body = body[1:]
    while len(body) > 1 and _filled(header) > 1:
        # A footnote is prose alone in its row, or words set off by an empty row.
        (text, *rest), (before, number) = row_at(body[-1]), grid.numbers[body[-2:]]
        if any(rest) or is_value(text) or (text.count(" ") < 2 and before == number - 1):
            break
        note(f"Row {number} of {name} is a footnote, and is skipped: '{text[:80]}'.")
        body = body[:-1]
    return body
