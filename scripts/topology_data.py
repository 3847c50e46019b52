"""The public network benchmarks as tables that task=topology reads.

`python scripts/topology_data.py FOLDER` writes the Semrau cells and their ChIP reference.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from public_data import fetch
from topology_suite import Case

BEELINE = ("HSC", "VSC", "dyn-BF", "dyn-LI", "dyn-CY")


def dream4(size, network, window=True):
    """Series of 21 times, 50 apart. An unknown perturbation acts during the first half of each."""
    table = pd.read_csv(
        fetch(f"dream4_size{size}", f"insilico_size{size}_{network}_timeseries.tsv"), sep="\t"
    )
    series, step = np.divmod(np.arange(len(table)), 21)
    table = table.assign(series=series, time=50 * step)
    gold = fetch(f"dream4_size{size}", f"DREAM4_GoldStandard_InSilico_Size{size}_{network}.tsv")
    pairs = pd.read_csv(gold, sep="\t", names=["source", "target", "present"])
    if not window:
        return Case(table, pairs)
    return Case(table.assign(perturbed=(step < 10).astype(int)), pairs, {"perturbation_key": "perturbed"})


def dream4_knockouts(size, network):
    """Row i is the steady state with gene i knocked out."""
    return pd.read_csv(fetch(f"dream4_size{size}", f"insilico_size{size}_{network}_knockouts.tsv"), sep="\t")


def beeline(model, replicate, dropouts=False):
    def read(name, **options):
        folder = f"{model}_2000_{replicate}{'_50' if dropouts else ''}"
        return pd.read_csv(fetch(f"beeline_{model}", f"{folder}/{name}.csv"), **options)

    times = read("PseudoTime", index_col=0)
    # The cells' names give away the simulation time, so they are dropped.
    table = times.join(read("ExpressionData", index_col=0).T).reset_index(drop=True)
    edges = read("refNetwork").set_axis(["source", "target", "sign"], axis=1)
    return Case(table, edges, {"time_key": list(times.columns)})


def semrau():
    """Counts of 41 genes at 9 times under retinoic acid (RA), and the pairs that ChIP tested."""
    names = fetch("semrau2017", "panel_genes.txt").read_text().split()[1::2]
    panel = np.loadtxt(fetch("semrau2017", "panel_real.txt"), dtype=int)[:, 1:]
    table = pd.DataFrame(panel[1:].T, columns=names)
    table.insert(0, "time", [f"{hours}h" for hours in panel[0]])
    tested = semrau_matrix("REAL", "present").query("present >= 0").astype({"present": int})
    return Case(table, tested, task={"inputs": ["RA"]})


def semrau_matrix(name, column):
    """A published [regulator, target] matrix, with a row for each pair."""
    names = fetch("semrau2017", "panel_genes.txt").read_text().split()[1::2]
    matrix = pd.DataFrame(np.load(fetch("semrau2017", f"{name}.npy")), index=names, columns=names)
    return matrix.stack().rename_axis(["source", "target"]).rename(column).reset_index()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    case = semrau()
    case.table.to_csv(folder / "cells.csv", index=False)
    case.edges.to_csv(folder / "chip.csv", index=False)
