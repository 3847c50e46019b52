"""From a trained network to estimates, and how far they can be trusted."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bfgrn.estimate.intervals import EQUALLY_GOOD, parameter_table
from bfgrn.estimate.misfit import missed_outputs
from bfgrn.estimate.polish import MOST_STEPS, Estimate, polish
from bfgrn.estimate.problem import Course
from bfgrn.io.writing import as_table
from bfgrn.messages import BfgrnError
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.prediction import fill_rows
from bfgrn.report.courses import draw_courses
from bfgrn.report.parameters import describe_parameters
from bfgrn.report.result import Result
from bfgrn.solve.solver import SolverError, solve_each

GRID = np.linspace(0, 1, 100)
ROUGH = 1e-6  # the tolerance of solutions that are only drawn or compared with the network
AGREES = 0.02  # a network this close to the solver, relative to the genes' sizes, has solved the ODE


@dataclass
class NetworkFit:
    """What training left: B starts, the best first."""

    z: np.ndarray  # [B, P]
    states: Callable[[np.ndarray], np.ndarray]  # fractions of each series, [Q] or [N, Q], to [B, N, Q, C, G]


def best_estimates(data: CourseData, network: NetworkFit, polishes: bool) -> list[Estimate]:
    """Each start scored against the solver, after the polish if there is one; the best first."""
    estimates = []
    for z, start in zip(network.z, network.states(GRID[:1])[:, :, 0], strict=True):
        with suppress(SolverError):
            estimates.append(polish(data.problem, z, start, data.given_noise, MOST_STEPS if polishes else 0))
    if not estimates:
        raise BfgrnError(
            "With every estimate that was found, the system's solution blows up or has no finite value. Check that "
            "each equation has a decay term and divides by nothing that can be 0, or add bounds."
        )
    return sorted(estimates, key=lambda estimate: estimate.deviance) if polishes else estimates


def judge(data: CourseData, network: NetworkFit, estimates: list[Estimate], polished: bool) -> Result:
    course, best = data.problem, estimates[0]
    solution, noise = best.solution, best.noise
    parameters, times = course.space.values(solution.z), course.at(GRID)
    curves = solve_each(
        course.system, times, solution.start, parameters, course.inputs, course.gene_scale, ROUGH
    )
    network_curves = network.states(GRID)[0]
    gap = float(np.sqrt(np.mean(((network_curves - curves) / course.gene_scale) ** 2)))
    is_unmoved = np.array_equal(solution.z, network.z[0])  # then the solver has run for the network too
    converged = best.converged if polished else gap < AGREES
    missed = missed_outputs(course, solution.predicted, noise)

    covariance = best.covariance
    table, reasons = parameter_table(
        course.system.infer,
        course.space,
        solution.z,
        np.where(covariance.is_singular, np.inf, np.diag(covariance.shared)),
        0 if noise.has_too_few_values else np.inf if noise.is_given.all() else noise.freedom.sum(),
        [other.solution.z for other in estimates[1:] if other.deviance < best.deviance + EQUALLY_GOOD],
    )
    result = describe_parameters(
        table,
        reasons,
        course.space.values(network.z[0]) if polished else None,
        data.adata,
        converged=converged,
        missed=missed,
    )
    if noise.has_too_few_values:
        unknowns = len(table) + course.is_free.sum()
        result.verdict.insert(
            0,
            f"There are too few observations: {noise.counts.sum()} values for {unknowns} unknowns leave nothing to "
            "judge the fit or the noise by. Measure more, or give the noise level as task.noise.",
        )
    doubt = (
        ", so the PINN's own estimates are less reliable than the solver's"
        if polished and not gap < AGREES
        else ""
    )
    result.verdict.append(
        f"The network differs from the solver's solution by {gap:.2%} of the genes' sizes{doubt}."
    )

    rmse = np.sqrt(solution.squares / noise.counts)
    likeliest = np.where(noise.is_given, noise.level, np.maximum(rmse, 1e-12 * course.output_scale))
    result.metrics |= {
        "rmse_geometric_mean": np.exp(np.log(rmse.clip(min=1e-300)).mean()),
        "log_likelihood": -replace(noise, likeliest=likeliest).deviance(solution.squares) / 2,
        "network_gap": gap,
        **_network_measures(course, network, network_curves, curves if is_unmoved else None),
    }
    fitted = fill_rows(data.adata, data.tracks, course, solution.states, parameters)
    result.tables |= {
        "noise.csv": pd.DataFrame(
            {"name": course.outputs, "noise": noise.level, "rmse": rmse, "values": noise.counts}
        ),
        "fitted.csv": as_table(fitted),
    }
    if data.is_held_out.any():
        errors = (fitted.X[:, : data.adata.n_vars] - data.adata.to_df().to_numpy())[data.is_held_out]
        result.metrics["holdout_rmse"] = np.sqrt(np.nanmean(errors**2))
        result.verdict.append(
            f"On the {len(errors)} rows held out of the fit, the RMSE is {result.metrics['holdout_rmse']:.3g}."
        )
    result.figures = {
        "Data, solver and network": partial(
            draw_courses, course, data.tracks, parameters, times, curves, network_curves
        )
    } | result.figures
    return result


def _network_measures(
    course: Course, network: NetworkFit, curves: np.ndarray, solved: np.ndarray | None
) -> dict[str, float]:
    """Two of the paper's measures (section 2.1.6), for the network's own estimates, in the user's units."""
    parameters, inputs, step = course.space.values(network.z[0]), course.inputs[:, None], 2e-4
    start = course.initial_state(parameters, curves[:, 0])[0]
    fresh = (GRID[1:] + GRID[:-1]) / 2
    before, after = (network.states(fresh + shift)[0] for shift in (-step, step))
    slopes = (after - before) / (2 * step * np.where(course.spans > 0, course.spans, np.nan)[..., None, None])
    with np.errstate(all="ignore"):
        ode = slopes - course.system.rates(
            course.at(fresh)[..., None], (before + after) / 2, parameters, inputs
        )
        seen = course.observe(
            course.times[..., None], network.states(course.fractions)[0], parameters, inputs
        )
    measures = {
        "test_loss": sum(np.nanmean(term**2) for term in (ode, curves[:, 0] - start, seen - course.values))
    }
    with suppress(SolverError):
        if solved is None:
            solved = solve_each(
                course.system, course.at(GRID), start, parameters, course.inputs, course.gene_scale
            )
        measures["network_solver_mse"] = np.mean((curves - solved) ** 2)
    return measures
