"""The figures of docs/benchmarks/snapshot.md.

OMP_NUM_THREADS=1 python scripts/benchmark_snapshot.py [toggle deepxde paper six_genes batched_simulation]
"""

from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from timing import run_chosen, spread, timed

import bfgrn
from bfgrn.dynamics.simulation import solve_precisely
from bfgrn.dynamics.system_file import read_system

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


def deepxde():
    """DeepXDE is stopped as soon as its error is 3e-3, which it is told."""
    from peers import deepxde_models

    adata = bfgrn.simulate("toggle", simulation=TOGGLE, seed=SEEDS[0])
    ours = np.median([fit(adata)[1] for _ in range(4)])
    error, theirs = deepxde_models.toggle(adata, goal=3e-3)
    print(f"bfgrn {ours:.2f} s; DeepXDE {error:.3g} in {theirs:.0f} s; ratio {theirs / ours:.0f}")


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


def batched_simulation():
    """The 1000 training simulations of task=regress, against a loop at its loosest tolerance that is as exact."""
    random, times = np.random.default_rng(0), np.linspace(0, 50, 25)
    parameters, start = random.uniform([1, 2, 1, 0], [3, 5, 3, 2], (1000, 4)), random.random((1000, 4, 3))

    def rates(_, flat, a_u, a_v, a_s, a_us):
        u, v, s = flat.reshape(3, 4)
        return np.concatenate(
            [
                a_u / (1 + v * v) + a_us / (1 + s.mean() ** 2) - u,
                a_v / (1 + u * u) - v,
                a_s * u * u / (1 + u * u) - s,
            ]
        )

    def loop(count, method, tolerance):
        options = {"t_eval": times, "method": method, "rtol": tolerance, "atol": tolerance / 10}
        solved = [
            solve_ivp(rates, (0, 50), start[n].T.ravel(), args=tuple(parameters[n]), **options).y
            for n in range(count)
        ]
        return np.array(solved).reshape(count, 3, 4, -1).transpose(0, 3, 2, 1)

    exact = loop(50, "DOP853", 1e-13)
    ours, seconds = timed(
        solve_precisely, read_system("stanoev"), times, start, parameters[:, None], np.zeros((1000, 4, 0))
    )
    error = np.abs(ours[:50] - exact).max()
    print(f"one batch: {seconds:.2f} s, error {error:.1e}")
    for method in ("RK45", "DOP853", "LSODA"):
        tolerance = next(
            (t for t in 10.0 ** -np.arange(7, 13) if np.abs(loop(50, method, t) - exact).max() <= error),
            1e-12,
        )
        theirs = timed(loop, 1000, method, tolerance)[1]
        print(f"solve_ivp {method}, rtol {tolerance:g}: {theirs:.1f} s, ratio {theirs / seconds:.0f}")


if __name__ == "__main__":
    run_chosen(toggle, deepxde, paper, six_genes, batched_simulation)
