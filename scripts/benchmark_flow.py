"""Leave out each inner time of two single-cell time courses: `python scripts/benchmark_flow.py [MODEL...]`.

torchcfm's OT-CFM needs the `benchmarks` extra.
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from time_courses import kouno, semrau

import bfgrn

MODELS = {
    "default": {},
    "no_graph": {"hops": 0},
    "no_clock": {"learn_clock": False},
    "wasserstein": {"objective": "wasserstein", "solver_steps": 2},
    "mlp": {"name": "mlp"},
    "mlp_s": {"name": "mlp_s"},
    "paper": {"name": "paper"},
}
PEERS = ("torchcfm", "torchcfm_pcs")


def ours(name, table, left_out, seed):
    data = {"holdout_times": [left_out], "transform": "log1p"}
    fit = bfgrn.train(
        "flow", table, data=data, model=MODELS[name], seed=seed, trainer={"progress_bar": False}
    )
    return fit.metrics


def torchcfm(name, table, left_out, seed):
    from peers.torchcfm_flow import scores

    return scores(table, left_out, seed, on_components=name == "torchcfm_pcs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*MODELS, *PEERS]
    parser.add_argument("models", nargs="*", default=names, metavar="MODEL", help=", ".join(names))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("bfgrn").setLevel(logging.ERROR)
    for name in arguments.models:
        for make in (semrau, kouno):
            table, rows = make(), []
            for seed in range(arguments.seeds):
                for left_out in np.unique(table["time"])[1:-1]:
                    began = time.process_time()
                    scores = (torchcfm if name in PEERS else ours)(name, table, left_out, seed)
                    rows.append(scores | {"seed": seed, "seconds": time.process_time() - began})
            by_seed = pd.DataFrame(rows).groupby("seed").mean()
            figures = ", ".join(f"{key} {value:.3f}" for key, value in by_seed.mean().items())
            print(f"{name} on {make.__name__}: {figures}; sd of w1 {by_seed['w1'].std():.3f}", flush=True)


if __name__ == "__main__":
    main()
