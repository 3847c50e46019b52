"""Convert the public cell-type data sets to files that bfgrn reads: `python scripts/cell_sets.py FOLDER`."""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from public_data import fetch
from scipy import sparse


def muscle(folder):
    """The mouse muscle cells of Dai et al. with their split, and their three priors, written to `folder`."""
    parts = {"train": "ctrain", "val": "cvalid", "test": "ctest"}
    counts = [np.load(fetch("mouse_muscle", f"{stem}.npy")) for stem in parts.values()]
    labels = np.concatenate([np.load(fetch("mouse_muscle", f"{stem}label.npy")) for stem in parts.values()])
    genes = np.array([f"g{index}" for index in range(counts[0].shape[1])])  # the authors give no names
    obs = pd.DataFrame(
        {
            "cell_type": [f"type {label}" for label in labels],
            "split": np.repeat(list(parts), list(map(len, counts))),
        },
        index=[f"cell{index}" for index in range(len(labels))],
    )
    adata = AnnData(np.vstack(counts), obs=obs, var=pd.DataFrame(index=genes))

    # `fetch` has checked the pickle against the registry's checksum.
    graphs = pickle.loads(fetch("mouse_muscle", "muscle.pkl").read_bytes())
    prior = {level: Path(folder) / f"muscle_{level}.csv" for level in ("grn", "ppi", "pathways")}
    for level, item in (("grn", 0), ("ppi", 2)):
        pd.DataFrame(genes[graphs[item]["edges"]], columns=["source", "target"]).to_csv(
            prior[level], index=False
        )
    pathway, gene = np.nonzero(np.load(fetch("mouse_muscle", "pathway.npy")))
    members = pd.DataFrame({"pathway": [f"pathway {index}" for index in pathway], "gene": genes[gene]})
    members.to_csv(prior["pathways"], index=False)
    return adata, prior


def pbmc3k():
    """10x Genomics' 2,638 blood cells on 2,000 variable genes, log-normalised, with `cell_type`."""
    import rdata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # rdata has no class for a sparse matrix, and hands over its fields
        matrix = rdata.read_rda(fetch("pbmc3k_clustifyr", "pbmc_matrix_small.rda"))["pbmc_matrix_small"]
        meta = rdata.read_rda(fetch("pbmc3k_clustifyr", "pbmc_meta.rda"))["pbmc_meta"]
    genes, cells = ([str(name) for name in names] for names in matrix.Dimnames)
    values = sparse.csr_matrix(
        (matrix.x, matrix.i, matrix.p), shape=(len(cells), len(genes)), dtype=np.float32
    )
    obs = pd.DataFrame({"cell_type": [str(label) for label in meta.loc[cells, "classified"]]}, index=cells)
    return AnnData(values, obs=obs, var=pd.DataFrame(index=genes))


def human_prior():
    """CollecTRI, OmniPath and Reactome, as they were downloaded."""
    return {
        "grn": fetch("collectri", "collectri.csv"),
        "ppi": fetch("omnipath", "omnipath_carnival.tsv"),
        "pathways": fetch("gmt", "ReactomePathways.gmt"),
    }


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    muscle(out)[0].write_h5ad(out / "muscle.h5ad")
    pbmc3k().write_h5ad(out / "pbmc3k.h5ad")
