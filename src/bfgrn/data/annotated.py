"""AnnData as people keep it (h5ad, 10x, views, backed, layers) to one matrix, in memory or streamed."""

import copy
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset
from scipy import sparse

from bfgrn.data.matrices import Matrix, stored
from bfgrn.data.streamed import BLOCK_VALUES, Streamed, from_file
from bfgrn.data.tables import find_column
from bfgrn.messages import BfgrnError, listed, note, suggest, warn
from bfgrn.settings import DataSettings

MOST_IN_MEMORY = 50_000_000  # stored values; a larger matrix in a file is streamed


def read_annotated(path: Path, settings: DataSettings, query: bool) -> AnnData:
    """An h5ad file, a 10x `.h5` file or a 10x matrix folder."""
    is_h5ad = path.suffix.lower() == ".h5ad"
    try:
        adata, file = _open_h5ad(path) if is_h5ad else (_read_10x(path), None)
    except Exception as error:  # the readers raise every kind of error on a foreign or cut-off file
        kind = "an h5ad file" if is_h5ad else "a 10x matrix folder" if path.is_dir() else "a 10x .h5 file"
        raise BfgrnError(
            f"{path} cannot be read as {kind} ({str(error)[:200]}). Check that it is whole and of that kind."
        ) from None
    with ExitStack() as stack:
        if file is not None:
            stack.callback(file.close)
        chosen = extract(adata, settings, query, owned=True)
        if isinstance(chosen.X, Streamed):
            stack.pop_all()  # the file closes with the last matrix that reads from it
        return chosen


def extract(adata: AnnData, settings: DataSettings, query: bool, owned: bool = False) -> AnnData:
    """The chosen layer under the chosen gene names. Memory is shared only if `adata` is `owned`."""
    layers = [*(["X"] if _has_x(adata) else []), *adata.layers, *(["raw"] if adata.raw is not None else [])]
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


def _open_h5ad(path: Path) -> tuple[AnnData, Any]:
    """With every matrix left in the open file. anndata's own backed mode would load all layers."""
    with ExitStack() as stack:
        file = stack.enter_context(h5py.File(path, "r"))
        if "encoding-type" not in file.attrs:  # written before anndata 0.8
            adata = anndata.read_h5ad(path, backed="r")
            return adata, adata.file
        parts: dict[str, Any] = {name: read_elem(file[name]) for name in ("obs", "var")}
        parts |= {name: read_elem(file[name]) for name in ("obsm", "uns") if name in file}
        parts["layers"] = {name: _unread(layer) for name, layer in file.get("layers", {}).items()}
        if "raw/X" in file:
            parts["raw"] = {"X": _unread(file["raw/X"]), "var": read_elem(file["raw/var"])}
        adata = AnnData(_unread(file["X"]) if "X" in file else None, **parts)
        stack.pop_all()
        return adata, file


def _unread(element: h5py.Group | h5py.Dataset) -> Any:
    return sparse_dataset(element) if isinstance(element, h5py.Group) else element


def _values_in_file(matrix: Any) -> h5py.Dataset | None:
    values = matrix.group["data"] if hasattr(matrix, "group") else matrix
    return values if isinstance(values, h5py.Dataset) else None


def _streams(matrix: Any, wanted: bool | None) -> bool:
    values = _values_in_file(matrix)
    if values is None or not values.size:
        return False
    return values.size > MOST_IN_MEMORY if wanted is None else wanted


def _streamed(matrix: Any) -> Streamed:
    values: Any = _values_in_file(matrix)
    step = max(1, BLOCK_VALUES * len(values) // values.size)
    dtype = _float_type(values.dtype, (values[start : start + step] for start in range(0, len(values), step)))
    return from_file(matrix, values.size, lambda block: _tidy(block, True).astype(dtype, copy=False))


def _has_x(adata: AnnData) -> bool:
    try:
        return adata.X is not None
    except KeyError:  # a backed file without X
        return False


def _read_10x(path: Path) -> AnnData:
    import scanpy

    if path.is_dir():
        matrices = sorted(path.glob("*matrix.mtx*"))
        if len(matrices) != 1:
            raise ValueError(f"it holds {len(matrices)} matrix.mtx files, where one was expected")
        prefix = matrices[0].name.partition("matrix.mtx")[0]  # GEO puts the sample's name first
        adata = scanpy.read_10x_mtx(path, prefix=prefix, make_unique=False)
    else:
        adata = scanpy.read_10x_h5(path)
    # Every 10x reference gives a few genes the same symbol. Their ids differ, so they are different genes.
    if repeats := adata.var_names.duplicated().sum():
        adata.var_names_make_unique()
        note(f"Genes that repeat an earlier symbol ({repeats}) get a suffix such as -1, as in scanpy.")
    return adata


def _in_memory(matrix: Matrix, owned: bool) -> Matrix:
    if hasattr(matrix, "to_memory"):
        matrix, owned = matrix.to_memory(), True
    matrix = _tidy(matrix, owned)
    return matrix.astype(_float_type(matrix.dtype, [stored(matrix)]), copy=False)


def _tidy(matrix: Matrix, owned: bool) -> Matrix:
    if sparse.issparse(matrix):
        matrix = sparse.csr_matrix(matrix, copy=not owned)
        matrix.sum_duplicates()
        return matrix
    return np.array(matrix, order="C", copy=None if owned else True)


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
    texts = ["" if pd.isna(name) else str(name).strip() for name in names]
    return var.set_axis(pd.Index(texts, dtype=object))
