"""The figures of docs/benchmarks/snapshot.md.

OMP_NUM_THREADS=1 python scripts/benchmark_snapshot.py [toggle paper six_genes]
"""

from pathlib import Path

import numpy as np
from timing import run_chosen, spread, timed

import bfgrn

TOGGLE = {"snapshot_cells": 1000, "end": 20, "points": 8, "initial_normal": [1.5, 0.1], "noise": 0.1}
SEEDS = range(10, 15)


def fit(adata, system="toggle", **settings):
    return timed(bfgrn.train, "snapshot", adata, system=system, trainer={"progress_bar": False}, **settings)


def report(name, fits):
    print(f"{name}: error {spread([found.metrics['parameter_error'] for found, _ in fits])}", end=", ")
    print(f"{spread([seconds for _, seconds in fits])} s", end=", ")
    print(f"truth in {np.mean([found.metrics['truth_in_interval'] for found, _ in fits]):.0%} of intervals")


def toggle():
    fit(bfgrn.simulate("toggle", simulation=TOGGLE))
    for values in ({}, {"I_u": 0.55, "I_v": 0.45}, {"I_u": 0.35, "I_v": 0.7}):
        report(
            values,
            [
                fit(bfgrn.simulate("toggle", simulation=TOGGLE, parameters=values, seed=seed))
                for seed in SEEDS
            ],
        )


def paper():
    for seed in SEEDS:
        found, seconds = fit(
            bfgrn.simulate("toggle", simulation=TOGGLE, seed=seed), model={"name": "paper", "box": [0.5, 3.5]}
        )
        print(f"model=paper, seed {seed}: {found.metrics['pinn_parameter_error']:.3g} in {seconds:.0f} s")


def six_genes():
    system = Path(__file__).parents[1] / "data" / "circuits" / "six_genes.yaml"
    design = TOGGLE | {"end": 10, "initial_normal": [0.5, 0.1], "intrinsic_noise": 0.15}
    data = [bfgrn.simulate(system, simulation=design, seed=seed) for seed in SEEDS[:3]]
    fits = [fit(adata, system, task={"intrinsic_noise": True}) for adata in data]
    report("six genes", fits)
    for (found, _), adata in zip(fits, data, strict=True):
        worst = (
            (found.parameters["estimate"] / found.parameters["name"].map(adata.uns["true_parameters"]) - 1)
            .abs()
            .max()
        )
        print(
            f"worst parameter {worst:.3f}; intrinsic noise {found.population['intrinsic_noise'].round(3).tolist()}"
        )


if __name__ == "__main__":
    run_chosen(toggle, paper, six_genes)
