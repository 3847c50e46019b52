"""From a finished search to estimates, and how far they can be trusted."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bfgrn.data.populations import Snapshot
from bfgrn.dynamics.solver import solve
from bfgrn.evaluation.information import Covariance
from bfgrn.evaluation.intervals import EQUALLY_GOOD, parameter_draws, parameter_table
from bfgrn.report.parameters import describe_parameters
from bfgrn.report.populations import draw_populations
from bfgrn.report.result import Result
from bfgrn.tasks.snapshot.data import SnapshotData
from bfgrn.tasks.snapshot.matching import initial_draws
from bfgrn.tasks.snapshot.prediction import FittedPopulation
from bfgrn.tasks.snapshot.search import CloudSearch

KEPT_CELLS = 2048
FALSE_ALARMS = 1e-3
AGREES = 0.01  # particles this close to the solver's, relative to the genes' sizes, have followed the ODE


def judge(
    data: SnapshotData, search: CloudSearch, own: np.ndarray | None
) -> tuple[Result, FittedPopulation, np.ndarray]:
    """The result, the fitted population, and draws of the parameters from their uncertainty."""
    cloud, count, z = data.problem.cloud, len(data.problem.cloud.system.infer), search.z[0].cpu().numpy()
    covariance, freedom, excess, chance = _uncertainty(search, data.replicate_count)
    rivals = search.z[1:][search.losses[1:] < search.losses[0] + EQUALLY_GOOD, :count].cpu().numpy()
    space = cloud.space.first(count)
    table, reasons = parameter_table(
        cloud.system.infer, space, z[:count], np.diag(covariance), freedom, list(rivals)
    )

    fitted = _population(data, search)
    snapshots = [*data.problem.snapshots, *data.held_out]
    predicted = _predicted(fitted, snapshots)
    distances = np.array(
        [_distances(snapshot.values, cells) for snapshot, cells in zip(snapshots, predicted, strict=True)]
    )
    trained = len(data.problem.snapshots)
    relative = np.nanmean(distances[:trained], axis=0) / search.matching.spread.cpu().numpy()
    is_missed = chance < FALSE_ALARMS and excess > 1.5
    missed = [
        name
        for name, size in zip(cloud.outputs, relative, strict=True)
        if is_missed and size >= relative.max() / 2
    ]
    gap, mse = _stepping_error(search, fitted)

    result = describe_parameters(
        table, reasons, own, data.adata, converged=search.converged and gap < AGREES, missed=missed
    )
    if gap >= AGREES:
        result.verdict.append(
            f"The particles stray from the solver's paths by {gap:.1%}: the system is too stiff for fixed steps."
        )
    if missed and not cloud.has_intrinsic_noise:
        result.verdict.append(
            "If the cells' own fluctuations matter, task.intrinsic_noise=true may fit better."
        )
    unit = (
        f"the {data.replicate_count} replicates"
        if data.replicate_count > 1
        else "cells, since there are no replicates"
    )
    result.verdict.append(
        "Assumed: no cells grow or die selectively, no batch effect differs between times, and measurement noise is "
        f"normal and of one size for each gene. The intervals reflect the sampling of {unit}."
    )
    result.metrics |= {"test_loss": excess, "network_solver_mse": mse, "w1": np.nanmean(distances[:trained])}
    if data.held_out:
        result.metrics["holdout_w1"] = np.nanmean(distances[trained:])
        result.verdict.append(
            f"At the held-out times, each gene's distribution is off by {result.metrics['holdout_w1']:.3g} (mean W1)."
        )
    unknowns = cloud.unpack(z)
    start = {
        "name": cloud.system.genes,
        "initial_mean": fitted.start[0].mean(axis=0),
        "initial_spread": fitted.start[0].std(axis=0),
    }
    result.tables["population.csv"] = pd.DataFrame(start | {"intrinsic_noise": unknowns.intrinsic_noise})
    result.tables["noise.csv"] = pd.DataFrame({"name": cloud.outputs, "noise": unknowns.noise})
    result.figures = {
        "Predicted over measured populations": partial(draw_populations, cloud.outputs, snapshots, predicted)
    } | result.figures
    return result, fitted, parameter_draws(space, z[:count], covariance)


def _uncertainty(search: CloudSearch, replicates: int) -> tuple[np.ndarray, float, float, float]:
    """The covariance of the parameters' z, its degrees of freedom, χ² over what is expected, and the chance of that."""
    z, count = search.z[:1], len(search.cloud.system.infer)
    search.stage = max(search.stage, 1)
    search.matching.reweigh(*search.outputs(z))
    residuals = search.residuals(z)
    jacobian = search.jacobian(z, residuals)[0].cpu().numpy()
    # The particles are a sample too. A second set shows how much they add.
    search.redraw(search.seed + 1)
    from_particles = (search.residuals(z) - residuals).square().sum().item() / 2
    from_cells = search.matching.expected_squares()
    inverse = Covariance.of((jacobian @ jacobian.T)[None], len(jacobian))
    covariance = inverse.shared[:count, :count] * (1 + from_particles / max(from_cells, 1))
    freedom = np.inf
    if replicates > 1:
        pulls = search.matching.by_replicate(replicates).cpu().numpy() * np.sqrt(
            replicates / (replicates - 1)
        )
        shifts = pulls @ jacobian.T @ inverse.shared[:, :count]
        # The larger of the two estimates, since a few replicates can agree by chance.
        covariance *= np.sqrt(
            np.outer(*[np.maximum((shifts**2).sum(axis=0) / np.abs(np.diag(covariance)), 1)] * 2)
        )
        from_cells, freedom = max(from_cells, (pulls**2).sum()), replicates - 1
    singular = np.flatnonzero(inverse.is_singular[:count])
    covariance[singular, singular] = np.inf
    expected = max(from_cells + from_particles, len(search.matching.targets))
    squares, terms = (
        residuals.square().sum().item(),
        max(search.matching.expected_squares() - len(jacobian), 1),
    )
    return covariance, freedom, squares / expected, float(special.chdtrc(terms, terms * squares / expected))


