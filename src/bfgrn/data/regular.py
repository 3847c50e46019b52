"""The quick way to read a large table with nothing unusual in it: its numbers never become Python's strings."""

import io
import warnings
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from bfgrn.data.headers import SAMPLE_ROWS, header_row, is_units_row
from bfgrn.data.numbers import MISSING, MISSING_LABELS, is_value
from bfgrn.data.rows import format_of, open_bytes, read_rows
from bfgrn.data.tables import SUMMARY

LEAST_BYTES = 1 << 20
_AS_ZEROS = bytes.maketrans(b"123456789.E", b"0000000000e")


def read_regular(path: Path, may_be_numbers: Callable[[list[str]], list[int]]) -> pd.DataFrame | None:
    """What `read_table` gives, with numbers in the columns that `may_be_numbers` picks from the header.

    None for a table that `read_table` would tidy or refuse, so that it alone has rules and messages.
    """
    if path.stat().st_size < LEAST_BYTES or format_of(path) in (".xlsx", ".xlsm"):
        return None
    sample, separator = read_rows(path, most=SAMPLE_ROWS)
    header, *rows = sample.values()
    if (
        separator not in (",", "\t")
        or {len(row) for row in rows} != {len(header)}
        or header_row(sample) != 1
        or header[0].startswith("#")
        or not all(header[1:])
        or not any(row[0] for row in rows)
        or is_units_row(rows[0])
    ):
        return None
    numeric = [index for index in may_be_numbers(header) if _starts_with_number(row[index] for row in rows)]
    if all(is_value(header[index]) for index in numeric):  # a repeat of such a header would pass for data
        return None
    try:
        with open_bytes(path) as file:
            table = _parsed(file.read(), separator, len(header), numeric)
    except (ValueError, OSError, EOFError, zlib.error):
        return None
    if table is None or SUMMARY.fullmatch(str(table.iat[-1, 0])):
        return None
    table.columns, table.index = header, range(2, len(table) + 2)
    table.attrs["separator"] = separator
    return table


def _starts_with_number(cells: Iterable[str]) -> bool:
    return is_value(next((cell for cell in cells if cell.casefold() not in MISSING), ""))


def _parsed(content: bytes, separator: str, width: int, numeric: list[int]) -> pd.DataFrame | None:
    """The rows below the header, if each is one whole line with a number in it."""
    if b"\0" in content:
        return None
    worded = sorted(set(range(width)) - set(numeric))
    # pandas' own conversion is four times as quick as Python's, and exact up to 15 digits without an exponent.
    shapes = content.translate(_AS_ZEROS)
    is_short = b"0" * 16 not in shapes and b"0e" not in shapes
    del shapes
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # text among numbers is looked for below
        table = pd.read_csv(
            io.BytesIO(content),
            sep=separator,
            header=None,
            skiprows=1,
            skipinitialspace=True,
            dtype=dict.fromkeys(worded, object),
            keep_default_na=False,
            na_values=dict.fromkeys(numeric, MISSING | MISSING_LABELS),
            float_precision="high" if is_short else "round_trip",
        )
    if table.shape[1] != width or any(dtype.kind not in "iuf" for dtype in table.dtypes.iloc[numeric]):
        return None
    # pandas pads short rows and skips empty ones without a word, which only counting shows.
    body = content.index(b"\n") + 1
    quoted = sum("".join(table[index]).count(separator) for index in worded)
    is_whole = content.count(separator.encode(), body) - quoted == len(table) * (width - 1)
    end = len(content) - len(tail := content[-100:]) + len(tail.rstrip(b"\r\n"))
    if not is_whole or content.count(b"\n", 0, end) != len(table):
        return None
    if table.isna().to_numpy()[:, numeric].all(axis=1).any():  # an empty row, a remark or a footnote
        return None
    for index in worded:
        table[index] = table[index].str.strip()
    return table
