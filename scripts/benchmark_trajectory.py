"""The figures of docs/benchmarks/trajectory.md.

OMP_NUM_THREADS=1 python scripts/benchmark_trajectory.py [accuracy speed deepxde command scaling measured]
"""

import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from irma import irma_table
from peers import scipy_four_cells
from public_data import fetch
from timing import run_chosen, spread, timed

import bfgrn

CIRCUITS = Path(__file__).parents[1] / "data" / "circuits"
QUIET = {"trainer": {"progress_bar": False}}


def four_cells(seed=0, tissue=None, **simulation):
    return bfgrn.simulate("stanoev", seed=seed, tissue=tissue or {}, simulation=simulation)


def fit(adata, **settings):
    return bfgrn.train("trajectory", adata, system="stanoev", data={"exact_start": True}, **QUIET, **settings)


def error_of(estimate):
    return np.mean(np.abs(estimate / scipy_four_cells.TRUTH - 1))


def accuracy():
    clean = [fit(four_cells(seed)).metrics for seed in range(10)]
    for key in ("parameter_error", "pinn_parameter_error"):
        print(f"no noise, {key}: {spread([metrics[key] for metrics in clean])}")
    rows = []
    cases = itertools.product(["uvs", "uv", "us", "vs", "u", "v", "s"], [0.1, 0.2], range(10))
    for seed, (genes, noise, _) in enumerate(cases, start=1000):
        adata = four_cells(seed, noise=noise, genes=list(genes))
        found, seconds = timed(fit, adata, seed=seed)
        peer = scipy_four_cells.fit(*scipy_four_cells.as_array(adata), scipy_four_cells.TRUTH)
        rows.append({"genes": genes, "scipy": error_of(peer), "seconds": seconds, **found.metrics})
    table = pd.DataFrame(rows)
    columns = ["parameter_error", "pinn_parameter_error", "scipy", "seconds"]
    print(table.groupby("genes", sort=False)[columns].median(), table[columns].median(), sep="\n")
    difference = table["parameter_error"] - table["scipy"]
    print(f"ratio of medians {table['parameter_error'].median() / table['scipy'].median():.3f}")
    print(f"paired difference {difference.mean():.4f} ± {difference.sem():.4f} (SD {difference.std():.4f})")
    print(table[["truth_in_interval", "converged", "fits_data", "identified"]].mean())


def speed():
    """One start, warm, all genes, noise 0.1. SciPy starts with every parameter at 1."""
    fit(four_cells(), model={"starts": 1})
    rows = []
    for adata in (four_cells(seed, noise=0.1) for seed in range(10)):
        row = {"bfgrn": timed(fit, adata, model={"starts": 1})[1], "8 starts": timed(fit, adata)[1]}
        for solver in scipy_four_cells.SOLVERS:
            row[solver] = timed(scipy_four_cells.fit, *scipy_four_cells.as_array(adata), np.ones(4), solver)[
                1
            ]
        rows.append(row)
    table = pd.DataFrame(rows)
    for name, seconds in table.items():
        print(f"{name}: {spread(seconds)} s; over bfgrn {spread(seconds / table['bfgrn'])}")


def deepxde():
    """DeepXDE is stopped as soon as it is within 1.5 times our error, which it is told."""
    from peers import deepxde_models

    adata = four_cells(noise=0.1)
    ours = fit(adata).metrics["parameter_error"]
    seconds = np.median([timed(fit, adata, model={"starts": 1})[1] for _ in range(5)])
    error, theirs = deepxde_models.four_cells(*scipy_four_cells.as_array(adata), goal=1.5 * ours)
    print(
        f"bfgrn {ours:.3g} in {seconds:.3f} s; DeepXDE {error:.3g} in {theirs:.0f} s; ratio {theirs / seconds:.0f}"
    )
    for noise, genes in ((0, "uvs"), (0.1, "uvs"), (0.1, "u")):
        found, seconds = timed(fit, four_cells(noise=noise, genes=list(genes)), model="paper")
        print(
            f"model=paper, noise {noise}, {genes}: {found.metrics['pinn_parameter_error']:.3g} in {seconds:.0f} s"
        )


def command():
    """Each in a new process, from a file: ours to the report, and AMICI's through compiling to the estimate."""
    with tempfile.TemporaryDirectory() as folder:
        bfgrn.simulate("stanoev", simulation={"noise": 0.1}, out=folder)
        settings = f"task=trajectory system=stanoev data.exact_start=true overwrite=true out={folder}/fit"
        programs = {
            "bfgrn": ["-m", "bfgrn", "train", *settings.split(), f"data.path={folder}/data.csv"],
            "AMICI": [Path(__file__).parent / "peers" / "amici_four_cells.py", f"{folder}/data.csv"],
        }
        with_tools = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        for _, (name, arguments) in itertools.product(range(3), programs.items()):
            cpu, wall = sum(os.times()[2:4]), time.perf_counter()
            done = subprocess.run(
                [sys.executable, *arguments], env=with_tools, check=True, capture_output=True, text=True
            )
            cpu, wall = sum(os.times()[2:4]) - cpu, time.perf_counter() - wall
            print(f"{name}: {wall:.1f} s, {cpu:.1f} CPU s. {done.stdout.splitlines()[-1]}")


def scaling():
    fit(four_cells())
    cases = {f"{n} series": ({}, n) for n in (10, 100)} | {"10 x 10 tissue": ({"shape": [10, 10]}, 1)}
    for name, (tissue, series) in cases.items():
        found, seconds = timed(fit, four_cells(tissue=tissue, series=series, noise=0.1), tissue=tissue)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name}: {seconds:.2f} s, peak {peak:.2f} GB, error {found.metrics['parameter_error']:.2g}")


def measured():
    long = pd.read_csv(
        fetch("petab_Boehm_JProteomeRes2014", "measurementData_Boehm_JProteomeRes2014.tsv"), sep="\t"
    )
    boehm = long.pivot(index="time", columns="observableId", values="measurement").reset_index()
    for name, table, key in (
        ("irma", irma_table(), "rmse_geometric_mean"),
        ("boehm", boehm, "log_likelihood"),
    ):
        for seed in range(10, 15):
            found, seconds = timed(
                bfgrn.train, "trajectory", table, system=CIRCUITS / f"{name}.yaml", seed=seed, **QUIET
            )
            print(f"{name}, seed {seed}: {key} {found.metrics[key]:.6g} in {seconds:.1f} s")
        print(found)


if __name__ == "__main__":
    run_chosen(accuracy, speed, deepxde, command, scaling, measured)
