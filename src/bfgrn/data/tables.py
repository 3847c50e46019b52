"""The one reader of delimited text and xlsx sheets, for data and priors alike."""

import csv
import gzip
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TextIO
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from bfgrn.data.headers import (
    SAMPLE_ROWS,
    Rows,
    filled,
    header_row,
    is_footnote,
    is_remark,
    is_units_row,
    with_row_names,
)
from bfgrn.messages import BfgrnError, listed, note, suggest, warn

_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def existing(path: str | Path) -> Path:
    """`path` with `~` expanded, or a message that offers the nearest name in its folder."""
    found = Path(path).expanduser()
    if found.exists():
        return found
    beside = [entry.name for entry in found.parent.iterdir()] if found.parent.is_dir() else []
    raise BfgrnError(f"There is no file '{path}'. {suggest(found.name, beside) if beside else ''}".strip())


def format_of(path: str | Path) -> str:
    """The suffix that says what a file holds: `.gmt` for `sets.GMT.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def read_rows(path: str | Path, separator: str | None = None) -> tuple[Rows, str]:
    """Every row that is not empty, as stripped text, and the separator ("" for a sheet)."""
    file = existing(path)
    try:
        if format_of(file) in (".xlsx", ".xlsm"):
            rows, separator = _sheet_rows(file), ""
        else:
            rows, separator = _text_rows(file, separator)
    except UnicodeError:
        raise BfgrnError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, ParseError) as error:
        raise BfgrnError(f"{file} cannot be read ({error}). Check that it is whole and a table.") from None
    if not rows:
        raise BfgrnError(f"{file} is empty; a table was expected.")
    return rows, separator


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


def _open(file: Path) -> TextIO:
    if file.suffix.lower() == ".gz":
        return gzip.open(file, "rt", encoding="utf-8-sig", newline="")
    return file.open(encoding="utf-8-sig", newline="")


def _text_rows(file: Path, separator: str | None) -> tuple[Rows, str]:
    with _open(file) as stream:
        lines = [line.strip("\r\n") for line in islice(filter(str.strip, stream), SAMPLE_ROWS)]
        if any("\0" in line for line in lines):
            raise UnicodeError
        separator = separator or _separator(lines)
        stream.seek(0)
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
        strip = lru_cache(4096)(str.strip)  # the many equal cells of a large table then share one string
        rows: Rows = {}
        number = 1
        try:
            for cells in reader:
                if reader.line_num > number + 20 or (
                    reader.line_num > number and _swallows(cells, separator)
                ):
                    raise csv.Error
                if any(row := list(map(strip, cells))):
                    rows[number] = (
                        [f"# {row[1]}", *row[2:]] if separator == " " and row[0] == "#" and row[1:] else row
                    )
                number = reader.line_num + 1
        except csv.Error:
            raise BfgrnError(f'Row {number} of {file} opens a quote (") that it does not close.') from None
    return rows, separator


def _swallows(cells: Sequence[str], separator: str) -> bool:
    """Whether a cell that spans lines holds whole rows, as it does after a stray quote."""
    least = max(1, len(cells) - 1)
    return any(line.count(separator) >= least for cell in cells for line in cell.splitlines()[1:])


def _separator(lines: list[str]) -> str:
    lines = [line for line in lines if not line.startswith("# ")] or lines  # comments are prose
    # Spaces separate only where nothing else does: names and labels are full of them.
    usual = [
        mark for mark in "\t;,|" if 2 * sum(mark in line.replace("-|", "") for line in lines) >= len(lines)
    ]
    if len(usual) == 1 or not lines:
        return usual[0]
    from clevercsv import Detector  # slow to import, and needed only where there is a choice

    is_wide = max(map(len, lines)) > 2000  # the start of such rows says as much as all of them
    sample = "\n".join(line[:200].replace('"', "") if is_wide else line for line in lines)
    dialect = Detector().detect(sample, delimiters=usual or [" "])
    return (dialect and dialect.delimiter) or (usual or [","])[0]


def _sheet_rows(file: Path) -> Rows:
    import openpyxl

    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except KeyError:
        raise BfgrnError(f"{file} is not an Excel workbook. Save it again as .xlsx or CSV.") from None
    sheets = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record them wrongly, which would cut the table short
        cells = [["" if cell is None else str(cell).strip() for cell in row] for row in sheet.values]
        width = max(map(len, cells), default=0)
        rows = {number: row + [""] * (width - len(row)) for number, row in enumerate(cells, 1) if any(row)}
        if rows and sheet.sheet_state == "visible":
            sheets[sheet.title] = rows
    book.close()
    tables = [title for title, rows in sheets.items() if sum(filled(row) > 1 for row in rows.values()) > 1]
    titles = tables or list(sheets)
    if len(titles) > 1:
        warn(f"Only sheet '{titles[0]}' of {file.name} is read, not {listed(titles[1:])}.")
    return sheets[titles[0]] if titles else {}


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
    if _SUMMARY.fullmatch(word := body[last][0]) and sum(row[0] == word for row in body.values()) == 1:
        raise BfgrnError(
            f"Row {last} of {path} ('{word}') looks like a summary, not a measurement. Delete it."
        )
