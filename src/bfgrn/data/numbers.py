"""Columns of text to exact floats, whichever way the numbers are spelt."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bfgrn.messages import BfgrnError

MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null"})
MISSING = frozenset({label.casefold() for label in MISSING_LABELS} | {"none", "n.a.", "-", "–", "—", "."})

_GAPS = pc.SetLookupOptions(pa.array(MISSING_LABELS, pa.large_string()))
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_COMMA = re.compile(r"[+\-−]?\d*,\d+(e[+-]?\d+)?", re.IGNORECASE)
_POINT = re.compile(r"[+\-−]?\d*\.\d+(e[+-]?\d+)?", re.IGNORECASE)
# Whole numbers in groups of three, by the mark between the groups.
GROUPED = {mark: rf"[+\-−]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+" for mark in ",."}
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(\D|$))")


def to_float(text: str, decimal: str = ".") -> float | None:
    """The number that `text` spells: NaN where it says "missing", None where it is anything else."""
    if text.casefold() in MISSING:
        return np.nan
    text = _SPACED.sub("", text.replace("−", "-"))
    thousands = "," if decimal == "." else "."
    if thousands in text:
        if not re.fullmatch(rf"{GROUPED[thousands]}(\{decimal}\d+)?", text):
            return None
        text = text.replace(thousands, "")
    text = text.replace(decimal, ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def is_value(text: str) -> bool:
    """Whether `text` could stand in a column of numbers."""
    return to_float(text) is not None or to_float(text, ",") is not None


def plain_floats(texts: pa.Array, decimal: str) -> np.ndarray | None:
    """`to_float` for a whole column of plainly spelt numbers and gaps; None for any other."""
    if decimal == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    if (gaps := pc.is_in(texts, options=_GAPS)).true_count:
        texts = pc.if_else(gaps, None, texts)
    try:
        return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def decimal_mark(cells: Iterable[str], separator: str | None) -> str:
    """Whether a table's numbers have a decimal point or comma. Stops where `1,234` could be either."""
    doubtful = {".": "", ",": ""}  # an example of each mark that may also be grouping thousands
    whole = False
    for cell in cells:
        mark = "." if _POINT.fullmatch(cell) else "," if _COMMA.fullmatch(cell) else None
        if mark and re.fullmatch(GROUPED[mark], cell):
            doubtful[mark] = cell
        elif mark:
            return mark
        elif "," in cell and "." in cell and is_value(cell):
            return "." if cell.rfind(".") > cell.rfind(",") else ","
        else:
            whole = whole or (cell.isdigit() and cell != "0")
    # Semicolons separate cells where the comma is the decimal mark.
    usual, other = ",." if separator == ";" else ".,"
    if not doubtful[other]:
        return usual if doubtful[usual] else "."
    if other == "." and not doubtful[","] and not whole:
        return "."
    example = doubtful[other]
    raise BfgrnError(
        f"'{example}' could mean {example.replace(other, '')} or {example.replace(other, '.')}. Save the "
        "table with commas between cells, decimal points and no thousands separators, or as .xlsx."
    )


def doubtful_group(texts: np.ndarray, decimal: str) -> int | None:
    """The position of a `1,250` among numbers like `0.5`, where it may be a slip for `1.250`."""
    thousands = "," if decimal == "." else "."
    grouped = [index for index, text in enumerate(texts) if thousands in text and text[-1].isdigit()]
    habitual = any(decimal in texts[index] for index in grouped)
    return grouped[0] if grouped and not habitual and any(decimal in text for text in texts) else None
