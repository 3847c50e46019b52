"""Forecast 12 unseen cell lines of the phospho data: `python scripts/benchmark_forecast.py [PART...]`."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from time_courses import PHOSPHO_COLUMNS, phospho, phospho_edges

import bfgrn

PEERS = ["start", "mean_change", "kernel_ridge", "forest", "xgboost"]
ABLATIONS = {
    "no graph": {"model": {"hops": 0}},
    "no coupling": {"model": {"coupling": False}},
    "known edges only": {"model": {"edges": "basic"}},
    "no prior": {"prior": {"use": "none"}},
    "shuffled prior": {"prior": {"use": "shuffled"}},
}
OTHERS = {
    "MLP decoder": {"model": {"decoder": "mlp"}},
    "GRU decoder": {"model": {"decoder": "gru"}},
    "paper": {"model": "paper"},
    "paper, GRU": {"model": {"name": "paper", "decoder": "gru"}},
    **{name: {"model": name} for name in ("mlp", "spectral", "gcn", "gat")},
}


def train(task, table, folder, seed, prior=None, **settings):
    if "pretrained" not in settings:
        settings["prior"] = {"grn": folder / "edges.csv"} | (prior or {})
    began = time.process_time()
    fit = bfgrn.train(
        task, table, data=PHOSPHO_COLUMNS, seed=seed, trainer={"progress_bar": False}, **settings
    )
    return fit, time.process_time() - began


def row(name, fit, seconds):
    return {
        "model": name,
        "mse": fit.metrics["mse"],
        "correlation": fit.metrics["correlation"],
        "seconds": seconds,
    }


def compare(folder, seed, pool, variants):
    task = {"name": "forecast", "pool_group": pool}
    for name, settings in ({"default": {}} | variants).items():
        yield row(name, *train(task, phospho(), folder, seed, **settings))
    # The peers do not depend on the network, so the quickest one carries them.
    metrics = train(task | {"baselines": PEERS[2:]}, phospho(), folder, seed, model={"hops": 0})[0].metrics
    for name in PEERS:
        yield {"model": name, "mse": metrics[f"{name}_mse"], "correlation": metrics[f"{name}_correlation"]}


def alone(folder, seed):
    """From each series' own first time point."""
    return compare(folder, seed, False, ABLATIONS | OTHERS)


def pooled(folder, seed):
    """From all first time points of its cell line."""
    return compare(folder, seed, True, {"no graph": ABLATIONS["no graph"], "mlp": OTHERS["mlp"]})


def pretraining(folder, seed, name="bfreg", **shape):
    """The imputer sees all 50 training lines; the forecaster, all or a quarter of them."""
    table = phospho()
    lines = np.random.default_rng(seed).permutation(table["cell_line"][table["split"] == "train"].unique())
    tables = {"all": table, "quarter": table[~table["cell_line"].isin(lines[len(lines) // 4 :])]}
    imputer = folder / f"{name}_{seed}"
    train("impute", table, folder, seed, model={"name": name, "batch_size": 128} | shape)[0].save(imputer)
    starts = {
        "from scratch": {"model": name},
        "frozen": {"model": name, "pretrained": imputer},
        "tuned": {"model": {"name": name, "freeze": False}, "pretrained": imputer},
    }
    for share, rows in tables.items():
        for start, settings in starts.items():
            yield row(
                f"{share}, {start}",
                *train({"name": "forecast", "pool_group": False}, rows, folder, seed, **settings),
            )


def paper_pretraining(folder, seed):
    """The same in the paper's form."""
    return pretraining(folder, seed, "paper", width=16, alpha=5e-3)


def main():
    parts = {part.__name__: part for part in (alone, pooled, pretraining, paper_pretraining)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("bfgrn").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        phospho_edges().to_csv(Path(name) / "edges.csv", index=False)
        for part in map(parts.__getitem__, arguments.parts):
            rows = pd.DataFrame(row for seed in range(arguments.seeds) for row in part(Path(name), seed))
            summary = rows.groupby("model", sort=False).agg(["mean", "std"])
            print(part.__doc__, summary.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
