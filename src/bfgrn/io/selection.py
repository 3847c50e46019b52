"""Keep the genes that `data.genes` lists, and drop those of `data.ignore`."""

from pathlib import Path

import numpy as np
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.genes import explain_mismatch, match_names
from bfgrn.data.matrices import row_sums, take_columns
from bfgrn.data.names import find_column, plain_name
from bfgrn.data.roles import as_list
from bfgrn.io.rows import read_rows
from bfgrn.messages import BfgrnError, listed, suggest, warn
from bfgrn.settings import DataSettings

_LIST_HEADERS = ("gene", "genes", "symbol", "genesymbol", "genename", "name", "x")


def wanted_genes(settings: DataSettings, query: bool) -> list[str] | None:
    """The names that `data.genes` lists, itself or in a file, which a query may no longer have."""
    given = settings.genes
    if given is None or isinstance(given, int) or (query and isinstance(given, str)):
        return None
    return gene_list(given, "data.genes")


def gene_list(given: list[str] | str, setting: str) -> list[str]:
    """Gene names from a list, from text with commas, or from a file."""
    if isinstance(given, str):
        if not Path(given).expanduser().exists() and not Path(given).suffix and "/" not in given:
            return [name.strip() for name in given.split(",")]
        rows = list(read_rows(given).values())
        headers = [index for index, cell in enumerate(rows[0]) if plain_name(cell) in _LIST_HEADERS]
        column = headers[0] if headers else 0
        given = rows[0] if len(rows) == 1 else [row[column] for row in rows[bool(headers) :] if row[column:]]
    if not any(given):
        raise BfgrnError(f"{setting} names no gene. List some, or leave it out to keep all.")
    return list(dict.fromkeys(name.strip() for name in given if name))


def choose_genes(adata: AnnData, settings: DataSettings, wanted: list[str] | None, query: bool) -> AnnData:
    names = adata.var_names
    keep = np.ones(adata.n_vars, dtype=bool)
    for name in as_list(settings.ignore):
        if find_column(name, adata.obs.columns) is not None:
            continue
        if (column := match_names([name], names)[0]) >= 0:
            keep &= names != names[column]
        elif not query:
            choices = suggest(name, [*adata.obs.columns, *names])
            raise BfgrnError(f"data.ignore names '{name}', which the data lacks. {choices}")
    if not keep.any():
        raise BfgrnError("data.ignore leaves no gene.")
    adata = adata if keep.all() else _with_genes(adata, keep)
    if wanted is None:
        return adata
    names = adata.var_names
    columns = match_names(wanted, names)
    missing = [gene for gene, column in zip(wanted, columns, strict=True) if column < 0]
    if 2 * len(missing) > len(wanted):
        if query:
            return adata  # `align` says what is wrong
        advice = suggest(missing[0], names)
        if len(wanted) >= 4:
            advice = explain_mismatch(wanted, "the list", list(names), adata)
        raise BfgrnError(
            f"The data lacks {len(missing)} of the {len(wanted)} data.genes: {listed(missing)}. {advice}"
        )
    if missing and not query:
        warn(f"The data lacks {len(missing)} of data.genes: {listed(missing)}. {suggest(missing[0], names)}")
    chosen = _with_genes(adata, names.isin(names[columns[columns >= 0]]))
    # Library sizes are those of the whole cell, whichever genes are kept.
    chosen.obs[keys.LIBRARY_SIZE] = row_sums(adata.X)
    chosen.uns[keys.GENES_READ] = adata.n_vars
    return chosen


def _with_genes(adata: AnnData, keep: np.ndarray) -> AnnData:
    """`adata[:, keep]`, which anndata cannot make of a streamed matrix."""
    matrix = take_columns(adata.X, np.flatnonzero(keep))
    return AnnData(matrix, adata.obs, adata.var[keep].copy(), uns=dict(adata.uns), obsm=dict(adata.obsm))
