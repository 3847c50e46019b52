"""A wide or long table to AnnData: which columns are genes, and what numbers they hold."""

from collections.abc import Callable
from itertools import chain

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.names import first_column, is_bookkeeping
from bfgrn.data.numbers import is_value
from bfgrn.data.roles import SETTING_OF, Roles, as_labels
from bfgrn.io.tables import Table
from bfgrn.messages import BfgrnError, listed, note, warn

GENE_COLUMNS = ("gene", "gene name", "gene symbol", "marker", "feature", "variable")
_VALUE_COLUMNS = ("value", "expression", "count", "counts", "measurement")
_ERROR_COLUMNS = ("se", "sem", "standard error")


def table_to_anndata(
    table: Table, roles: Roles, ignored: list[str], is_asked_for: Callable[[str], bool] | None
) -> AnnData:
    """Split a table into genes and annotations. `is_asked_for` tells the genes of `data.genes`, if given."""
    names = table.names
    if table.separator:
        _check_header(names)
    if "" in names[1:]:
        place = names.index("", 1)
        raise BfgrnError(
            f"Column {place + 1}, after '{names[place - 1]}', has values but no name. Name or delete it."
        )
    named = {"", *ignored, *chain(*roles.values())}
    if long := long_columns(names, named):
        return _from_long(table, *long, roles)
    gene = first_column(GENE_COLUMNS, set(names) - named)
    if gene and not table.starts_with_value(names.index(gene)):
        warn(
            f"The column '{gene}' holds names, but each column is read as a gene. If it is a long table, call "
            "its column of numbers 'value'."
        )
    return _from_wide(table, named, roles, is_asked_for)


def long_columns(names: list[str], named: set[str]) -> tuple[int, int] | None:
    """The positions of a long table's genes and values."""
    gene, value = (first_column(choices, set(names) - named) for choices in (GENE_COLUMNS, _VALUE_COLUMNS))
    return (names.index(gene), names.index(value)) if gene and value else None


def _numeric_roles(roles: Roles) -> list[str]:
    """Times, and a task's own columns."""
    return [names[0] for key, names in roles.items() if key == keys.TIME or key not in SETTING_OF]


def _check_header(names: list[str]) -> None:
    """A header of numbers is a row of data, or of times. Only many whole numbers can be gene ids."""
    numbers = [name for name in names if name and is_value(name)]
    if 2 * len(numbers) <= len(names):
        return
    advice = (
        "Add a header that names the columns, or set data.genes_in_rows=true if each is a time or a cell."
    )
    if len(numbers) < 10 or not all(map(str.isdigit, numbers)):
        raise BfgrnError(f"The first row holds numbers ({listed(names, 4)}). {advice}")
    warn(
        f"The first row holds numbers ({listed(names, 4)}), which are taken as gene ids. If they are not: "
        f"{advice}"
    )


def _from_wide(
    table: Table, named: set[str], roles: Roles, is_asked_for: Callable[[str], bool] | None
) -> AnnData:
    names = table.names
    asked = {name for name in names if is_asked_for and is_asked_for(name)}
    bookkeeping = [name for name in names if name not in named and name not in asked and is_bookkeeping(name)]
    candidates = [index for index, name in enumerate(names) if name not in named and name not in bookkeeping]
    table.settle_decimal(candidates)
    genes = {}
    for index in candidates:
        try:
            if (values := table.numbers(index, required=names[index] in asked)) is not None:
                genes[index] = values
        except BfgrnError:
            if is_asked_for is None or names[index] in asked:
                raise
    if not genes:
        raise BfgrnError(
            f"The table has no column of numbers that could be a gene; its columns are {listed(names)}. Give "
            "key columns and one column per gene, or the columns 'gene' and 'value'."
        )
    aside = {name: index for index, name in enumerate(names) if name not in named and index not in genes}
    numeric = [name for name in bookkeeping if table.starts_with_value(aside[name])]
    if numeric:
        warn(f"Not read as genes, going by their names: {listed(numeric)}. If one is a gene, rename it.")
    if words := [name for name in aside if name not in numeric]:
        note(f"Not read as genes, since they hold text: {listed(words)}.")
    if is_asked_for is None:
        _warn_of_codes({names[index]: values for index, values in genes.items()})
    obs = table.annotations(
        [index for index in range(len(names)) if index not in genes], _numeric_roles(roles)
    )
    obs.index = row_names(table)
    matrix = _side_by_side(list(genes.values()))
    var = pd.DataFrame(index=[names[index] for index in genes])
    return AnnData(matrix, obs=obs.drop(columns="", errors="ignore"), var=var)


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """A tile at a time: one column after another would go through all of the matrix's memory for each."""
    matrix = np.empty((len(columns[0]), len(columns)))
    for start in range(0, len(columns), 64):
        band = np.array(columns[start : start + 64], dtype=float).T
        for row in range(0, len(band), 256):
            matrix[row : row + 256, start : start + 64] = band[row : row + 256]
    return matrix


