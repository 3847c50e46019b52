"""The cells of a delimited text file or an xlsx sheet, as text. Every table and edge list is read here."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bfgrn.io.files import format_of, read_bytes, read_text, whole
from bfgrn.messages import BfgrnError, listed, warn

SAMPLE_ROWS = 50  # the separator and the header are looked for in this many rows
MOST_PADDING = 200_000_000  # empty cells, added to make all rows as long as the longest
_OPEN_QUOTE = 'Row {} of {} opens a quote (") that it does not close.'
Rows = dict[int, list[str]]  # the cells of each row that holds anything, by its number in the file


@dataclass(frozen=True)
class Grid:
    """The rows that hold anything, padded to one length. Their cells become Python's strings only on request."""

    cells: pa.Array  # of all the file's rows, stripped, column after column
    is_filled: np.ndarray  # [columns, rows]
    places: np.ndarray  # of each row within a column of `cells`
    numbers: np.ndarray  # of each row in the file, for messages
    lengths: np.ndarray  # of each row before padding
    separator: str

    def take(self, rows: np.ndarray | slice) -> "Grid":
        parts = self.is_filled[:, rows], self.places[rows], self.numbers[rows], self.lengths[rows]
        return Grid(self.cells, *parts, self.separator)

    def columns(self) -> list[pa.Array]:
        if (np.diff(self.places) == 1).all():  # then nothing need be copied
            return [self.cells.slice(start, len(self.places)) for start in self._starts() + self.places[0]]
        return [self.cells.take(start + self.places) for start in self._starts()]

    def rows(self) -> Rows:
        # Equal cells share one string, which for a large prior saves gigabytes.
        coded = self.cells.take((self.places[:, None] + self._starts()).ravel()).dictionary_encode()
        texts = coded.dictionary.to_numpy(zero_copy_only=False)
        codes = coded.indices.to_numpy().reshape(-1, len(self.is_filled))
        rows = zip(self.numbers.tolist(), codes, self.lengths.tolist(), strict=True)
        return {number: texts[row[:length]].tolist() for number, row, length in rows}

    def _starts(self) -> np.ndarray:
        return np.arange(0, len(self.cells), len(self.cells) // len(self.is_filled))


def read_rows(path: str | Path) -> Rows:
    return read_grid(path).rows()


def read_grid(path: str | Path, separator: str | None = None) -> Grid:
    """The separator is looked for unless it is given."""
    is_sheet = format_of(path) in (".xlsx", ".xlsm")
    text = _sheet_text(path) if is_sheet else read_text(path)
    separator = "\t" if is_sheet else separator or _separator(_first_lines(text))
    # Spaces that align columns, or stand before a quote, are not part of a cell.
    if separator == " ":
        text = re.sub("  +", " ", f"\n{text}").replace("\n ", "\n").replace("\n# ", "\n#\t")[1:]
    elif '"' in text:
        text = re.sub(rf'{re.escape(separator)} +"(?!")', f'{separator}"', text)
    grid = _split(text, separator, path)
    if not grid.is_filled.any():
        raise BfgrnError(f"{path} is empty; a table was expected.")
    return grid.take(np.flatnonzero(grid.is_filled.any(axis=0)))


def _first_lines(text: str) -> list[str]:
    lines = (match[0] for match in re.finditer(r"[^\r\n]+", text))
    return list(islice(filter(str.strip, lines), SAMPLE_ROWS))


def _split(text: str, separator: str, path: str | Path) -> Grid:
    """Arrow reads rows of one length, and hands back the others, which are padded and read after them."""
    usual = mode([re.sub(r'"[^"]*"', "", line).count(separator) + 1 for line in _first_lines(text)] or [1])
    kind = pa.string() if len(text) < 1 << 29 else pa.large_string()
    columns, others = _parse(f"{text}\n", separator, usual, kind)
    count, odd = len(columns[0]), np.array([row.number for row in others], dtype=int)
    numbers = np.r_[np.delete(np.arange(1, count + len(odd) + 1), odd - 1), odd]
    lengths = np.r_[np.full(count, usual), [row.actual_columns for row in others]].astype(int)
    width = int(lengths.max())
    if width * len(numbers) - lengths.sum() > MOST_PADDING:
        raise BfgrnError(
            f"Row {numbers[lengths.argmax()]} of {path} has {width:,} cells, far more than others."
        )
    if others:
        padded = "".join(row.text + separator * (width - row.actual_columns) + "\n" for row in others)
        columns += [pa.repeat(pa.scalar("", kind), count)] * (width - usual)
        columns = list(chain(*zip(columns, _parse(padded, separator, width, kind)[0], strict=True)))
    cells = pa.concat_arrays([_stripped(column) for column in columns])
    del columns
    if len(cells) != width * len(numbers):  # the padding went into an open quote
        raise BfgrnError(_OPEN_QUOTE.format(numbers.max(), path))
    if '"' in text:
        for place in pc.indices_nonzero(pc.match_substring(cells, "\n")).to_pylist():
            _check_quotes(cells[place].as_py(), numbers[place % len(numbers)], separator, usual, path)
    is_filled = (pc.binary_length(cells).to_numpy() > 0).reshape(width, -1)
    return Grid(cells, is_filled, np.arange(len(numbers)), numbers, lengths, separator).take(
        numbers.argsort()
    )


def _parse(text: str, separator: str, width: int, kind: pa.DataType) -> tuple[list[pa.Array], list[Any]]:
    """The columns of the rows with `width` cells, and all other rows."""
    others = []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    names, content = [str(index) for index in range(width)], text.encode()
    table = pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(content), 1 << 26)),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, kind), check_utf8=False),
    )
    return [column.combine_chunks() for column in table.columns], others


def _stripped(column: pa.Array) -> pa.Array:
    """Most columns have no byte that could be a space, which is far quicker to see."""
    content = np.frombuffer(column.buffers()[2] or b"", np.int8)
    return pc.utf8_trim_whitespace(column) if content.min(initial=127) <= ord(" ") else column


def _check_quotes(text: str, number: int, separator: str, width: int, path: str | Path) -> None:
    """A cell may span lines, but after a stray quote it holds whole rows."""
    further = text.splitlines()[1:]
    if len(further) > 20 or any(line.count(separator) >= max(1, width - 1) for line in further):
        raise BfgrnError(_OPEN_QUOTE.format(number, path))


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


def _sheet_text(path: str | Path) -> str:
    """The first visible sheet that holds a table, with tabs between its cells."""
    import openpyxl

    sheets = {}
    with whole(path):
        try:
            book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), read_only=True, data_only=True)
        except KeyError:
            raise BfgrnError(f"{path} is not an Excel workbook. Save it again as .xlsx or CSV.") from None
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # some programs record them wrongly, which would cut the table short
            rows = [
                ["" if cell is None else " ".join(str(cell).split()) for cell in row] for row in sheet.values
            ]
            if any(map(any, rows)):
                sheets[sheet.title] = rows
    tables = [title for title, rows in sheets.items() if sum(sum(map(bool, row)) > 1 for row in rows) > 1]
    title, *others = tables or list(sheets) or [""]
    if others:
        warn(f"Only sheet '{title}' of {Path(path).name} is read, not {listed(others)}.")
    rows, text = sheets.get(title, []), io.StringIO()
    width = max(map(len, rows), default=0)
    csv.writer(text, delimiter="\t").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()
