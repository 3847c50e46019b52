"""Write tables and AnnData whole or not at all, with text that stays text in a spreadsheet."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import pandas as pd
from anndata import AnnData
from anndata.io import sparse_dataset, write_elem

from bfgrn.data.matrices import names_may_repeat
from bfgrn.data.names import guarded
from bfgrn.data.streamed import Streamed, row_blocks
from bfgrn.io.hdf5 import open_hdf5
from bfgrn.messages import note


def users_columns(obs: pd.DataFrame) -> pd.DataFrame:
    """`obs` without the columns that reading added."""
    return obs[[column for column in obs if not str(column).startswith("bfgrn_")]].copy()


def named_layers(adata: AnnData) -> dict[str, Any]:
    """The layers other than `X`, which anndata lists among them since 0.13."""
    return {name: adata.layers[name] for name in adata.layers if name is not None}


def as_table(adata: AnnData) -> pd.DataFrame:
    """The columns of `obs`, then one for each gene."""
    # Numbered first, since joining on the rows' names takes longer than all the rest.
    rows = pd.RangeIndex(adata.n_obs)
    return pd.concat([adata.obs.set_axis(rows), adata.to_df().set_axis(rows)], axis=1)


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write CSV, or TSV for a `.tsv` path, without the index. Floats read back exactly."""
    safe = frame.set_axis([guarded(name) for name in frame.columns], axis=1)
    texts = list(safe.columns)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            safe.isetitem(index, safe.iloc[:, index].astype(object).map(guarded))
            texts.extend(safe.iloc[:, index].astype(str).unique())
    # A spreadsheet may split at another separator than ours, and so start a cell in the middle of a text.
    splittable = any(re.search(r"[;,\t\r]\s*[=+\-@]|\r", str(text)) for text in texts)
    with replacing(path) as partial:
        safe.to_csv(
            partial,
            sep="\t" if Path(path).suffix == ".tsv" else ",",
            index=False,
            lineterminator="\n",
            quoting=csv.QUOTE_NONNUMERIC if splittable else csv.QUOTE_MINIMAL,
        )


@names_may_repeat()
def write_h5ad(adata: AnnData, path: str | Path) -> None:
    """Write `adata`, unchanged itself, with columns of any type turned into ones that h5ad can hold."""
    layers = named_layers(adata)
    matrices = {"X": adata.X} | {f"layers/{name}": layer for name, layer in layers.items()}
    streamed = {key: matrix for key, matrix in matrices.items() if isinstance(matrix, Streamed)}
    safe = AnnData(
        None if "X" in streamed else adata.X,
        obs=_storable(adata.obs),
        var=_storable(adata.var),
        layers={name: layer for name, layer in layers.items() if f"layers/{name}" not in streamed},
        obsm={
            key: _storable(value) if isinstance(value, pd.DataFrame) else value
            for key, value in adata.obsm.items()
        },
        varm=dict(adata.varm),
        obsp=dict(adata.obsp),
        varp=dict(adata.varp),
        uns=adata.uns,
    )
    with replacing(path) as partial, open_hdf5(partial, "w") as file:
        write_elem(file, "/", safe)
        for key in {"X", "raw"} & set(file):
            if getattr(safe, key) is None:  # older versions of anndata cannot read the mark for "nothing"
                del file[key]
        for key, matrix in streamed.items():
            _write_streamed(file[Path(key).parent.name or "/"], Path(key).name, matrix)


def _write_streamed(file: h5py.Group, key: str, matrix: Streamed) -> None:
    if matrix.is_sparse:
        write_elem(file, key, matrix[:0], dataset_kwargs={"indptr_dtype": "int64", "chunks": (1 << 14,)})
        for rows in row_blocks(matrix):
            sparse_dataset(file[key]).append(matrix[rows].sorted_indices())
    else:
        dense = file.create_dataset(key, matrix.shape, matrix.dtype)
        dense.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows in row_blocks(matrix):
            dense[rows[0] : rows[-1] + 1] = matrix[rows]


def _storable(frame: pd.DataFrame) -> pd.DataFrame:
    columns: dict[str, object] = {}
    for name, column in frame.items():
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        is_numeric = column.dtype.kind in "biuf" and not isinstance(column.dtype, pd.SparseDtype)
        if is_category and column.cat.categories.dtype.kind not in "biuf":
            column = column.cat.rename_categories(pd.Index(map(str, column.cat.categories), dtype=object))
        elif not is_category and not is_numeric:
            column = column.astype(object).map(str, na_action="ignore").astype(object).astype("category")
        elif not is_category and column.dtype.kind == "f":
            column = column.astype(getattr(column.dtype, "numpy_dtype", column.dtype))
        key = str(name)
        # HDF5 reads a slash, as in the cell type "NK/T", as a folder; "_index" is anndata's own.
        if "/" in key or key in ("", ".", "_index"):
            key = key.replace("/", "_")
            while key in (*frame.columns, *columns):
                key += "_"
            note(f"The column '{name}' is saved as '{key}', since h5ad cannot hold its name.")
        columns[key] = column.array
    return pd.DataFrame(columns, index=pd.Index(map(str, frame.index), dtype=object))


def flush(file: Path) -> None:
    """Or a power cut could leave a new name on an empty file."""
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A file beside `path` that takes its place once the block has finished."""
    partial = Path(f"{path}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
