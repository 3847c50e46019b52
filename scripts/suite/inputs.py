"""Generated inputs for the suite. No default of bfgrn was chosen on them."""

import numpy as np
import pandas as pd
import yaml
from anndata import AnnData
from scipy import sparse, special

import bfgrn

STEP = 0.5  # between the times of `network_tracks`, in units of the decay time


def relay(folder, genes):
    """The system file of `peers.circuits.Relay`, and its parameters."""
    random = np.random.default_rng(genes)
    values = {f"a{i}": random.uniform(2, 4) for i in range(genes)}
    values |= {f"d{i}": random.uniform(0.3, 1) for i in range(genes)}
    equations = {
        f"g{i}": f"a{i} * activate(g{(i - 1) % genes}, 2) * inhibit(g{(i + 1) % genes}, 2) + 0.3 - d{i} * g{i}"
        for i in range(genes)
    }
    path = folder / "relay.yaml"
    path.write_text(
        yaml.safe_dump({"equations": equations, "parameters": values, "infer": list(values)}, sort_keys=False)
    )
    return str(path), values


def simulated(folder, system, **simulation):
    """The same simulated measurements as .h5ad, which holds the true parameters too, and as .csv."""
    bfgrn.simulate(system, simulation=simulation, out=folder / "simulated", overwrite=True)
    return [str(folder / "simulated" / name) for name in ("data.h5ad", "data.csv")]


def atlas(folder, cells, genes, types):
    """Counts in which types and ten gradients each move a few genes, and three priors drawn at random."""
    random, names = np.random.default_rng(cells), np.array([f"g{i}" for i in range(genes)])
    kind = random.choice(types, cells, p=(shares := 1 / np.arange(2, types + 2)) / shares.sum())
    markers = random.normal(0, 0.8, (types, genes)) * (random.random((types, genes)) < 30 / genes)
    gradients = random.normal(0, 0.5, (10, genes)) * (random.random((10, genes)) < 0.1)
    logs = random.normal(-1, 1, genes) + markers[kind] + random.normal(size=(cells, 10)) @ gradients
    counts = sparse.csr_matrix(random.poisson(np.exp(logs)), dtype=np.float32)
    split = random.choice(["train", "val", "test"], cells, p=[0.65, 0.15, 0.2])
    obs = pd.DataFrame({"cell_type": [f"type {k}" for k in kind], "split": split}).rename(index=str)
    AnnData(counts, obs, pd.DataFrame(index=names)).write_h5ad(folder / "atlas.h5ad")

    prior = {level: str(folder / f"{level}.csv") for level in ("grn", "ppi", "pathways")}
    for level in ("grn", "ppi"):
        pairs = random.choice(names, (4 * genes, 2))
        pd.DataFrame(pairs, columns=["source", "target"]).to_csv(prior[level], index=False)
    members = {"pathway": np.char.add("p", (np.arange(2 * genes) // 20).astype(str))}
    pd.DataFrame(members | {"gene": random.choice(names, 2 * genes)}).to_csv(prior["pathways"], index=False)
    return str(folder / "atlas.h5ad"), prior


def network_tracks(genes, series, times):
    """Courses [series, time, gene] of dx = (sigmoid(W·(x − ½) + b) − x) dt + noise, and the edges of W."""
    random, names = np.random.default_rng(genes), np.array([f"g{i}" for i in range(genes)])
    targets = np.repeat(np.arange(genes), 2)
    sources = (targets + random.integers(1, genes, len(targets))) % genes
    weights = np.zeros((genes, genes))
    weights[sources, targets] = random.choice([-1, 1], len(targets)) * random.uniform(3, 7, len(targets))
    bias, states = random.normal(size=genes), [random.random((series, genes))]
    for _ in range(5 * (times - 1)):
        drift = special.expit((states[-1] - 0.5) @ weights + bias) - states[-1]
        states.append(states[-1] + STEP / 5 * drift + random.normal(0, 0.015, drift.shape))
    edges = pd.DataFrame({"source": names[sources], "target": names[targets]}).drop_duplicates()
    return np.stack(states[::5], axis=1), edges, names


def tracks(folder, genes, series, times):
    """A table of noisy series, a fifth of them for testing, and the true edges."""
    courses, edges, names = network_tracks(genes, series, times)
    noisy = courses + np.random.default_rng(0).normal(0, 0.03, courses.shape)
    rows = pd.MultiIndex.from_product([range(series), STEP * np.arange(times)], names=["series", "time"])
    table = pd.DataFrame(noisy.reshape(-1, genes).round(4), rows, names).reset_index()
    table["split"] = np.where(table["series"] % 5, "train", "test")
    table.to_csv(folder / "tracks.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    return str(folder / "tracks.csv"), str(folder / "edges.csv")


def populations(folder, genes, cells, times):
    """Counts of `cells` fresh cells at each of the times 0, 1, ..., and the true edges."""
    courses, edges, names = network_tracks(genes, cells * times, times)
    time = np.arange(len(courses)) // cells
    counts = np.random.default_rng(0).poisson(20 * courses[np.arange(len(courses)), time].clip(min=0))
    pd.DataFrame(counts, columns=names).assign(time=time).to_csv(folder / "cells.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    return str(folder / "cells.csv"), str(folder / "edges.csv")
