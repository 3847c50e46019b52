"""The fitted system run at new times, or through new series."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.data.matrices import names_may_repeat
from bfgrn.data.memory import require_rows
from bfgrn.data.times import parse_times, time_text
from bfgrn.data.tracks import Tracks
from bfgrn.estimate.misfit import missed_outputs
from bfgrn.estimate.polish import polish
from bfgrn.estimate.problem import Course, build_course
from bfgrn.io.writing import as_table, users_columns
from bfgrn.messages import BfgrnError, listed, warn
from bfgrn.pinn.trajectory.data import tracks_of
from bfgrn.report.courses import draw_rows
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.solve.simulation import as_anndata
from bfgrn.solve.solver import solve_each
from bfgrn.systems.system import System


@dataclass
class FittedSeries:
    """All that it takes to solve N series again."""

    system: System  # with a value for every parameter
    labels: pd.DataFrame
    origins: np.ndarray  # [N]
    start: np.ndarray  # [N, C, G]
    inputs: np.ndarray  # [N, C, I]
    scale: np.ndarray  # [G]

    def at(self, times: np.ndarray) -> AnnData:
        """One row per series, cell and time."""
        if times.min() < self.origins.max():
            raise BfgrnError(
                f"times has {time_text(times.min())}, but a series starts at {time_text(self.origins.max())}. "
                "Ask for later ones."
            )
        system, none = self.system, np.zeros(0)
        require_rows(
            len(self.origins) * system.cells * len(times),
            len(system.genes),
            "A prediction",
            "the number of times",
        )
        grid = np.column_stack([self.origins, np.tile(times, (len(self.origins), 1))])
        states = solve_each(system, grid, self.start, none, self.inputs, self.scale)[:, 1:]
        names = [*system.genes, *system.observables]
        rows = as_anndata(
            system,
            system.outputs(names)(times[:, None], states, none, self.inputs[:, None]),
            names,
            times,
            self.inputs,
        )
        for key, labels in self.labels.iloc[rows.obs["series"]].items():
            rows.obs[key] = labels.to_numpy()
        return rows


def predict_courses(fitted: FittedSeries, adata: AnnData | None, settings: Settings) -> Result:
    result = Result(["The system was solved with the fitted parameters, from the fitted initial states."])
    if adata is not None:
        tracks = tracks_of(adata, fitted.system, settings.data)
        course = build_course(fitted.system, tracks, settings.data.exact_start)
        start, result = _find_start(course, tracks, fitted)
        fitted = FittedSeries(
            course.system, tracks.labels, course.times[:, 0], start, course.inputs, course.gene_scale
        )
    if settings.times is not None:
        rows = fitted.at(np.unique(parse_times(settings.times)))
    else:
        states = solve_each(course.system, course.times, start, np.zeros(0), course.inputs, course.gene_scale)
        rows = fill_rows(adata, tracks, course, states, np.zeros(0))
    result.arrays["predictions.h5ad"] = rows
    result.tables["predictions.csv"] = as_table(rows)
    if settings.times is not None:
        result.figures["Predicted courses"] = partial(draw_rows, rows)
    return result


@names_may_repeat()
def fill_rows(
    adata: Any, tracks: Tracks, course: Course, states: np.ndarray, parameters: np.ndarray
) -> AnnData:
    """The rows and columns of `adata`, then the genes that it lacks, with values from `states` [N, T, C, G]."""
    names = list(dict.fromkeys([*tracks.columns, *course.system.genes, *course.system.observables]))
    values = course.system.outputs(names)(course.times[..., None], states, parameters, course.inputs[:, None])
    return AnnData(values[:, 1:][tracks.place], users_columns(adata.obs), pd.DataFrame(index=names))


def _find_start(course: Course, tracks: Tracks, fitted: FittedSeries) -> tuple[np.ndarray, Result]:
    """The initial states [N, C, G] that suit new series best, with the parameters held at their estimates."""
    none, genes = np.zeros(0), np.array(course.system.genes)
    guess = course.initial_state(none, course.first_guess(course.times[:, :1])[:, 0])[0]
    result = Result(
        ["The system was solved with the fitted parameters, from initial states that suit the new data."]
    )
    is_hidden = course.is_free & ~np.isin(genes, course.outputs)
    if not np.isfinite(course.values[course.times > course.times[:, :1]]).any():
        is_seen = np.isfinite(course.values).any(axis=1)
        for index, name in enumerate(course.outputs):
            is_hidden[..., genes == name] = (course.is_free[..., genes == name]) & ~is_seen[..., [index]]
        if is_hidden.any():
            raise BfgrnError(
                f"The new data does not say where {listed(genes[is_hidden.any(axis=(0, 1))])} start. "
                "Give a first value for every gene, or measurements at later times."
            )
        return guess, result

    # Shooting from noisy first values can end in the wrong fate, so the fitted series' states are tried too.
    known = dict(zip(fitted.labels.itertuples(index=False), fitted.start, strict=True))
    recalled = np.array(
        [known.get(label, fitted.start.mean(axis=0)) for label in tracks.labels.itertuples(index=False)]
    )
    recalled += fitted.system.origins_of(list(genes)) - course.system.origins_of(list(genes))
    tries = (polish(course, none, start, np.full(len(course.outputs), np.nan)) for start in (guess, recalled))
    best = min(tries, key=lambda estimate: estimate.deviance)
    if missed := missed_outputs(course, best.solution.predicted, best.noise):
        result.verdict.insert(
            0, f"The fitted system misses the new data for {listed(missed)} systematically."
        )
        result.trusted = False
    if is_hidden.any():
        warn(
            f"{listed(genes[is_hidden.any(axis=(0, 1))])} are not measured, so the new data may not fix their courses."
        )
    return best.solution.start, result
