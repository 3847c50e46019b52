"""AnnData as people keep it (h5ad, 10x, views, backed, layers) to one matrix in memory."""

import copy
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from bfgrn.data.matrices import Matrix, stored
from bfgrn.data.tables import find_column
from bfgrn.messages import BfgrnError, listed, note, suggest, warn
from bfgrn.settings import DataSettings


def read_annotated(path: Path, settings: DataSettings, query: bool) -> AnnData:
    """An h5ad file, a 10x `.h5` file or a 10x matrix folder."""
    is_h5ad = path.suffix.lower() == ".h5ad"
    try:
        adata = anndata.read_h5ad(path, backed="r") if is_h5ad else _read_10x(path)
    except Exception as error:  # the readers raise every kind of error on a foreign or cut-off file
        kind = "an h5ad file" if is_h5ad else "a 10x matrix folder" if path.is_dir() else "a 10x .h5 file"
        raise BfgrnError(
            f"{path} cannot be read as {kind} ({str(error)[:200]}). Check that it is whole and of that kind."
        ) from None
    try:
        return extract(adata, settings, query, owned=True)
    finally:
        adata.file.close()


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
        _in_memory(matrix, owned),
        obs=adata.obs.rename(columns=str),
        var=_named_genes(holder.var, settings.gene_key, query),
        obsm={name: value.copy() for name, value in adata.obsm.items()},
        uns=copy.deepcopy(dict(adata.uns)),
    )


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
    if sparse.issparse(matrix):
        matrix = sparse.csr_matrix(matrix, copy=not owned)
        matrix.sum_duplicates()
    else:
        matrix = np.array(matrix, order="C", copy=None if owned else True)
    if matrix.dtype.kind not in "biuf":
        raise BfgrnError(f"The matrix holds values of type {matrix.dtype}, where numbers were expected.")
    if matrix.dtype in (np.float32, np.float64):
        return matrix
    return matrix.astype(np.float32 if float(stored(matrix).max(initial=0)) <= 2**24 else np.float64)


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
    return var.set_axis(
        pd.Index(["" if pd.isna(name) else str(name).strip() for name in names], dtype=object)
    )