def row_names(table: Table) -> pd.Index:
    """The first column if it has no name; else a DataFrame's own index; else 0, 1, 2."""
    if table.names[0] == "":
        return pd.Index(table.texts(0).to_numpy(zero_copy_only=False), dtype=object)
    return pd.Index(map(str, range(len(table.rows)) if table.separator else table.rows), dtype=object)


def _warn_of_codes(genes: dict[str, np.ndarray]) -> None:
    """Point out columns that look like batch numbers or row counters."""
    whole = {name: v for name, v in genes.items() if not np.isnan(v).any() and (v == np.round(v)).all()}
    odd_ones_out = 2 * len(whole) < len(genes)

    def is_code(values: np.ndarray) -> bool:
        if not odd_ones_out and values.min() == 0 and values.max() != len(values) - 1:
            return False  # as nearly every column of counts
        changes, kinds = np.count_nonzero(np.diff(values)), len(np.unique(values))
        if kinds == 1 or odd_ones_out:
            return kinds > 1
        # Among counts, a code gives itself away: it numbers rows or blocks of rows, and skips no number.
        is_numbering = values.max() - values.min() + 1 == kinds
        counts_rows = len(values) >= 6 and kinds == len(values)
        in_runs = len(values) >= 12 and changes < len(values) / 4 and values.min() > 0
        return bool(in_runs or (is_numbering and (counts_rows or (values.min() == 1 and len(values) >= 20))))

    if codes := [name for name, values in whole.items() if is_code(values.astype(float))]:
        warn(
            f"Read as genes, though they look like codes or counters: {listed(codes)}. If so, set "
            "data.ignore."
        )


def _from_long(table: Table, gene: int, value: int, roles: Roles) -> AnnData:
    table.settle_decimal([value])
    values = table.numbers(value, required=True)
    error = first_column(_ERROR_COLUMNS, table.names)
    others = [
        index
        for index, name in enumerate(table.names)
        if name not in ("", error) and index not in (gene, value)
    ]
    obs = table.annotations(others, _numeric_roles(roles))
    # A cell has one label and one split, so these cannot tell two of its rows apart.
    traits = (keys.GIVEN_LABEL, keys.GIVEN_SPLIT) if keys.CELL in roles else ()
    identity = list(dict.fromkeys(chain(*(columns for key, columns in roles.items() if key not in traits))))
    codes = pd.DataFrame({name: as_labels(obs[name]).codes for name in obs.columns}, index=range(len(obs)))
    rows = np.zeros(len(obs), dtype=int)
    if identity:
        rows = codes.groupby(identity, sort=False).ngroup().to_numpy()
    columns, genes = table.distinct(gene)
    if (again := pd.Index(rows * len(genes) + columns).duplicated()).any():
        second = np.argmax(again)
        first = np.argmax((rows == rows[second]) & (columns == columns[second]))
        differing = [name for name in obs.columns if codes[name].iloc[first] != codes[name].iloc[second]]
        raise BfgrnError(
            f"Rows {table.rows[first]} and {table.rows[second]} both give "
            f"'{genes[columns[second]]}' for the same {listed(identity) or 'observation'}. Remove one, or "
            "name the column that tells them apart with data.series_key or "
            f"data.cell_key{f' (they differ in {listed(differing)})' if differing else ''}."
        )
    firsts = np.unique(rows, return_index=True)[1]
    varying = [
        name for name in obs.columns if (codes[name].to_numpy() != codes[name].to_numpy()[firsts][rows]).any()
    ]
    if clash := set(varying) & set(chain(*roles.values())):
        raise BfgrnError(
            f"'{listed(clash)}' differs between rows of the same {listed(identity)}. Make them agree."
        )
    if varying:
        warn(f"These columns differ within one {listed(identity)} and are not used: {listed(varying)}.")
    matrix = np.full((len(firsts), len(genes)), np.nan)
    matrix[rows, columns] = values
    note(f"Read as a long table, with one observation for each {listed(identity) or 'table'}.")
    obs = obs.drop(columns=varying).iloc[firsts].set_axis([str(row) for row in range(len(firsts))])
    if error:
        errors = np.full(matrix.shape, np.nan)
        errors[rows, columns] = table.numbers(table.names.index(error), required=True)
        names = [f"{name}_se" for name in genes]
        obs = obs.join(pd.DataFrame(errors, obs.index, names).dropna(axis=1, how="all"))
        roles |= {name: [name] for name in names if name in obs}
    return AnnData(matrix, obs=obs, var=pd.DataFrame(index=genes))
