"""What the suite runs. Each function writes an input to `folder`, and yields the jobs that share it, in order.

A job's first setting is the first argument of its Python twin. A peer is a function in `peers` with its
arguments: it does what is needed once, such as compiling, and returns the call to time.
"""

import numpy as np
from suite import inputs

import bfgrn

COURSE = {"end": 12, "points": 25, "initial_range": [0, 3]}
TOGGLE = {"snapshot_cells": 1000, "end": 20, "points": 8, "initial_normal": [1.5, 0.1], "noise": 0.1}


def job(command, subject, size, settings, score=None, peers=None):
    title = f"{command} {subject}".strip()
    return dict(title=title, command=command, size=size, settings=settings, score=score, peers=peers or {})  # noqa: C408


def trained(folder, task):
    return {"run": str(folder / f"train {task}")}


def ode_peers(*problem):
    return {"AMICI": ["amici_fits:trajectory", *problem], "SciPy": ["scipy_fits:trajectory", *problem]}


def four_cells(folder, large):
    """The problem of Mircea et al., Fig. 4, which served for development."""
    h5ad, csv = inputs.simulated(folder, "stanoev", noise=0.1)
    starts, problem = 32 if large else 1, ("four_cells", csv, [2.4, 3.5, 2, 1])
    fit = {"system": "stanoev", "data": {"path": h5ad, "exact_start": True}, "model": {"starts": starts}}
    peers = ode_peers(*problem, starts)
    if not large:
        goal = 1.5 * bfgrn.train("trajectory", **fit).metrics["parameter_error"]
        peers["SciPy, solve_ivp"] = ["scipy_fits:trajectory", *problem, starts, "solve_ivp"]
        peers["DeepXDE"] = ["deepxde_models:trajectory", *problem, goal]
    size = f"† four cells, {starts} start{'s' * large}"
    yield job("train", "trajectory", size, {"task": "trajectory", **fit}, "parameter_error", peers)
    yield shooting(size, fit)


def shooting(size, fit):
    model = fit.get("model", {}) | {"name": "shooting"}
    return job(
        "train",
        "trajectory, shooting",
        size,
        {"task": "trajectory", **fit, "model": model},
        "parameter_error",
    )


def trajectory(folder, large):
    genes, series = (12, 20) if large else (3, 1)
    system, truth = inputs.relay(folder, genes)
    h5ad, csv = inputs.simulated(folder, system, series=series, noise=0.05, **COURSE)
    fit = {"system": system, "data": {"path": h5ad, "exact_start": True}}
    problem = ("relay", csv, list(truth.values()))
    peers = ode_peers(*problem, 8)
    if not large:  # DeepXDE would need a network for each series
        goal = 1.5 * bfgrn.train("trajectory", **fit).metrics["parameter_error"]
        peers["DeepXDE"] = ["deepxde_models:trajectory", *problem, goal]
    size, run = f"{genes} genes × {series} series", trained(folder, "trajectory")
    yield job("check", "trajectory", size, {"task": "trajectory", **fit})
    yield job("train", "trajectory", size, {"task": "trajectory", **fit}, "parameter_error", peers)
    yield shooting(size, fit)
    yield job("predict", "trajectory", size, run | {"data": {"path": csv}})
    yield job("analyze", "knockout", size, run | {"analysis": {"name": "knockout", "genes": ["g0"]}})
    yield job("analyze", "design", size, run | {"analysis": "design"})


def toggle(folder, large):
    """The problem of Mircea et al., Fig. 6, which served for development."""
    if not large:
        h5ad, csv = inputs.simulated(folder, "toggle", **TOGGLE)
        fit = {"task": "snapshot", "system": "toggle", "data": {"path": h5ad}}
        peers = {"DeepXDE": ["deepxde_models:snapshot", csv, 3e-3]}
        yield job("train", "snapshot", "† toggle, 8,000 cells", fit, "parameter_error", peers)


def snapshot(folder, large):
    genes, cells = (6, 10_000) if large else (3, 300)
    system, _ = inputs.relay(folder, genes)
    design = {"snapshot_cells": cells, "end": 6, "points": 6, "initial_normal": [2, 0.3], "noise": 0.05}
    fit = {
        "task": "snapshot",
        "system": system,
        "data": {"path": inputs.simulated(folder, system, **design)[0]},
    }
    size = f"{genes} genes × {6 * cells:,} cells"
    yield job("train", "snapshot", size, fit, "parameter_error")
    yield job("predict", "snapshot", size, trained(folder, "snapshot") | {"data": fit["data"], "times": [8]})


