"""Dai et al.'s isolate-and-recover test on the phospho data: `python scripts/benchmark_edge_recovery.py`.

Each marker in turn loses its known edges, a forecaster is trained on the rest of the network, and the
marker's 72 directed candidates are ranked. Recall is the share of its true edges among the top 20.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from time_courses import PHOSPHO_COLUMNS, phospho, phospho_edges

import bfgrn

TOP = 20
MODELS = {"default": "bfreg", "no_coupling": {"coupling": False}, "paper": "paper"}


def candidates(matrix, marker):
    """The entries of `matrix` [source, target] that leave or enter `marker`."""
    return np.r_[np.delete(matrix[marker], marker), np.delete(matrix[:, marker], marker)]


def in_top(scores):
    """Each candidate's chance of being among the top, where ties are broken at random."""
    above, tied = ((scores[:, None] < scores).sum(1), (scores[:, None] == scores).sum(1))
    return np.clip((TOP - above) / tied, 0, 1)


def recall(scores, is_true):
    return in_top(scores)[is_true].mean()


def model_scores(table, prior, model, seed):
    """[source, target]: the scores of which `edges.tsv` lists the highest."""
    data = PHOSPHO_COLUMNS | {"split_key": None, "test_fraction": 0}
    module = bfgrn.train(
        "forecast",
        table,
        data=data,
        prior={"grn": prior},
        model=model,
        seed=seed,
        trainer={"progress_bar": False},
    ).module
    if module.coupling is not None:
        return module.coupling.matrix().abs().T.numpy()
    with torch.no_grad():
        starts = module.standardise(torch.tensor(table[table["time"] == 0][module.genes].to_numpy("float32")))
        targets, sources = module.backbone.learned_edges().score_factors(module.backbone.embedding(starts))
    return (sources @ targets.T).abs().numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="default")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("bfgrn").setLevel(logging.ERROR)

    table, edges = phospho().drop(columns="split"), phospho_edges()
    values = table.iloc[:, 3:]
    genes = values.columns
    known = np.zeros((len(genes), len(genes)), dtype=bool)
    known[genes.get_indexer(edges["source"]), genes.get_indexer(edges["target"])] = True
    precision = np.linalg.inv(
        (values - values.groupby(table["cell_line"]).transform("mean")).fillna(0).corr()
    )
    plain = {
        "chance": np.ones(known.shape),
        "correlation": values.corr().abs().to_numpy(),
        "partial correlation within lines": np.abs(precision)
        / np.sqrt(np.outer(*[precision.diagonal()] * 2)),
        "regression within lines": np.abs(precision) / precision.diagonal(),
    }
    rows = []
    for marker in np.flatnonzero(known.any(0) | known.any(1)):
        rest = edges[(edges[["source", "target"]] != genes[marker]).all(axis=1)]
        with tempfile.TemporaryDirectory() as folder:
            rest.to_csv(prior := Path(folder) / "edges.csv", index=False)
            runs = [
                model_scores(table, prior, MODELS[arguments.model], seed) for seed in range(arguments.seeds)
            ]
        runs, is_true = [candidates(run, marker) for run in runs], candidates(known, marker)
        degrees = (1 + rest[end].value_counts().reindex(genes, fill_value=0) for end in ("source", "target"))
        hubs = candidates(np.outer(*degrees), marker)
        frequency = np.mean([in_top(run) for run in runs], axis=0)
        rows.append(
            {name: recall(candidates(scores.round(12), marker), is_true) for name, scores in plain.items()}
            | {
                "degrees in the remaining network": recall(hubs, is_true),
                "model, mean of single runs": np.mean([recall(run, is_true) for run in runs]),
                "model, most frequent over runs": recall(frequency + 1e-6 * np.mean(runs, axis=0), is_true),
                "model times the root of the degrees": np.mean(
                    [recall(run * hubs**0.5, is_true) for run in runs]
                ),
            }
        )
    print(f"Recall in the top {TOP}, over {len(rows)} markers")
    print(pd.DataFrame(rows).agg(["mean", "sem"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
