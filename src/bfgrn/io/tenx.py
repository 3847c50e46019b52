"""What Cell Ranger writes, in any version and as GEO renames it: a matrix folder, or one `.h5` file."""

import re
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from bfgrn.io.files import format_of
from bfgrn.io.hdf5 import open_hdf5
from bfgrn.io.rows import read_grid
from bfgrn.messages import BfgrnError, listed, note

_ROLE = re.compile(r"matrix|counts?|features|genes|barcodes|\.(mtx|tsv|txt|csv|gz)|[\W_]", re.IGNORECASE)


def matrix_files(path: Path) -> tuple[Path, Path, Path]:
    """The matrix, the genes and the barcodes of a folder, or of the sample whose `.mtx` file is named."""
    folder = path if path.is_dir() else path.parent
    # Of a file that is there both packed and unpacked, one is enough.
    files = {file.name.removesuffix(".gz"): file for file in sorted(folder.glob("[!.]*")) if file.is_file()}
    matrices = (
        [file for name, file in files.items() if name.lower().endswith(".mtx")] if path.is_dir() else [path]
    )
    if len(matrices) != 1:
        below = [
            file.relative_to(path) for depth in ("*", "*/*") for file in sorted(path.glob(f"{depth}/*.mtx*"))
        ]
        found = f" ({listed((file.name for file in matrices), 3)})" if matrices else ""
        found = found or (f", but below it are {listed(below, 3)}" if below else "")
        raise BfgrnError(
            f"{path} holds {len(matrices)} .mtx files{found}. Give data.path the .mtx file of one sample, or the "
            "folder that holds only it."
        )

    def beside(role: str) -> Path:
        found = [
            file for name, file in files.items() if re.search(rf"({role}).*\.(tsv|txt|csv)$", name.lower())
        ]
        own = [file for file in found if _ROLE.sub("", file.name) == _ROLE.sub("", matrices[0].name)]
        if len(own or found) != 1:
            raise BfgrnError(
                f"Beside {matrices[0]} there must be one file of its {role.replace('|', ' or ')}."
            )
        return (own or found)[0]

    return matrices[0], beside("features|genes"), beside("barcodes")


def read_10x(path: Path) -> AnnData:
    matrix, barcodes, var = _read_h5(path) if format_of(path) == ".h5" else _read_folder(path)
    if matrix.shape != (len(var), len(barcodes)):
        raise BfgrnError(
            f"The matrix of {path} has {matrix.shape[0]:,} rows and {matrix.shape[1]:,} columns, but "
            f"{len(var):,} genes and {len(barcodes):,} barcodes are listed. Check that the files belong together."
        )
    matrix = sparse.csr_matrix(matrix.T)
    if "feature_types" in var and (is_gene := (var["feature_types"] == "Gene Expression").to_numpy()).any():
        if others := var["feature_types"][~is_gene].value_counts().to_dict():
            note(
                f"Left out the features that are not genes: {listed(f'{n} {kind}' for kind, n in others.items())}."
            )
            matrix, var = matrix[:, is_gene], var[is_gene]
    elif "feature_types" in var:
        note(f"No feature is 'Gene Expression', so all are read: {listed(var['feature_types'].unique(), 3)}.")
    adata = AnnData(matrix, obs=pd.DataFrame(index=pd.Index(barcodes, dtype=object)), var=var)
    # Every 10x reference gives a few genes the same symbol. Their ids differ, so they are different genes.
    if repeats := adata.var_names.duplicated().sum():
        adata.var_names_make_unique()
        note(f"Genes that repeat an earlier symbol ({repeats}) get a suffix such as -1, as in scanpy.")
    return adata


def _read_folder(path: Path) -> tuple[sparse.spmatrix, np.ndarray, pd.DataFrame]:
    """Genes × cells, the barcodes, and the genes."""
    file, *lists = matrix_files(path)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of the type that it returns
        matrix = sparse.coo_matrix(io.mmread(file))
    genes, barcodes = (_columns(file, count) for file, count in zip(lists, matrix.shape, strict=True))
    var = dict(zip(["gene_ids", "feature_types"], [genes[0], *genes[2:3]], strict=False))
    return matrix, barcodes[0], pd.DataFrame(var, index=pd.Index(genes[:2][-1], dtype=object))


def _columns(file: Path, count: int) -> list[np.ndarray]:
    """Without the header that R gives such a list."""
    grid = read_grid(file, "," if format_of(file) == ".csv" else "\t")
    first = int(len(grid.numbers) == count + 1)
    return [column[first:].to_numpy(zero_copy_only=False) for column in grid.columns()]


def _read_h5(path: Path) -> tuple[sparse.spmatrix, np.ndarray, pd.DataFrame]:
    def texts(dataset: h5py.Dataset) -> np.ndarray:
        return dataset.asstr("utf-8")[:]

    with open_hdf5(path) as file:
        if "matrix" in file:
            group, features = file["matrix"], file["matrix/features"]
            names, titles = (
                features["name"],
                {"gene_ids": "id", "feature_types": "feature_type", "genome": "genome"},
            )
        elif len(file) == 1:  # version 2 has a group for each genome
            group = features = next(iter(file.values()))
            names, titles = group["gene_names"], {"gene_ids": "genes"}
        else:
            raise ValueError(f"it holds {listed(file)}, where one matrix was expected")
        var = {title: texts(features[name]) for title, name in titles.items() if name in features}
        parts = tuple(group[name][:] for name in ("data", "indices", "indptr"))
        matrix = sparse.csc_matrix(parts, shape=tuple(group["shape"][:]))
        return matrix, texts(group["barcodes"]), pd.DataFrame(var, index=pd.Index(texts(names), dtype=object))
