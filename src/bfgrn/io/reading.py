"""The one way in: a file, a DataFrame or an AnnData becomes a checked AnnData with fixed key columns."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.genes import are_positions, check_names
from bfgrn.data.matrices import constant_genes, is_sparse, names_may_repeat, position, stored, sums
from bfgrn.data.names import find_column, plain_name
from bfgrn.data.roles import Roles, as_list, assign_roles, find_roles, key_names
from bfgrn.data.streamed import Streamed, row_blocks
from bfgrn.io.files import existing, format_of
from bfgrn.io.h5ad import extract, read_anndata
from bfgrn.io.headers import read_table
from bfgrn.io.orientation import with_genes_in_columns
from bfgrn.io.selection import choose_genes, wanted_genes
from bfgrn.io.table_layouts import table_to_anndata
from bfgrn.io.tables import Table
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import DataSettings

_FOREIGN = ".rds .rda .rdata .h5seurat .loom .h5mu .parquet .xls .ods".split()  # noqa: SIM905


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
    wanted = wanted_genes(settings, query)
    with names_may_repeat():
        adata, roles = _load(source, settings, extra_columns, query, wanted)
        if not adata.n_obs or not adata.n_vars:
            raise BfgrnError(
                f"The data has {adata.n_obs} rows and {adata.n_vars} genes; it needs some of each."
            )
        if are_positions(adata.var_names):
            warn(
                f"The genes are numbered ({listed(adata.var_names, 3)}) and not named, so a prior, a list or a "
                "model is matched to them by position alone. If a var column has the names, set data.gene_key."
            )
        adata = choose_genes(adata, settings, wanted, query)
        check_names(list(adata.var_names))
        # Fitted equations can fill in rows that hold only their times and treatments.
        may_be_empty = query and bool(extra_columns)
        _check_values(
            adata, Path(source).name if isinstance(source, str | Path) else "the data", may_be_empty
        )
        adata.obs = assign_roles(adata.obs, roles, settings, query)
    return adata


def load_example(name: str) -> AnnData:
    """A data set that ships with scanpy, with its log-normalised values in `X`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the file is in an old layout, and scanpy may be older than anndata
        import scanpy

        bundled = {"pbmc68k_reduced": scanpy.datasets.pbmc68k_reduced}[name]()
    raw, umap = bundled.raw, bundled.obsm["X_umap"]
    return AnnData(raw.X, obs=bundled.obs, var=raw.var, obsm={"X_umap": umap})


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
        return _from_table(Table.of(source), settings, extra, query, wanted)
    elif not isinstance(source, str | Path):
        raise BfgrnError(f"The data is a {type(source).__name__}; give a path, a DataFrame or an AnnData.")
    elif format_of(path := existing(source)) in _FOREIGN:
        raise BfgrnError(
            f"{path.suffix} files are not read. Give .h5ad, .zarr, CSV, TSV, .xlsx, or a 10x .h5 or folder."
        )
    elif format_of(path) in (".tar", ".tgz"):
        raise BfgrnError(f"{path} is an archive. Unpack it, and give the folder or a file in it.")
    elif path.is_dir() or format_of(path) in (".h5ad", ".h5", ".mtx"):
        adata = read_anndata(path, settings, query)
    else:
        return _from_table(read_table(path), settings, extra, query, wanted)
    if settings.genes_in_rows and not query:
        raise BfgrnError(
            "data.genes_in_rows applies to tables, but the data is an AnnData or 10x. Remove it."
        )
    adata.obs = adata.obs.drop(columns=keys.LIBRARY_SIZE, errors="ignore")  # left by an earlier run
    adata.uns.pop(keys.GENES_READ, None)
    return adata, find_roles(adata.obs.columns, settings, extra, query)


def _from_table(
    table: Table, settings: DataSettings, extra: Sequence[str], query: bool, wanted: list[str] | None
) -> tuple[AnnData, Roles]:
    if not table.names or not len(table.rows):
        raise BfgrnError("The table is empty; rows of measurements were expected.")
    gene_key = None if query or settings.gene_key == DataSettings.gene_key else settings.gene_key
    if not query and (settings.layer != DataSettings.layer or (gene_key and not settings.genes_in_rows)):
        raise BfgrnError(
            "data.layer and data.gene_key apply to AnnData, but the data is a table. Remove them."
        )
    table = with_genes_in_columns(table, settings.genes_in_rows, gene_key, key_names(settings, extra))
    try:
        roles = find_roles(table.names, settings, extra, query)
    except BfgrnError as error:
        first_column = set(map(plain_name, table.distinct(0)[1]))
        if first_column & {plain_name(key) for key in (settings.time_column, settings.label_key) if key}:
            raise BfgrnError(
                f"{error} It is a row here: if genes are too, set data.genes_in_rows=true."
            ) from None
        raise
    ignored = [find_column(name, set(table.names)) for name in as_list(settings.ignore)]
    asked = {gene.casefold() for gene in wanted or []}
    is_asked_for = (lambda name: name.casefold() in asked) if asked else None
    return table_to_anndata(table, roles, list(filter(None, ignored)), is_asked_for), roles


def _check_values(adata: AnnData, name: str, may_be_empty: bool) -> None:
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
    if gaps == size and not may_be_empty:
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
    if adata.n_obs > 1 and (constant := constant_genes(adata.X)).any():
        note(f"Constant or empty genes ({constant.sum():,}): {listed(adata.var_names[constant], 5)}.")
    if blank:
        note(f"Rows that are empty or zero in every gene: {blank:,}.")
