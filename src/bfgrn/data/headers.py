"""Find the header among the rows of a table, and the rows that hold no data."""

import re
from itertools import islice
from statistics import median

from bfgrn.data.numbers import is_value
from bfgrn.messages import listed, warn

SAMPLE_ROWS = 50  # separators and the header are looked for in this many rows
_UNIT = re.compile(r"-?|[(\[][^\d].*[)\]]|units?:?|a\.?u\.?|[nµμum]M|min|h|s|%|counts|[cCtT][pP][mM]")
_KEY_NAMES = ("time", "series", "cell", "gene")
Rows = dict[int, list[str]]  # the cells of each row that holds anything, by its number in the file


def with_row_names(header: list[str], body: Rows) -> list[str]:
    """The header, with a cell in front for the row names that R's write.table leaves without one."""
    names = [row[0] for row in body.values()]
    is_one_short = all(len(row) == len(header) + 1 for row in body.values())
    if not is_one_short or not any(row[-1] for row in body.values()):
        return header
    # A header that merely lacks a name, or decimal commas between commas, must not shift the columns.
    counted = names == [str(number + 1) for number in range(len(names))]
    if not counted and (len(set(names)) < len(names) or any(map(is_value, names))):
        return header
    warn(f"The header is one name short, so the first column ({listed(names, 3)}) is taken as R's row names.")
    return ["", *header]


def is_units_row(row: list[str]) -> bool:
    return all(_UNIT.fullmatch(cell) for cell in row)


def filled(row: list[str]) -> int:
    return len(row) - row.count("")


def header_row(rows: Rows) -> int:
    """The first row of words that is fuller than all above it; failing that, the first as full as most."""
    sample = dict(islice(rows.items(), SAMPLE_ROWS))
    sample = {number: row for number, row in sample.items() if not row[0].startswith("# ")} or sample
    usual = median(map(filled, sample.values()))
    header = next(number for number, row in sample.items() if filled(row) > usual / 2)
    if all(map(is_value, rows[header])) and len(rows.get(header - 1, [])) == len(rows[header]):
        header -= rows[header - 1][0].startswith("# ")  # NumPy's savetxt writes the header as a comment
    fullest = (0, False)
    for number, row in sample.items():
        # A title may fill as many cells as a narrow header, but names no key column.
        fullness = (filled(row), any(cell.casefold() in _KEY_NAMES for cell in row))
        if number > header and fullness > fullest and not any(map(is_value, filter(None, row))):
            header = number
        fullest = max(fullest, fullness)
    return header


def is_footnote(body: Rows, number: int) -> bool:
    """Prose alone in its row, or words set off by an empty row."""
    text, *rest = body[number]
    return not any(rest) and not is_value(text) and (text.count(" ") > 1 or number - 1 not in body)


def is_remark(row: list[str], width: int) -> bool:
    return row[0].startswith("#") and not is_value(row[0]) and (len(row) != width or filled(row) == 1)
