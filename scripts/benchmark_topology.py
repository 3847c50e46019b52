"""The figures of docs/benchmarks/topology.md: `python scripts/benchmark_topology.py PART... [--seed N]`."""

import argparse
import logging
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from anndata import AnnData
from scipy import sparse
from topology_data import BEELINE, beeline, dream4, dream4_knockouts, semrau, semrau_matrix
from topology_suite import Case, suite

import bfgrn
from bfgrn.metrics.networks import ranking_scores
from bfgrn.metrics.transport import wasserstein
from bfgrn.solve.ode import solve
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.files import system_from

SCORES = ["auprc", "chance_auprc", "correlation_auprc", "variance_auprc", "auroc"]


def fit(case, seed, trainer=None, **task):
    """Train through the public API. `metrics` gains the processor time."""
    with tempfile.TemporaryDirectory() as folder:
        case.edges.to_csv(reference := Path(folder) / "reference.csv", index=False)
        began = time.process_time()
        result = bfgrn.train(
            "topology",
            case.table,
            data=case.data,
            reference=reference,
            seed=seed,
            trainer={"progress_bar": False, **(trainer or {})},
            task=case.task | task,
        )
    result.metrics["seconds"] = time.process_time() - began
    return result


def exported(result):
    return system_from(yaml.safe_load(result.texts["system.yaml"]))


def run_from(system, start, end, inputs=None):
    """The states [N, G] after a time `end`."""
    inputs = np.zeros((len(start), 0)) if inputs is None else inputs
    conditions = Conditions.constant(inputs[:, None])
    return solve(system, conditions, np.array([end]), start[:, None], system.values(), tolerance=1e-6).states[
        :, 0, 0
    ]


def rank_dream(seed):
    rows = {
        (size, window, network): fit(dream4(size, network, window), seed, circuit=False).metrics
        for size in (10, 100)
        for window in (True, False)
        for network in (1, 2, 3)
    }
    table = pd.DataFrame(rows).T.rename_axis(["size", "window", "network"])
    return table.groupby(["size", "window"])[[*SCORES, "seconds"]].mean()


def rank_beeline(seed):
    rows = {
        (model, n): fit(beeline(model, n), seed, circuit=False).metrics for model in BEELINE for n in range(3)
    }
    table = pd.DataFrame(rows).T[[*SCORES, "sign_accuracy", "seconds"]]
    summary = table.groupby(level=0).mean()
    summary.loc["mean"] = summary.mean()
    for model in ("HSC", "VSC"):
        summary.loc[f"{model}, replicate 0"] = table.loc[model, 0]
        summary.loc[f"{model}, dropouts"] = pd.Series(
            fit(beeline(model, 0, True), seed, circuit=False).metrics
        )
    return summary


def circuits(seed):
    """Beside the report's own check, a harder one: from the first 5% of cells to the longest pseudotime."""
    rows, random = {}, np.random.default_rng(seed)
    for model, replicate in ((model, replicate) for model in BEELINE for replicate in range(3)):
        result = fit(case := beeline(model, replicate), seed)
        system, times = exported(result), case.table[case.data["time_key"]]
        rank, values = times.rank(pct=True), case.table[system.genes].to_numpy()
        first, last = values[(rank <= 0.05).any(axis=1)], values[(rank > 0.9).any(axis=1)]
        halves = np.mean([wasserstein(*np.array_split(random.permutation(last), 2)) for _ in range(5)])
        harder = wasserstein(run_from(system, first, times.max(axis=None)), last) / halves
        rows[model, replicate] = result.metrics | {"harder_ratio": harder}
    columns = ["end_w1", "end_w1_halves", "end_w1_ratio", "harder_ratio", "circuit_explained", "seconds"]
    return pd.DataFrame(rows).T[columns]


