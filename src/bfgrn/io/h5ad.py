"""AnnData as people keep it (h5ad, zarr, 10x, views, backed, layers) to one matrix, in memory or streamed."""

import copy
import warnings
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset
from scipy import sparse

from bfgrn.data.genes import are_positions
from bfgrn.data.matrices import Matrix, stored
from bfgrn.data.names import find_column, first_column
from bfgrn.data.streamed import BLOCK_VALUES, Streamed, from_file
from bfgrn.io.files import format_of
from bfgrn.io.hdf5 import linked_files, open_hdf5
from bfgrn.io.tenx import matrix_files, read_10x
from bfgrn.io.writing import named_layers
from bfgrn.messages import BfgrnError, listed, note, suggest, warn
from bfgrn.settings import DataSettings

MOST_IN_MEMORY = 50_000_000  # stored values; a larger matrix in a file is streamed
_NAME_COLUMNS = ("_index", "features")  # where Seurat's converters leave the names of genes


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in (".zgroup", "zarr.json"))


def files_of(path: Path) -> list[Path]:
    """The files that reading the data at `path` opens."""
    if is_zarr(path):
        return sorted(path.rglob("*"))
    with suppress(BfgrnError, OSError):  # reading it will say what is wrong
        if path.is_dir() or format_of(path) == ".mtx":
            return sorted(matrix_files(path))
        if format_of(path) == ".h5ad":
            return [path, *linked_files(path)]
    return [path]


def read_anndata(path: Path, settings: DataSettings, query: bool) -> AnnData:
    """An h5ad file, a zarr store, a 10x `.h5` file or a 10x matrix folder."""
    kind = "an h5ad file" if format_of(path) == ".h5ad" else "a zarr store" if is_zarr(path) else "10x output"
    with ExitStack() as stack:
        try:
            adata = read_10x(path) if kind == "10x output" else _open_store(path, stack)
            chosen = extract(adata, settings, query, owned=True)
        except (BfgrnError, MemoryError):
            raise
        except Exception as error:  # the readers raise every kind of error on a foreign or cut-off file
            raise BfgrnError(
                f"{path} cannot be read as {kind} ({str(error)[:200]}). Check that it is whole and of that kind."
            ) from error
        if isinstance(chosen.X, Streamed):
            stack.pop_all()  # the file closes with the last matrix that reads from it
        return chosen


def extract(adata: AnnData, settings: DataSettings, query: bool, owned: bool = False) -> AnnData:
    """The chosen layer under the chosen gene names. Memory is shared only if `adata` is `owned`."""
    layers = [
        *(["X"] if _has_x(adata) else []),
        *named_layers(adata),
        *(["raw"] if adata.raw is not None else []),
    ]
    layer = find_column(settings.layer, layers)
    if layer is None and query and "X" in layers:
        warn(f"The data has no matrix '{settings.layer}', so X is used.")  # its scale is checked later
        layer = "X"
    if layer is None:
        raise BfgrnError(
            f"The data has no matrix '{settings.layer}': set data.layer. {suggest(settings.layer, layers)}"
        )
    holder = adata.raw if layer == "raw" and layer not in adata.layers else adata
    if others := [name for name in layers if name != layer]:
        note(f"The values come from {layer}; data.layer could also choose {listed(others)}.")
    matrix = holder.X if layer not in set(adata.layers) else adata.layers[layer]
    return AnnData(
        _streamed(matrix) if _streams(matrix, settings.stream) else _in_memory(matrix, owned),
        obs=adata.obs.rename(columns=str),
        var=_named_genes(holder.var, settings.gene_key, query),
        obsm={name: value.copy() for name, value in adata.obsm.items()},
        uns=copy.deepcopy(dict(adata.uns)),
    )


