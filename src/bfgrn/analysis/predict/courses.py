"""The fitted system run at new times, or through new series."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.matrices import names_may_repeat
from bfgrn.data.memory import require_rows
from bfgrn.data.times import wanted_times
from bfgrn.data.tracks import Tracks
from bfgrn.estimate.building import build_problem
from bfgrn.estimate.experiments import tracks_of
from bfgrn.estimate.misfit import missed_outputs
from bfgrn.estimate.problem import Problem
from bfgrn.estimate.scales import ParameterSpace
from bfgrn.estimate.search import finish
from bfgrn.io.writing import as_table, users_columns
from bfgrn.messages import BfgrnError, listed, warn
from bfgrn.report.courses import draw_rows
from bfgrn.report.result import Result
from bfgrn.settings import Settings


def predict_courses(fitted: FittedSystem, adata: AnnData | None, settings: Settings) -> Result:
    result = Result(["The system was solved with the fitted parameters, from the fitted initial states."])
    if adata is not None:
        tracks = tracks_of(adata, fitted.system, settings.data)
        fitted, result = _suited_to(fitted, tracks, adata.obs, settings)
    if (times := wanted_times(settings.times, steady=True)) is not None:
        fitted.check_times(times)
        system = fitted.system
        require_rows(
            fitted.start[..., 0].size * len(times), len(system.genes), "A prediction", "the number of times"
        )
        rows = fitted.rows(fitted.simulate(times), system.names, times)
        result.figures["Predicted courses"] = partial(draw_rows, rows, system.inputs)
    else:
        assert adata is not None
        rows = fill_rows(adata, tracks, fitted, fitted.states(tracks.times))
    result.arrays["predictions.h5ad"] = rows
    result.tables["predictions.csv"] = as_table(rows)
    return result


@names_may_repeat()
def fill_rows(adata: AnnData, tracks: Tracks, fitted: FittedSystem, states: np.ndarray) -> AnnData:
    """The rows and columns of `adata`, then the genes that it lacks, with values from `states` [N, T, C, G]."""
    names = list(dict.fromkeys([*tracks.columns, *fitted.system.names]))
    values = fitted.observe(states, tracks.times, names)
    return AnnData(values[tracks.place], users_columns(adata.obs), pd.DataFrame(index=names))


def _suited_to(
    fitted: FittedSystem, tracks: Tracks, obs: pd.DataFrame, settings: Settings
) -> tuple[FittedSystem, Result]:
    """With the initial states that suit new series best, and values for new levels of `varies_by`. All else is held."""
    trained, offsets = fitted.system, fitted.blueprint.get("offsets", {})
    system = trained.replace(infer=tuple(trained.varies_by), origins=offsets, dosed=())
    problem = build_problem(system, tracks, obs, settings.data.exact_start, {}, fitted.is_logged)
    problem.space = space = ParameterSpace.around(system.values(problem.names), problem.space.is_positive)
    is_new = np.array(
        [
            name not in trained.parameters and name.partition("[")[0] not in settings.parameters
            for name in problem.names
        ],
        bool,
    )
    space.low, space.high = (np.where(is_new, end, space.centre) for end in (space.low, space.high))
    new = listed(np.array(problem.names)[is_new])

    genes, origins = np.array(system.genes), problem.system.origins_of(system.genes)
    guess = problem.first_guess(problem.conditions.since[:, :1])[:, 0]
    result = Result(
        ["The system was solved with the fitted parameters, from initial states that suit the new data."]
    )
    is_later = (problem.times > problem.conditions.since[:, :1]) | problem.conditions.is_settled[:, None]
    if np.isfinite(problem.values[is_later]).any():
        # Shooting from noisy first values can end in the wrong fate, so the fitted series' states are tried too.
        known = dict(zip(fitted.labels.itertuples(index=False), fitted.start, strict=True))
        recalled = [
            known.get(label, fitted.start.mean(axis=0)) for label in tracks.labels.itertuples(index=False)
        ]
        starts = [guess, np.array(recalled) - origins][: 1 + problem.is_free.any()]
        best = finish(problem, [(space.centre, start) for start in starts], polishes=True)[0][0]
        z, start = best.z, best.evaluation.start
        if missed := missed_outputs(best):
            result.doubt(f"The fitted system misses the new data for {listed(missed)} systematically.")
        if (is_hidden := (problem.is_free & ~np.isin(genes, problem.outputs)).any(axis=(0, 1))).any():
            warn(f"{listed(genes[is_hidden])} are not measured, so the new data may not fix their courses.")
        if new:
            result.say(f"Estimated from the new data: {new}.")
    else:
        _require_first_values(problem)
        z, start = space.centre, problem.initial_state(space.values(space.centre)[problem.places], guess)[0]
        if new:
            result.say(f"With no measurements to estimate them from, {new} are the mean of the fitted ones.")
    system = problem.system.with_values(space.values(z), problem.names).replace(origins={})
    own = {
        "conditions": problem.conditions,
        "start": start + origins,
        "labels": tracks.labels,
        "scale": problem.gene_scale,
    }
    return replace(fitted, system=system, **own), result


def _require_first_values(problem: Problem) -> None:
    genes, is_unknown = np.array(problem.system.genes), problem.is_free.copy()
    is_seen = np.isfinite(problem.values).any(axis=1)
    for index, name in enumerate(problem.outputs):
        is_unknown[..., genes == name] &= ~is_seen[..., [index]]
    if is_unknown.any():
        raise BfgrnError(
            f"The new data does not say where {listed(genes[is_unknown.any(axis=(0, 1))])} start. "
            "Give a first value for every gene, or measurements at later times."
        )
