"""Score BFReg-NN's classification and imputation on public cells, beside peers on the same splits.

    python scripts/benchmark_cells.py muscle pbmc3k ablations impute transfer

Each line gives the mean ± standard deviation over seeds, and the paired difference from the first line with
its 95% interval.
"""

import argparse
import itertools
import logging
import tempfile
import time
import warnings
from pathlib import Path

import cell_sets
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import bfgrn
from bfgrn import keys
from bfgrn.io.reading import load_example
from bfgrn.metrics.classification import scores
from bfgrn.report.priors import paired_interval

SEEDS = range(5)
CLASS_METRICS = ("accuracy", "macro_f1", "macro_auc")
ABLATIONS = {
    "basic edges": {"edges": "basic"},
    "no edges within levels": {"hops": 0},
    "no hierarchy": {"hierarchy": False},
    "gene level": {"levels": ["gene"]},
    "gene and protein levels": {"levels": ["gene", "protein"]},
    **{
        f"model={name}": {"name": name}
        for name in ("paper", "mlp", "spectral", "gcn", "gat", "pnet", "dcell")
    },
}


def train(task, adata, seed, **settings):
    start = time.process_time()
    fit = bfgrn.train(task, adata, seed=seed, trainer={"progress_bar": False}, **settings)
    fit.metrics["seconds"] = time.process_time() - start
    return fit


def part(fit, prefix="", metrics=CLASS_METRICS):
    return {metric: fit.metrics[prefix + metric] for metric in metrics}


def show(title, runs):
    """`runs` holds, for each seed, {model: {metric: value}}."""
    print(f"\n{title}")
    tables = {model: pd.DataFrame([run[model] for run in runs]) for model in runs[0]}
    first = next(iter(tables.values()))
    for model, table in tables.items():
        cells = []
        for metric, values in table.items():
            cells.append(f"{metric} {values.mean():.4f} ± {values.std():.4f}")
            if table is not first and metric in first and metric != "seconds":
                cells[-1] += " ({:+.4f}, {:+.4f} to {:+.4f})".format(*paired_interval(values - first[metric]))
        print(f"  {model:<38}" + "; ".join(cells), flush=True)


def logistic_peers(values, obs, target):
    """scikit-learn's logistic regression on the fit's split, tuned for `target` on its validation cells."""
    values = values.toarray() if sparse.issparse(values) else values
    labels = obs[keys.GIVEN_LABEL].cat.codes.to_numpy().astype(int)
    train, val, test = ((obs[keys.SPLIT] == name).to_numpy() for name in ("train", "val", "test"))
    found = []
    for z_scored, weights in itertools.product((False, True), (None, "balanced")):
        spread = values[train].std(0) if z_scored else np.ones(1, dtype=values.dtype)
        inputs = (values - values[train].mean(0)) / np.where(spread > 0, spread, 1)
        model = LogisticRegression(class_weight=weights, warm_start=True, max_iter=500)
        for penalty in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10):
            model.set_params(C=penalty).fit(inputs[train], labels[train])
            on_val, on_test = (
                scores(labels[rows], model.predict_proba(inputs[rows])) for rows in (val, test)
            )
            found.append((on_val[target], not z_scored and not weights, on_test))
    return {
        "logistic, C tuned": max((row for row in found if row[1]), key=lambda row: row[0])[2],
        "logistic, C, scaling, weights tuned": max(found, key=lambda row: row[0])[2],
    }


def classify(title, adata, values, prior, data, target):
    runs = []
    for seed in SEEDS:
        fit = train("classify", adata, seed, data=data, prior=prior)
        runs.append(
            {
                "default": part(fit, metrics=(*CLASS_METRICS, "seconds")),
                "its network alone": part(fit, "network_"),
                "its linear path alone": part(fit, "logistic_"),
                **logistic_peers(values, fit.predictions.obs, target),
            }
        )
    show(title, runs)


def muscle(folder):
    adata, prior = cell_sets.muscle(folder)
    data = {"label_key": "cell_type", "split_key": "split"}
    classify("Muscle, the authors' split", adata, np.log1p(adata.X), prior, data, "macro_auc")


def pbmc3k(folder):
    adata = cell_sets.pbmc3k()
    classify("pbmc3k", adata, adata.X, cell_sets.human_prior(), {"label_key": "cell_type"}, "macro_f1")


def ablations(folder):
    """Networks without a linear path, which would hide their differences."""
    adata, prior = cell_sets.muscle(folder)
    data = {"label_key": "cell_type", "split_key": "split"}
    variants = {"BFReg-NN": ({}, {})} | {name: (model, {}) for name, model in ABLATIONS.items()}
    variants |= {f"prior.use={use}": ({}, {"use": use}) for use in ("shuffled", "none")}
    runs = [
        {
            name: part(
                train(
                    "classify",
                    adata,
                    seed,
                    data=data,
                    prior=prior | use,
                    model=model | {"linear_path": False},
                )
            )
            for name, (model, use) in variants.items()
        }
        for seed in SEEDS
    ]
    trees = {"name": "classify", "baselines": ["forest", "xgboost"]}
    for seed, run in zip(SEEDS, runs, strict=True):
        fit = train(trees, adata, seed, data=data, model="mlp")
        run |= {name: part(fit, f"{name}_") for name in trees["baselines"]}
    show("Muscle, networks without a linear path", runs)


def impute(folder):
    adata, runs = load_example("pbmc68k_reduced"), []
    for seed in SEEDS:
        fit = train("impute", adata, seed)
        run = {"default": part(fit, metrics=("mse", "seconds"))}
        run |= {name: part(fit, f"{name}_", ["mse"]) for name in ("network", "factor", "gene_mean")}
        others = {
            "network, no edges": {"hops": 0, "linear_path": False},
            "model=mlp": "mlp",
            "model=paper": "paper",
        }
        runs.append(
            run
            | {
                name: part(train("impute", adata, seed, model=model), "", ["mse"])
                for name, model in others.items()
            }
        )
    show("pbmc68k_reduced, 60% hidden", runs)


def transfer(folder):
    """Pre-train by imputation on the training cells, then classify with the labels of 15% of them."""
    adata, prior = cell_sets.muscle(folder)
    data = {"label_key": "cell_type", "split_key": "split"}
    runs = []
    for seed in SEEDS:
        saved = Path(folder) / f"imputer{seed}"
        train("impute", adata, seed, data={"split_key": "split"}, prior=prior, out=saved)
        few = adata[(adata.obs["split"] == "test") | (np.random.default_rng(seed).random(adata.n_obs) < 0.15)]
        variants = {
            "from scratch": {"prior": prior, "model": {"linear_path": False}},
            "pretrained, frozen": {"pretrained": saved, "model": {"linear_path": False}},
            "pretrained, tuned": {"pretrained": saved, "model": {"linear_path": False, "freeze": False}},
        }
        runs.append(
            {name: part(train("classify", few, seed, data=data, **extra)) for name, extra in variants.items()}
        )
    show("Muscle, 15% of the labels, networks without a linear path", runs)


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (muscle, pbmc3k, ablations, impute, transfer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=benchmarks)
    logging.getLogger("bfgrn").addFilter(lambda record: False)
    warnings.filterwarnings("ignore", module="sklearn")
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().names:
            benchmarks[name](scratch)
