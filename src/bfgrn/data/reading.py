"""The one way in: a file, a DataFrame or an AnnData becomes a checked AnnData with fixed key columns."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.annotated import extract, read_annotated
from bfgrn.data.frames import frame_to_anndata, tidy_frame
from bfgrn.data.genes import check_names, explain_mismatch, match_names
from bfgrn.data.matrices import gene_moments, is_sparse, names_may_repeat, position, row_sums, stored, sums
from bfgrn.data.roles import Roles, as_list, assign_roles, find_roles
from bfgrn.data.streamed import Streamed, row_blocks
from bfgrn.data.tables import existing, find_column, format_of, plain_name, read_rows, read_table
from bfgrn.messages import BfgrnError, listed, note, suggest, warn
from bfgrn.settings import DataSettings

_FOREIGN = (
    ".rds",
    ".rda",
    ".rdata",
    ".h5seurat",
    ".loom",
    ".zarr",
    ".h5mu",
    ".mtx",
    ".parquet",
    ".xls",
    ".ods",
)
_LIST_HEADERS = ("gene", "genes", "symbol", "genesymbol", "genename", "name", "x")


def read_data(
    source: str | Path | pd.DataFrame | AnnData,
    settings: DataSettings,
    *,
    extra_columns: Sequence[str] = (),
    query: bool = False,
    may_stream: bool = False,
) -> AnnData:
    """Read `source` into a new AnnData, with its rows in their order and no transform applied.

    `X` is dense, with NaN for "not measured", or CSR. Key columns are copied to the names in `keys`, and
    `extra_columns` to exactly those names. A `query` may lack columns and genes that training had.
    With `may_stream`, a large matrix in a file stays there, and `X` is a `Streamed`.
    """
    settings = settings if may_stream else replace(settings, stream=False)
    wanted = _wanted_genes(settings, query)
    with names_may_repeat():
        adata, roles = _load(source, settings, extra_columns, query, wanted)
        if not adata.n_obs or not adata.n_vars:
            raise BfgrnError(
                f"The data has {adata.n_obs} rows and {adata.n_vars} genes; it needs some of each."
            )
        adata = _choose_genes(adata, settings, wanted, query)
        check_names(list(adata.var_names))
        _check_values(adata, Path(source).name if isinstance(source, str | Path) else "the data")
        adata.obs = assign_roles(adata.obs, roles, settings, query)
    return adata


def load_example(name: str) -> AnnData:
    """A data set that ships with scanpy, with its log-normalised values in `X`."""
    import scanpy

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the file is in an old layout
        bundled = {"pbmc68k_reduced": scanpy.datasets.pbmc68k_reduced}[name]()
    return AnnData(
        bundled.raw.X, obs=bundled.obs, var=bundled.raw.var, obsm={"X_umap": bundled.obsm["X_umap"]}
    )


def _load(
    source: str | Path | pd.DataFrame | AnnData,
    settings: DataSettings,
    extra: Sequence[str],
    query: bool,
    wanted: list[str] | None,
) -> tuple[AnnData, Roles]:
    if isinstance(source, AnnData):
        adata = extract(source, settings, query)
    elif isinstance(source, pd.DataFrame):
        table = source.copy(deep=False)
        table.attrs = {}
        return _from_table(table, settings, extra, query, wanted)
    elif not isinstance(source, str | Path):
        raise BfgrnError(f"The data is a {type(source).__name__}; give a path, a DataFrame or an AnnData.")
    elif format_of(path := existing(source)) in _FOREIGN:
        raise BfgrnError(
            f"{path.suffix} files are not read. Give .h5ad, CSV, TSV, .xlsx, or a 10x .h5 or folder."
        )
    elif path.is_dir() or format_of(path) in (".h5ad", ".h5"):
        adata = read_annotated(path, settings, query)
    else:
        return _from_table(read_table(path), settings, extra, query, wanted)
    adata.obs = adata.obs.drop(columns=keys.LIBRARY_SIZE, errors="ignore")  # left by an earlier run
    adata.uns.pop(keys.GENES_READ, None)
    return adata, find_roles(adata.obs.columns, settings, extra, query)


def _from_table(
    table: pd.DataFrame, settings: DataSettings, extra: Sequence[str], query: bool, wanted: list[str] | None
) -> tuple[AnnData, Roles]:
    if table.empty:
        raise BfgrnError("The table is empty; rows of measurements were expected.")
    if not query and (settings.layer, settings.gene_key) != (DataSettings.layer, DataSettings.gene_key):
        raise BfgrnError(
            "data.layer and data.gene_key apply to AnnData, but the data is a table. Remove them."
        )
    table = tidy_frame(table)
    try:
        roles = find_roles(table.columns, settings, extra, query)
    except BfgrnError as error:
        first_column = {plain_name(cell) for cell in table.iloc[:, 0]}
        if first_column & {plain_name(key) for key in (settings.time_column, settings.label_key) if key}:
            raise BfgrnError(
                f"{error} It is a row here: transpose the table, so that genes are columns."
            ) from None
        raise
    ignored = [find_column(name, set(table.columns)) for name in as_list(settings.ignore)]
    asked = {gene.casefold() for gene in wanted or []}
    is_asked_for = (lambda name: name.casefold() in asked) if asked else None
    return frame_to_anndata(table, roles, list(filter(None, ignored)), is_asked_for), roles


def _wanted_genes(settings: DataSettings, query: bool) -> list[str] | None:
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
        rows = list(read_rows(given)[0].values())
        headers = [index for index, cell in enumerate(rows[0]) if plain_name(cell) in _LIST_HEADERS]
        column = headers[0] if headers else 0
        given = rows[0] if len(rows) == 1 else [row[column] for row in rows[bool(headers) :] if row[column:]]
    if not any(given):
        raise BfgrnError(f"{setting} names no gene. List some, or leave it out to keep all.")
    return list(dict.fromkeys(name.strip() for name in given if name))


def _choose_genes(adata: AnnData, settings: DataSettings, wanted: list[str] | None, query: bool) -> AnnData:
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
    adata = adata if keep.all() else adata[:, keep].copy()
    if wanted is None:
        return adata
    names = adata.var_names
    columns = match_names(wanted, names)
    missing = [gene for gene, column in zip(wanted, columns, strict=True) if column < 0]
    if 2 * len(missing) > len(wanted):
        if query:
            return adata  # `align` says what is wrong
        advice = (
            suggest(missing[0], names)
            if len(wanted) < 4
            else explain_mismatch(wanted, "the list", list(names), adata)
        )
        raise BfgrnError(
            f"The data lacks {len(missing)} of the {len(wanted)} data.genes: {listed(missing)}. {advice}"
        )
    if missing and not query:
        warn(f"The data lacks {len(missing)} of data.genes: {listed(missing)}. {suggest(missing[0], names)}")
    chosen = adata[:, names.isin(names[columns[columns >= 0]])].copy()
    # Library sizes are those of the whole cell, whichever genes are kept.
    chosen.obs[keys.LIBRARY_SIZE] = row_sums(adata.X)
    chosen.uns[keys.GENES_READ] = adata.n_vars
    return chosen


def _check_values(adata: AnnData, name: str) -> None:
    gaps, blank, infinite, first = 0, 0, 0, None
    for rows in row_blocks(adata.X):
        values = stored(block := adata.X[rows])
        if (flagged := np.isinf(values)).any():
            row, column = position(block, flagged)
            infinite, first = infinite + flagged.sum(), first or (rows[row], column)
            continue
        gaps += int(np.count_nonzero(np.isnan(values)))
        blank += int(np.count_nonzero(sums(block, axis=1) == 0))
    if first:
        raise BfgrnError(
            f"Some values ({infinite}) are infinite, the first in data row {first[0] + 1}, gene "
            f"'{adata.var_names[first[1]]}'. Correct them (the logarithm of 0?), or leave them empty."
        )
    size = adata.n_obs * adata.n_vars
    if gaps == size:
        raise BfgrnError(
            f"Every value of {name} is empty. If a sheet holds formulas, open and save it first."
        )
    layout = "sparse" if is_sparse(adata.X) else "dense"
    megabytes = adata.X.size * (adata.X.dtype.itemsize + 4 * is_sparse(adata.X)) / 1e6
    note(
        f"Read {adata.n_obs:,} rows × {adata.n_vars:,} genes ({listed(adata.var_names, 5)}) from {name}"
        + (f": {megabytes:,.0f} MB, {layout}" if megabytes >= 1 else "")
        + (", streamed from disk" if isinstance(adata.X, Streamed) else "")
        + (f"; {gaps:,} of {size:,} values were not measured." if gaps else ".")
    )
    mean, variance = gene_moments(adata.X)
    if adata.n_obs > 1 and (constant := variance <= 1e-14 * mean**2).any():
        note(f"Constant or empty genes ({constant.sum():,}): {listed(adata.var_names[constant], 5)}.")
    if blank:
        note(f"Rows that are empty or zero in every gene: {blank:,}.")
