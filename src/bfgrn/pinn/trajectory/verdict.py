"""From the end of a search to estimates, and how far they can be trusted."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.analysis.predict.courses import fill_rows
from bfgrn.estimate.information import sums_of_squares
from bfgrn.estimate.intervals import EQUALLY_GOOD, parameter_table
from bfgrn.estimate.misfit import missed_outputs
from bfgrn.estimate.noise_choice import noise_kinds
from bfgrn.estimate.polish import Estimate
from bfgrn.estimate.search import Shooting
from bfgrn.io.writing import as_table
from bfgrn.messages import listed
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.network_fit import AGREES, GRID, ROUGH, NetworkFit
from bfgrn.report.courses import MOST_LINES, draw_courses, draw_doses
from bfgrn.report.parameters import describe_parameters
from bfgrn.report.result import Result, Severity

_WORDS = {
    "normal": "normal",
    "lognormal": "log-normal, a share of each value",
    "both": "normal and log-normal together",
    "log1p": "normal on log(1 + x)",
}


def fitted_system(data: CourseData, z: np.ndarray, start: np.ndarray) -> FittedSystem:
    problem = data.problem
    system = problem.system.with_values(problem.space.values(z), problem.names).replace(origins={})
    start = start + problem.system.origins_of(system.genes)
    fitted = FittedSystem(system, problem.conditions, start, data.tracks.labels, data.end, problem.gene_scale)
    return replace(fitted, is_logged=data.is_logged)


def judge(
    data: CourseData,
    estimates: list[Estimate],
    other_noises: list[Estimate],
    own: np.ndarray | None,
    converged: bool,
) -> Result:
    """`own` holds the PINN's estimates if they were polished."""
    best = estimates[0]
    problem, noise = best.problem, best.noise
    table, reasons = parameter_table(
        problem.names,
        problem.space,
        best.z,
        _variance(best),
        0 if noise.has_too_few_values else np.inf if noise.is_given.all() else noise.freedom.sum(),
        [other.z for other in estimates[1:] if other.deviance < best.deviance + EQUALLY_GOOD],
        [(other.z, _variance(other)) for other in other_noises],
    )
    result = describe_parameters(
        table, reasons, own, data.adata, converged=converged, missed=missed_outputs(best)
    )
    if noise.has_too_few_values:
        result.doubt(
            f"There are too few observations: {noise.counts.sum()} values for {len(table) + problem.is_free.sum()} "
            "unknowns leave nothing to judge the fit or the noise by. Measure more, "
            "or give the noise level as task.noise.",
            Severity.FAILURE,
        )

    fitted = fitted_system(data, best.z, best.evaluation.start)
    states = best.evaluation.states + problem.system.origins_of(problem.system.genes)
    rows, measured = fill_rows(data.adata, data.tracks, fitted, states), data.adata.to_df().to_numpy(float)
    measured = np.log1p(measured) if data.is_logged else measured
    _describe_noise(result, best)
    result.tables["fitted.csv"] = as_table(rows)
    if data.is_held_out.any():
        errors = (rows.X[:, : data.adata.n_vars] - measured)[data.is_held_out]
        result.metrics["holdout_rmse"] = np.sqrt(np.nanmean(errors**2))
        result.say(
            f"On the {len(errors)} rows held out of the fit, the RMSE is {result.metrics['holdout_rmse']:.3g}."
        )
    if (is_steady := np.isinf(problem.times[data.tracks.place[:2]])).any():
        series = data.tracks.place[0][is_steady]
        doses = pd.DataFrame(
            fitted.inputs[series, 0, : len(fitted.system.inputs)], columns=list(fitted.system.inputs)
        )
        values = rows.X[is_steady, : data.adata.n_vars], measured[is_steady]
        result.figures = {
            "Steady states": partial(draw_doses, doses, data.tracks.columns, *values)
        } | result.figures
    return result


