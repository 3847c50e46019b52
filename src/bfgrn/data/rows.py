"""The rows of a delimited text file or an xlsx sheet, as text."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast
from xml.etree.ElementTree import ParseError

from bfgrn.data.headers import SAMPLE_ROWS, Rows, filled
from bfgrn.messages import BfgrnError, listed, suggest, warn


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


def read_rows(path: str | Path, separator: str | None = None, most: int | None = None) -> tuple[Rows, str]:
    """Every row that is not empty, as stripped text, and the separator ("" for a sheet).

    Of a text file, only the first `most` rows are read.
    """
    file = existing(path)
    try:
        if format_of(file) in (".xlsx", ".xlsm"):
            rows, separator = _sheet_rows(file), ""
        else:
            rows, separator = _text_rows(file, separator, most)
    except UnicodeError:
        raise BfgrnError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, ParseError) as error:
        raise BfgrnError(f"{file} cannot be read ({error}). Check that it is whole and a table.") from None
    if not rows:
        raise BfgrnError(f"{file} is empty; a table was expected.")
    return rows, separator


def open_bytes(file: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb"))


def _text_rows(file: Path, separator: str | None, most: int | None) -> tuple[Rows, str]:
    with io.TextIOWrapper(open_bytes(file), encoding="utf-8-sig", newline="") as stream:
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
            for cells in islice(reader, most):
                extra_lines = reader.line_num - number
                if extra_lines > 20 or (extra_lines and _swallows(cells, separator)):
                    raise csv.Error
                row = list(map(strip, cells))
                if separator == " " and row[:1] == ["#"] and row[1:]:
                    row = [f"# {row[1]}", *row[2:]]
                if any(row):
                    rows[number] = row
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
