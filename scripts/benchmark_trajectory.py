"""The figures of docs/benchmarks/trajectory.md.

OMP_NUM_THREADS=1 python scripts/benchmark_trajectory.py [accuracy paper scaling measured]
"""

import itertools
import resource
from pathlib import Path

import numpy as np
import pandas as pd
from irma import irma_table
from peers import scipy_fits
from peers.circuits import FourCells, as_array, relative_error
from public_data import fetch
from timing import run_chosen, spread, timed

import bfgrn

CIRCUITS = Path(__file__).parents[1] / "data" / "circuits"
QUIET = {"trainer": {"progress_bar": False}}


def four_cells(seed=0, tissue=None, **simulation):
    return bfgrn.simulate("stanoev", seed=seed, tissue=tissue or {}, simulation=simulation)


def fit(adata, **settings):
    return bfgrn.train("trajectory", adata, system="stanoev", data={"exact_start": True}, **QUIET, **settings)


def scipy_error(adata):
    """That of least squares started at the true values."""
    truth, table = np.array([2.4, 3.5, 2, 1]), adata.obs.join(adata.to_df()[["u", "v", "s"]])
    return relative_error(scipy_fits.fit(FourCells, *as_array(table), [np.log(truth)]), truth)


def accuracy():
    clean = [fit(four_cells(seed)).metrics for seed in range(10)]
    for key in ("parameter_error", "pinn_parameter_error"):
        print(f"no noise, {key}: {spread([metrics[key] for metrics in clean])}")
    rows = []
    cases = itertools.product(["uvs", "uv", "us", "vs", "u", "v", "s"], [0.1, 0.2], range(10))
    for seed, (genes, noise, _) in enumerate(cases, start=1000):
        adata = four_cells(seed, noise=noise, genes=list(genes))
        found, seconds = timed(fit, adata, seed=seed)
        rows.append({"genes": genes, "scipy": scipy_error(adata), "seconds": seconds, **found.metrics})
    table = pd.DataFrame(rows)
    columns = ["parameter_error", "pinn_parameter_error", "scipy", "seconds"]
    print(table.groupby("genes", sort=False)[columns].median(), table[columns].median(), sep="\n")
    difference = table["parameter_error"] - table["scipy"]
    print(f"ratio of medians {table['parameter_error'].median() / table['scipy'].median():.3f}")
    print(f"paired difference {difference.mean():.4f} ± {difference.sem():.4f} (SD {difference.std():.4f})")
    print(table[["truth_in_interval", "converged", "fits_data", "identified"]].mean())


def paper():
    for noise, genes in ((0, "uvs"), (0.1, "uvs"), (0.1, "u")):
        found, seconds = timed(fit, four_cells(noise=noise, genes=list(genes)), model="paper")
        print(f"noise {noise}, {genes}: {found.metrics['pinn_parameter_error']:.3g} in {seconds:.0f} s")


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
    run_chosen(accuracy, paper, scaling, measured)