def describe_network(result: Result, network: NetworkFit, gap: float, is_polished: bool) -> None:
    doubt = ", so the PINN's own estimates are less reliable than the solver's" * (
        is_polished and not gap < AGREES
    )
    result.say(f"The network differs from the solver's solution by {gap:.2%} of the genes' sizes{doubt}.")
    result.metrics |= {"network_gap": gap, **network.measures()}


def describe_shooting(result: Result, shooting: Shooting, beyond_network: str) -> None:
    why = f"A PINN cannot follow {beyond_network}, so the" if beyond_network else "The"
    result.say(
        f"{why} solver searched alone: {shooting.hits} of its {shooting.tried} starts reached the best fit."
    )
    if shooting.hits == 1 < shooting.tried:
        result.doubt(
            "Only one start reached the best fit, so there may be a better one. Raise model.starts, or add bounds.",
            Severity.FAILURE,
        )


def draw_fit(data: CourseData, fitted: FittedSystem, network: NetworkFit | None) -> Figure:
    problem, first, tracks = data.problem, slice(MOST_LINES), data.tracks
    origin = problem.conditions.since[first, :1]
    names = list(dict.fromkeys([*problem.outputs, *problem.system.genes]))
    ends = np.where(np.isinf(problem.times), origin.min(), problem.times)[first].max(axis=1, keepdims=True)
    times = origin + (ends - origin).clip(min=0) * GRID
    states = {"solver": fitted[first].states(times, ROUGH)}
    if network:
        states["network"] = network.states(GRID)[0, first] + problem.system.origins_of(problem.system.genes)
    curves = {source: fitted[first].observe(own, times, names) for source, own in states.items()}
    tracks = replace(tracks, values=np.log1p(tracks.values)) if data.is_logged else tracks
    return draw_courses(tracks, names, len(problem.outputs), times, curves)


def _variance(estimate: Estimate) -> np.ndarray:
    return np.where(estimate.covariance.is_singular, np.inf, np.diag(estimate.covariance.shared))


def _describe_noise(result: Result, best: Estimate) -> None:
    problem, noise, model = best.problem, best.noise, best.problem.noise
    kinds, squares = np.array(noise_kinds(best)), sums_of_squares(best.gram)
    errors = np.sqrt(np.mean(np.nan_to_num(model.errors) ** 2, axis=(0, 1, 2)))
    misses = np.nansum((best.evaluation.predicted - problem.values) ** 2, axis=(0, 1, 2))
    rmse = np.sqrt(np.where(kinds == "log1p", squares, misses) / noise.counts)
    result.tables["noise.csv"] = pd.DataFrame(
        {
            "name": problem.outputs,
            "noise": np.where(model.has_errors, errors, np.where(kinds == "lognormal", 0, noise.level)),
            "rmse": rmse,
            "values": noise.counts,
            "kind": kinds,
            "relative_noise": np.where(model.has_errors, 0, noise.level / model.knee),
        }
    )
    # The likelihood is at its own maximum, without the floor and the borrowing that the intervals have.
    together = model.together
    likeliest = np.sqrt(together @ squares / (together @ noise.counts)).clip(1e-12 * model.size)
    deviances = replace(noise, likeliest=np.where(noise.is_given, noise.likeliest, likeliest)).deviances(
        squares
    )
    result.metrics |= {
        "rmse_geometric_mean": np.exp(np.log(rmse.clip(min=1e-300)).mean()),
        "log_likelihood": -np.sum(deviances + model.stretch) / 2,
    }
    words = np.array(
        [
            _WORDS[kind] + " with the given standard errors" * bool(has)
            for kind, has in zip(kinds, model.has_errors, strict=True)
        ]
    )
    parts = [
        f"{word} for {listed(np.array(problem.outputs)[words == word], 5)}" for word in dict.fromkeys(words)
    ]
    chosen = " That was chosen from the data; task.noise sets it." * ("auto" in model.kinds)
    result.say(f"The noise is taken to be {words[0] if len(parts) == 1 else '; '.join(parts)}.{chosen}")
