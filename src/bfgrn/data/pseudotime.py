"""Diffusion pseudotime from a root that the user names, by scanpy."""

import warnings

import numpy as np
from anndata import AnnData

from bfgrn import keys
from bfgrn.messages import BfgrnError, note, suggest, warn

FEWEST_CELLS = 50


def root_rows(adata: AnnData, root: str) -> np.ndarray:
    """The cells with the label `root`, or else the cell of that name."""
    labels = adata.obs[keys.GIVEN_LABEL].dropna().unique() if keys.GIVEN_LABEL in adata.obs else []
    rows = np.flatnonzero(adata.obs[keys.GIVEN_LABEL] == root if root in labels else adata.obs_names == root)
    if not len(rows):
        raise BfgrnError(
            f"task.root='{root}' is neither a cell's name nor a label of data.label_key. "
            + suggest(root, labels if len(labels) else adata.obs_names[:1000])
        )
    return rows


def diffusion_pseudotime(coordinates: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """From 0 to 1, starting at the one of `roots` that lies furthest from the other cells. NaN if cut off."""
    import scanpy

    if len(coordinates) < FEWEST_CELLS:
        raise BfgrnError(
            f"Pseudotime needs at least {FEWEST_CELLS} cells, and the data has {len(coordinates)}."
        )
    cells = AnnData(coordinates)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # These two choices spare the half minute that UMAP's kernels take to compile.
        scanpy.pp.neighbors(cells, n_neighbors=30, use_rep="X", method="gauss", transformer="sklearn")
        scanpy.tl.diffmap(cells, n_comps=10)
        places = cells.obsm["X_diffmap"][:, 1:3]
        cells.uns["iroot"] = roots[np.square(places[roots] - places.mean(axis=0)).sum(axis=1).argmax()]
        scanpy.tl.dpt(cells)
    times = cells.obs["dpt_pseudotime"].to_numpy(float)
    note(f"Pseudotime was computed by scanpy's diffusion method, from data row {cells.uns['iroot'] + 1}.")
    if (is_cut_off := ~np.isfinite(times)).any():
        warn(f"{is_cut_off.sum():,} cells are not connected to the root, and get no pseudotime.")
    return np.where(is_cut_off, np.nan, times)