def _open_store(path: Path, stack: ExitStack) -> AnnData:
    """With every matrix left on disk. anndata's own backed mode would load all layers."""
    if is_zarr(path):
        import zarr  # comes with anndata

        store: Any = zarr.open_group(str(path), mode="r")
    else:
        store = stack.enter_context(open_hdf5(path))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of old layouts, which Seurat's converters still write
        if hasattr(store["obs"], "dtype"):  # written before anndata 0.7, whose tables were arrays of records
            with path.open("rb") as file:
                return anndata.read_h5ad(file)
        parts: dict[str, Any] = {name: _read_frame(store[name]) for name in ("obs", "var")}
        parts |= {name: read_elem(store[name]) for name in ("obsm", "uns") if name in store}
        parts["layers"] = {name: _unread(store["layers"][name]) for name in store.get("layers", ())}
        if "raw/X" in store:
            parts["raw"] = {"X": _unread(store["raw/X"]), "var": _read_frame(store["raw/var"])}
        return AnnData(_unread(store["X"]) if "X" in store else None, **parts)


def _read_frame(group: Any) -> pd.DataFrame:
    """SeuratDisk does not mark the genes of `raw` as a table, and so anndata would number them."""
    frame = pd.DataFrame(read_elem(group))
    names = frame.pop("_index") if "_index" in frame else frame.index
    return frame.set_axis(pd.Index(names.astype(str), dtype=object, name=frame.index.name))


def _unread(element: Any) -> Any:
    return element if hasattr(element, "dtype") else sparse_dataset(element)


def _values_in_file(matrix: Any) -> Any:
    """The HDF5 or zarr array of a matrix's stored values; None for a matrix in memory."""
    values = matrix.group["data"] if hasattr(matrix, "group") else matrix
    return values if hasattr(values, "attrs") and hasattr(values, "chunks") else None


def _streams(matrix: Any, wanted: bool | None) -> bool:
    values = _values_in_file(matrix)
    if values is None or not values.size:
        return False
    return values.size > MOST_IN_MEMORY if wanted is None else wanted


def _streamed(matrix: Any) -> Streamed:
    values: Any = _values_in_file(matrix)
    count = values.shape[0]
    step = max(1, BLOCK_VALUES * count // values.size)
    dtype = _float_type(values.dtype, (values[start : start + step] for start in range(0, count, step)))
    return from_file(matrix, values.size, lambda block: _tidy(block, True).astype(dtype, copy=False))


def _has_x(adata: AnnData) -> bool:
    try:
        return adata.X is not None
    except KeyError:  # a backed file without X
        return False


def _in_memory(matrix: Matrix, owned: bool) -> Matrix:
    if hasattr(matrix, "to_memory"):
        matrix, owned = matrix.to_memory(), True
    elif _values_in_file(matrix) is not None:
        matrix, owned = matrix[...], True
    matrix = _tidy(matrix, owned)
    return matrix.astype(_float_type(matrix.dtype, [stored(matrix)]), copy=False)


def _tidy(matrix: Matrix, owned: bool) -> Matrix:
    if sparse.issparse(matrix):
        matrix = sparse.csr_matrix(matrix, copy=not owned)
        matrix.sum_duplicates()
        return matrix
    return np.ascontiguousarray(matrix) if owned else np.array(matrix, order="C")


def _float_type(dtype: np.dtype, parts: Iterable[np.ndarray]) -> np.dtype:
    """The smallest type that holds the values in `parts` exactly."""
    if dtype.kind not in "biuf":
        raise BfgrnError(f"The matrix holds values of type {dtype}, where numbers were expected.")
    if dtype in (np.float32, np.float64):
        return dtype
    return np.dtype(np.float32 if all(float(part.max(initial=0)) <= 2**24 for part in parts) else np.float64)


def _named_genes(var: pd.DataFrame, gene_key: str, query: bool) -> pd.DataFrame:
    var = var.rename(columns=str)
    names = var.index
    if gene_key not in ("var_names", var.index.name):
        if (column := find_column(gene_key, var.columns)) is not None:
            names = var[column]
            var["var_names"] = var.index.to_numpy()  # kept, so that a message can offer them
        elif query:
            note(f"The data has no var column '{gene_key}', so its var_names are used.")
        else:
            choices = suggest(gene_key, ["var_names", *var.columns])
            raise BfgrnError(
                f"data.gene_key names the var column '{gene_key}', which the data lacks. {choices}"
            )
    elif are_positions(names) and (column := first_column(_NAME_COLUMNS, var.columns)):
        note(f"The genes are only numbered, so their names are taken from the var column '{column}'.")
        names = var[column]
    texts = ["" if pd.isna(name) else str(name).strip() for name in names]
    return var.set_axis(pd.Index(texts, dtype=object))
