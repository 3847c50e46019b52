"""Tables that have a row for each gene and a column for each cell."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from bfgrn.data.genes import are_positions
from bfgrn.data.names import find_column, is_bookkeeping, plain_name
from bfgrn.data.numbers import MISSING, is_value
from bfgrn.io.table_layouts import long_columns
from bfgrn.io.tables import Table
from bfgrn.messages import BfgrnError, listed, note, suggest

_GENE_HEADING = re.compile(r"(hgnc|mgi|ensembl)?(genes?|features?|markers?|symbol)(id|name|symbol)?s?")
_GENE_FACTS = (
    "length",
    "genelength",
    "chr",
    "chromosome",
    "start",
    "end",
    "strand",
    "entrezid",
    "entrezgeneid",
)
_CELL = re.compile(r".*[ACGT]{10}.*|(?i:(cell|sample|gsm|[se]rr)[\W_]?\d.*)")
_GENE = re.compile(r"(g|gene|ens[a-z]*g|fbgn|wbgene|feature|marker|pc|x|f)?[\W_]?\d+(\.\d+)?", re.IGNORECASE)


def with_genes_in_columns(
    table: Table, genes_in_rows: bool | None, gene_key: str | None, keys: list[str]
) -> Table:
    """`table`, turned if `genes_in_rows`. Where that is None, one that looks turned stops."""
    if genes_in_rows:
        return _transposed(table, gene_key)
    if genes_in_rows is None and (sign := _sign_of_genes_in_rows(table, keys)):
        raise BfgrnError(
            f"The table looks transposed: {sign}. If each row is a gene, set data.genes_in_rows=true; if each "
            "column is, set data.genes_in_rows=false."
        )
    return table


def _sign_of_genes_in_rows(table: Table, keys: list[str]) -> str | None:
    corner, *header = table.names
    if not header or long_columns(table.names, set()):
        return None
    if find_column("time", [corner]) and all(map(is_value, header)) and _is_text(table, 0):
        return "its header holds times"
    if any(find_column(key, set(table.names)) for key in keys):
        return None
    has_names = table.separator or corner == "" or not table.starts_with_value(0)
    rows = table.texts(0, 1000).to_pylist() if has_names else list(map(str, table.rows[:1000]))
    header = header[:1000]
    if _share(_CELL, header) > 0.5:
        return f"its columns are named like cells ({listed(header, 3)})"
    if len(set(rows)) < 0.9 * len(rows) or is_bookkeeping(corner) or all(name.isdigit() for name in rows):
        return None
    # Cells are named by a pattern with running numbers, and genes are not.
    are_symbols = (
        _variety(rows) > 0.5 and _share(_CELL, rows) < 0.5 and len(header) >= 10 and _variety(header) <= 0.2
    )
    are_genes = (_share(_GENE, header) < 0.5 or (are_symbols and are_positions(header))) and (
        are_symbols or _share(_GENE, rows) > 0.5 > _variety(header)
    )
    if are_genes or (has_names and _GENE_HEADING.fullmatch(plain_name(corner))):
        return f"its rows are named like genes ({listed(rows, 3)})"
    return None


def _share(pattern: re.Pattern, names: list[str]) -> float:
    return sum(bool(pattern.fullmatch(name)) for name in names) / len(names)


def _variety(names: list[str]) -> float:
    """The share of names that differ in more than their numbers and the row of a plate."""
    return len({re.sub(r"(?<=[\W_])[A-P](?=\d)|\d+", "", name) for name in names}) / len(names)


def _is_text(table: Table, index: int) -> bool:
    """Whether a column has words, and no number among its first cells."""
    has_words = False
    for cell in table.texts(index, 50):
        if is_value(text := cell.as_py()) and text.casefold() not in MISSING:
            return False
        has_words |= not is_value(text)
    return has_words


def _transposed(table: Table, gene_key: str | None) -> Table:
    """The header becomes the row names, or a key column if the first cell names one, such as `time`."""
    if not table.separator and table.starts_with_value(0, 50) and not isinstance(table.rows, pd.RangeIndex):
        table = Table(["", *table.names], [table.rows.to_series(), *table.columns], table.rows)
    facts = [
        index
        for index, name in enumerate(table.names)
        if not name
        or plain_name(name) in _GENE_FACTS
        or _GENE_HEADING.fullmatch(plain_name(name))
        or _is_text(table, index)
    ] or [0]
    facts.sort(key=lambda index: not _is_text(table, index))
    titles = [table.names[index] for index in facts]
    symbols = next((name for name in titles if re.search("symbol|genename", plain_name(name))), titles[0])
    if (title := find_column(gene_key, titles) if gene_key else symbols) is None:
        raise BfgrnError(
            f"data.gene_key names '{gene_key}', which the table lacks. {suggest(str(gene_key), titles)}"
        )
    genes = table.texts(table.names.index(title)).to_pylist()
    if others := [name or "the first" for name in titles if name != title]:
        note(
            f"Genes are named from '{title}'. These columns describe genes, and are left out: {listed(others)}."
        )
    cells = np.setdiff1d(np.arange(len(table.names)), facts)
    if not len(cells):
        raise BfgrnError("data.genes_in_rows is set, but the table has no column of numbers.")
    names = [table.names[index] for index in cells]
    corner = "" if _GENE_HEADING.fullmatch(plain_name(titles[0])) or len(facts) > 1 else titles[0]
    if not table.separator:
        turned = pd.DataFrame(np.array([table.columns[index].to_numpy() for index in cells]))
        return Table([corner, *genes], [pd.Series(names), *(column for _, column in turned.items())], names)
    flat = pa.concat_arrays([table.columns[index] for index in cells])
    flat = flat.take(np.arange(len(flat)).reshape(len(cells), -1).T.ravel())
    columns = [flat[start : start + len(cells)] for start in range(0, len(flat), len(cells))]
    return Table([corner, *genes], [pa.array(names, pa.large_string()), *columns], names, table.separator)