def knockouts(seed):
    """Steady states with one gene removed. "Nothing changes" is the mean of the series' first rows."""
    rows = {}
    for size, network in ((size, network) for size in (10, 100) for network in (1, 2, 3)):
        result = fit(case := dream4(size, network), seed, circuit_size=size)
        system = exported(result)
        system, others = system.replace(dosed=tuple(system.genes)), ~np.eye(size, dtype=bool)
        wild = case.table.query("time == 0")[system.genes].mean().to_numpy()
        predicted = (run_from(system, wild * others, 5000, others.astype(float)) - wild)[others]
        measured = (dream4_knockouts(size, network)[system.genes].to_numpy() - wild)[others]
        rows[size, network] = {
            "mse": np.mean((predicted - measured) ** 2),
            "mse_nothing_changes": np.mean(measured**2),
            "correlation": np.corrcoef(predicted, measured)[0, 1],
            "seconds": result.metrics["seconds"],
        }
    return pd.DataFrame(rows).T


def rank_semrau(seed):
    case = semrau()
    rows = {f"seed {n}": fit(case, n, circuit=False).metrics for n in range(seed, seed + 5)}
    tested = case.edges.query("source != target")
    for peer in ("HARISSA", "CARDAMOM", "GENIE3", "SINCERITIES"):
        pairs = tested.merge(semrau_matrix(peer, "score"))
        auprc, auroc, _ = ranking_scores(pairs["present"].to_numpy() == 1, pairs["score"].abs().to_numpy())
        rows[f"{peer}, as published"] = {"auprc": auprc, "auroc": auroc}
    return pd.DataFrame(rows).T[["auroc", "correlation_auroc", "variance_auroc", "auprc", "seconds"]]


def rank_suite(seed):
    """Seed 0 draws networks that played no part in choosing the defaults."""
    rows = {name: fit(case, seed, circuit=False).metrics for name, case in suite(100 + seed)}
    table = pd.DataFrame(rows).T[[*SCORES, "sign_accuracy"]]
    parts = [table.groupby(level=level, sort=False).mean() for level in range(3)]
    return pd.concat([*parts, table.mean().to_frame("all").T])


def large(seed, genes=2000, regulators=200, cells=10_000):
    """Counts at 10 times from a random network in which each gene has two regulators. Run this part alone."""
    random = np.random.default_rng(seed)
    source, sign = random.integers(regulators, size=(2, genes)), random.choice([-1, 1], (2, genes))
    state, snapshots = random.uniform(0, 2, genes) * np.ones((cells // 10, 1)), []
    for _ in range(10):
        snapshots.append(sparse.csr_matrix(random.poisson(3 * state).astype(np.float32)))
        for _ in range(5):
            drive = (5 * sign * (state[:, source] ** 3 / (1 + state[:, source] ** 3) - 0.5)).sum(axis=1)
            noise = 0.15 * np.sqrt(state) * random.normal(size=state.shape)
            state = np.abs(state + 0.1 * (2 / (1 + np.exp(-drive)) - state) + noise)
    names = np.array([f"g{gene}" for gene in range(genes)])
    obs = pd.DataFrame({"time": np.repeat(np.arange(10), cells // 10)}, index=np.arange(cells).astype(str))
    adata = AnnData(sparse.vstack(snapshots), obs, pd.DataFrame(index=names))
    edges = pd.DataFrame({"source": names[source.ravel()], "target": np.tile(names, 2), "sign": sign.ravel()})
    metrics = fit(Case(adata, edges), seed, regulators=list(names[:regulators])).metrics
    metrics["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return pd.Series(metrics)[[*SCORES, "circuit_explained", "seconds", "peak_gb"]]


PARTS = {
    "dream": rank_dream,
    "beeline": rank_beeline,
    "circuits": circuits,
    "knockouts": knockouts,
    "semrau": rank_semrau,
    "suite": rank_suite,
    "large": large,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("bfgrn").setLevel(logging.ERROR)
    for part in arguments.parts:
        print(f"{part}\n{PARTS[part](arguments.seed).round(4).to_string()}\n", flush=True)
