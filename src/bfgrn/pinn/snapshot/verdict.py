"""From a finished search to estimates, and how far they can be trusted."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.populations import conditions_of
from bfgrn.estimate.intervals import EQUALLY_GOOD, parameter_draws, parameter_table
from bfgrn.io.writing import users_columns
from bfgrn.pinn.snapshot.data import SnapshotData
from bfgrn.pinn.snapshot.matching import initial_draws
from bfgrn.pinn.snapshot.search import CloudSearch
from bfgrn.pinn.snapshot.uncertainty import uncertainty_of
from bfgrn.report.parameters import describe_parameters
from bfgrn.report.populations import draw_populations
from bfgrn.report.result import Result
from bfgrn.systems.conditions import Conditions

KEPT_CELLS = 2048
DRAWN_CELLS = 512
CHECKED_PARTICLES = 16
FALSE_ALARMS = 1e-3
AGREES = 0.01  # particles this close to the solver's, relative to the genes' sizes, have followed the ODE


def judge(
    data: SnapshotData, search: CloudSearch, own: np.ndarray | None
) -> tuple[Result, dict[str, np.ndarray]]:
    """The result, and the arrays that a model stores."""
    cloud, count, z = data.batch.cloud, len(data.batch.cloud.system.infer), search.z[0].cpu().numpy()
    covariance, freedom, excess, chance = uncertainty_of(search, data.replicate_count)
    rivals = search.z[1:][search.losses[1:] < search.losses[0] + EQUALLY_GOOD, :count].cpu().numpy()
    space = cloud.space[:count]
    table, reasons = parameter_table(
        cloud.system.infer, space, z[:count], np.diag(covariance), freedom, list(rivals)
    )

    fitted, unknowns = _population(data, search), cloud.unpack(z)
    names, conditions = cloud.system.names, len(cloud.inputs)
    origins = cloud.system.origins_of(cloud.outputs)
    snapshots = [replace(one, values=one.values + origins) for one in (*data.batch.snapshots, *data.held_out)]
    random, times = np.random.default_rng(0), np.unique([cloud.stops[0], *(one.time for one in snapshots)])
    clean = (
        fitted.simulate(times, 1e-6, random).reshape(conditions, -1, len(times), len(names)).swapaxes(1, 2)
    )
    assayed = clean[..., [names.index(name) for name in cloud.outputs]]
    assayed = assayed + unknowns.noise * random.normal(size=assayed.shape)
    predicted = [assayed[one.condition, times.searchsorted(one.time)] for one in snapshots]
    distances = np.array(
        [_distances(one.values, cells) for one, cells in zip(snapshots, predicted, strict=True)]
    )
    trained = len(data.batch.snapshots)
    relative = np.nanmean(distances[:trained], axis=0) / search.matching.spread.cpu().numpy()
    is_missed = chance < FALSE_ALARMS and excess > 1.5
    missed = np.array(cloud.outputs)[is_missed & (relative >= relative.max() / 2)].tolist()
    gap, mse = _stepping_error(search, fitted)

    result = describe_parameters(
        table, reasons, own, data.adata, converged=search.is_over and gap < AGREES, missed=missed
    )
    if gap >= AGREES:
        result.say(
            f"The particles stray from the solver's paths by {gap:.1%}: the system is too stiff for fixed steps."
        )
    if missed and not cloud.has_intrinsic_noise:
        result.say("If the cells' own fluctuations matter, task.intrinsic_noise=true may fit better.")
    replicates = data.replicate_count
    unit = f"the {replicates} replicates" if replicates > 1 else "cells, since there are no replicates"
    result.say(
        "Assumed: no cells grow or die selectively, no batch effect differs between times, and measurement noise is "
        f"normal and of one size for each gene. The intervals reflect the sampling of {unit}."
    )
    result.metrics |= {"test_loss": excess, "network_solver_mse": mse, "w1": np.nanmean(distances[:trained])}
    if data.held_out:
        result.metrics["holdout_w1"] = np.nanmean(distances[trained:])
        result.say(
            f"At the held-out times, each gene's distribution is off by {result.metrics['holdout_w1']:.3g} (mean W1)."
        )
    cells = fitted.start.reshape(conditions, KEPT_CELLS, -1)
    start = {
        "name": cloud.system.genes,
        "initial_mean": cells[0].mean(axis=0),
        "initial_spread": cells[0].std(axis=0),
    }
    result.tables["population.csv"] = pd.DataFrame(start | {"intrinsic_noise": unknowns.intrinsic_noise})
    result.tables["noise.csv"] = pd.DataFrame({"name": cloud.outputs, "noise": unknowns.noise})
    result.tables["fitted.csv"] = _fitted_rows(data.adata, fitted, times, clean.mean(axis=2))
    figure = partial(draw_populations, cloud.outputs, snapshots, [cells[:DRAWN_CELLS] for cells in predicted])
    result.figures = {"Predicted over measured populations": figure} | result.figures
    arrays = {
        "estimate": unknowns.parameters,
        "draws": parameter_draws(space, z[:count], covariance),
        "start": cells,
    }
    return result, arrays | {"intrinsic_noise": unknowns.intrinsic_noise, "noise": unknowns.noise}


def _population(data: SnapshotData, search: CloudSearch) -> FittedSystem:
    cloud = data.batch.cloud
    unknowns = cloud.unpack(search.z[:1].cpu().numpy())
    draws = initial_draws(search.problem.shapes, KEPT_CELLS, search.seed).cpu().numpy()
    system = cloud.system.with_values(unknowns.parameters[0]).replace(origins={})
    start = np.concatenate(cloud.start(unknowns, draws)[0]) + cloud.system.origins_of(system.genes)
    conditions = Conditions.constant(cloud.inputs.repeat(KEPT_CELLS, axis=0)[:, None], cloud.stops[0])
    fitted = FittedSystem(
        system, conditions, start, pd.DataFrame(index=range(len(start))), cloud.times[-1], cloud.gene_scale
    )
    return replace(fitted, intrinsic_noise=unknowns.intrinsic_noise[0], is_logged=cloud.is_logged)


def _fitted_rows(adata: AnnData, fitted: FittedSystem, times: np.ndarray, means: np.ndarray) -> pd.DataFrame:
    """The data's rows, each with the `means` [Q, T, names] of its time and condition.

    A cell is one draw from a population, so the model has no value for the cell itself.
    """
    step = pd.Index(times).get_indexer(adata.obs[keys.TIME])  # -1 for a time at which no cell was used
    values = np.where(
        step[:, None] < 0, np.nan, means[conditions_of(adata.obs, fitted.system.inputs)[0], step]
    )
    spelling = dict(zip(fitted.system.spelled(list(adata.var_names)), adata.var_names, strict=True))
    genes = pd.DataFrame(values, columns=fitted.system.names)[
        list(dict.fromkeys([*spelling, *fitted.system.names]))
    ]
    return pd.concat(
        [users_columns(adata.obs).reset_index(drop=True), genes.rename(columns=spelling)], axis=1
    )


def _distances(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The W1 distance of each output by itself, [O]."""
    levels = (np.arange(200) + 0.5) / 200
    return np.abs(np.quantile(measured, levels, axis=0) - np.quantile(predicted, levels, axis=0)).mean(axis=0)


def _stepping_error(search: CloudSearch, fitted: FittedSystem) -> tuple[float, float]:
    """A few particles without intrinsic noise, against the adaptive solver: the relative RMS, and the MSE."""
    cloud, unknowns = search.cloud, search.cloud.unpack(search.z[:1])
    draws, kicks = search.draws[:CHECKED_PARTICLES], 0 * search.kicks[:, :CHECKED_PARTICLES]
    stepped = cloud.states(unknowns, draws, search.steps, kicks)[:, 0].flatten(1, 2).cpu().numpy()
    stepped = stepped + cloud.system.origins_of(cloud.system.genes)
    few = fitted[np.arange(len(fitted.start)) % KEPT_CELLS < CHECKED_PARTICLES]
    error = np.moveaxis(stepped, 0, 1) - replace(few, start=stepped[0]).states(np.array(cloud.times))
    return float(np.sqrt(np.mean((error / fitted.scale) ** 2))), float(np.mean(error**2))