def regress(folder, large):
    genes, simulations = (6, 5000) if large else (3, 1000)
    system, truth = inputs.relay(folder, genes)
    low, high = (factor * np.array(list(truth.values())) for factor in (0.5, 1.5))
    fit = {"task": {"name": "regress", "simulations": simulations}, "system": system, "simulation": COURSE}
    peers = {"scikit-learn MLP": ["sklearn_models:regress", [*low], [*high], simulations, 12, 25]}
    size = f"{genes} genes × {simulations:,} series"
    query = {"path": inputs.simulated(folder, system, series=simulations, **COURSE)[1]}
    yield job("train", "regress", size, fit, "error_inside", peers)
    yield job("predict", "regress", size, trained(folder, "regress") | {"data": query})


def topology(folder, large):
    genes, series = (300, 200) if large else (12, 20)
    path, edges = inputs.tracks(folder, genes, series, 11)
    fit = {"task": "topology", "data": {"path": path, "split_key": "split"}, "reference": edges}
    peers = {"scikit-learn forests": ["sklearn_models:topology", path, edges, inputs.STEP]}
    size = f"{genes} genes × {series} series"
    yield job("train", "topology", size, fit, "auprc", peers)
    yield job("predict", "topology", size, trained(folder, "topology") | {"times": [1, 5, 10]})


def cell_jobs(folder, task, shape, data, prior, score, peers):
    fit, size = {"task": task, "data": data, "prior": prior}, f"{shape[1]:,} genes × {shape[0]:,} cells"
    yield job("check", task, size, fit)
    yield job("train", task, size, fit, score, peers)
    yield job("predict", task, size, trained(folder, task) | {"data": {"path": data["path"]}})


def classify(folder, large):
    shape = (8000, 2000, 20) if large else (1000, 200, 5)
    path, prior = inputs.atlas(folder, *shape)
    data = {"path": path, "split_key": "split", "label_key": "cell_type"}
    peers = {"PyG GATConv": ["pyg_models:classify", path, prior]}
    peers["scikit-learn logistic"] = ["sklearn_models:classify", path]
    return cell_jobs(folder, "classify", shape, data, prior, "macro_f1", peers)


def impute(folder, large):
    shape = (4000, 1000, 20) if large else (500, 100, 5)
    path, prior = inputs.atlas(folder, *shape)
    peers = {"scikit-learn neighbours": ["sklearn_models:impute", path]}
    return cell_jobs(folder, "impute", shape, {"path": path, "split_key": "split"}, prior, "mse", peers)


def forecast(folder, large):
    genes, series = (200, 2000) if large else (20, 100)
    path, edges = inputs.tracks(folder, genes, series, 6)
    fit = {"task": "forecast", "data": {"path": path, "split_key": "split"}, "prior": {"grn": edges}}
    size = f"{genes} genes × {series:,} series"
    yield job(
        "train",
        "forecast",
        size,
        fit,
        "mse",
        {"scikit-learn kernel ridge": ["sklearn_models:forecast", path]},
    )
    yield job("predict", "forecast", size, trained(folder, "forecast") | {"data": {"path": path}})


def flow(folder, large):
    genes, cells = (500, 2000) if large else (20, 200)
    path, edges = inputs.populations(folder, genes, cells, 5)
    fit = {"task": "flow", "data": {"path": path, "holdout_times": [2]}, "prior": {"grn": edges}}
    peers = {
        "torchcfm": ["torchcfm_flow:flow", path, 2, False],
        "torchcfm on 5 components": ["torchcfm_flow:flow", path, 2, True],
    }
    size = f"{genes} genes × {5 * cells:,} cells"
    yield job("train", "flow", size, fit, "w1", peers)
    yield job("predict", "flow", size, trained(folder, "flow") | {"data": {"path": path}, "times": [2]})


def equations(folder, large):
    genes, series = (24, 2000) if large else (4, 10)
    system, truth = inputs.relay(folder, genes)
    simulate = {"system": system, "simulation": COURSE | {"series": series}}
    peers = {"SciPy": ["scipy_fits:simulation", list(truth.values()), series, 12, 25]}
    yield job("simulate", "", f"{genes} genes × {series:,} series", simulate, peers=peers)
    peers = {"SciPy": ["scipy_fits:steady_states", list(truth.values()), 3 * 512]}
    states = {"system": system, "analysis": "steady_states"}
    yield job("analyze", "steady_states", f"{genes} genes", states, "states", peers)
    along = {"name": "bifurcation", "parameter": "a0", "range": [0.5, 8]}
    yield job("analyze", "bifurcation", f"{genes} genes", {"system": system, "analysis": along})


def collect(folder, large):
    count, (system, _) = 200 if large else 6, inputs.relay(folder, 3)
    for seed in range(count):
        settings = {
            "simulation": COURSE | {"noise": 0.05 * (1 + seed % 2)},
            "model": {"starts": 1},
            "seed": seed,
        }
        bfgrn.train("trajectory", system=system, out=folder / "sweep" / str(seed), resume=True, **settings)
    yield job("collect", "", f"{count} jobs", {"run": str(folder / "sweep")})