def _population(data: SnapshotData, search: CloudSearch) -> FittedPopulation:
    cloud = data.problem.cloud
    unknowns = cloud.unpack(search.z[:1].cpu().numpy())
    draws = initial_draws(search.problem.shapes, KEPT_CELLS, search.seed).cpu().numpy()
    system = cloud.system.with_values(unknowns.parameters[0])
    start = cloud.start(unknowns, draws)[0, :, :, 0]
    return FittedPopulation(
        system,
        cloud.outputs,
        cloud.times[0],
        cloud.inputs[:, None],
        cloud.gene_scale,
        start,
        unknowns.intrinsic_noise[0],
        unknowns.noise[0],
    )


def _predicted(fitted: FittedPopulation, snapshots: list[Snapshot]) -> list[np.ndarray]:
    """Cells [n, O] as the assay would see them, for each snapshot, from the adaptive solver."""
    random, times = np.random.default_rng(0), np.unique([snapshot.time for snapshot in snapshots])
    moved = [
        fitted.moved(start[:512], fitted.origin, times, q, random) for q, start in enumerate(fitted.start)
    ]
    seen = [
        fitted.blurred(fitted.outputs, fitted.values(fitted.outputs, states, times, q), random)
        for q, states in enumerate(moved)
    ]
    return [seen[snapshot.condition][np.searchsorted(times, snapshot.time)] for snapshot in snapshots]


def _distances(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The W1 distance of each output by itself, [O]."""
    levels = (np.arange(200) + 0.5) / 200
    return np.abs(np.quantile(measured, levels, axis=0) - np.quantile(predicted, levels, axis=0)).mean(axis=0)


def _stepping_error(search: CloudSearch, fitted: FittedPopulation) -> tuple[float, float]:
    """A few particles without intrinsic noise, against the adaptive solver: the relative RMS, and the MSE."""
    cloud, unknowns = search.cloud, search.cloud.unpack(search.z[:1])
    stepped = (
        cloud.states(unknowns, search.draws[:16], search.steps, 0 * search.kicks[:, :16])[:, 0]
        .flatten(1, 2)
        .cpu()
        .numpy()
    )
    inputs = np.repeat(fitted.inputs, 16, axis=0)
    solved = solve(
        fitted.system, np.array(cloud.times), stepped[0], fitted.system.values(), inputs, fitted.scale
    )
    error = np.moveaxis(stepped, 0, 1) - solved
    return float(np.sqrt(np.mean((error / fitted.scale) ** 2))), float(np.mean(error**2))
