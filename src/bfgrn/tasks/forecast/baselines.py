"""What a forecaster is compared with. All get its inputs, and give standardised [series, times, genes]."""

import numpy as np

from bfgrn.evaluation.forecasts import regression
from bfgrn.settings import Settings
from bfgrn.tasks.forecast.data import Courses, ForecastData


def plain_forecast(courses: Courses, changes: np.ndarray) -> np.ndarray:
    """The start, plus the `changes` [conditions, knots, genes] of its condition."""
    starts = courses.starts
    return (np.nan_to_num(starts.level) + starts.offset)[:, None] + courses.weights @ changes[
        starts.condition
    ]


def baseline_forecasts(
    data: ForecastData, test: Courses, mean_change: np.ndarray, settings: Settings
) -> dict[str, np.ndarray]:
    """The two that need no training, and the regressions of `task.baselines` on what the mean change leaves."""
    found = {"start": plain_forecast(test, 0 * mean_change), "mean_change": plain_forecast(test, mean_change)}
    train, scale = data.problem.train, np.array(data.blueprint["scale"])
    for name in settings.task.baselines:
        left = np.concatenate(train.later - plain_forecast(train, mean_change)) * scale
        rows = ~np.isnan(left).all(1)
        groups = data.series.group[train.series].repeat(train.later.shape[1])
        inputs, query = (_inputs(courses, len(mean_change)) for courses in (train, test))
        guess = regression(name, inputs[rows], np.nan_to_num(left[rows]), groups[rows], query, settings.seed)
        found[name] = found["mean_change"] + guess.reshape(test.later.shape) / scale
    return found


def _inputs(courses: Courses, conditions: int) -> np.ndarray:
    """A row for each series and time. Offset, condition and time are scaled to count in a kernel's distance."""
    starts = courses.starts
    fixed = np.hstack(
        [np.nan_to_num(starts.level), 2 * starts.offset, 2 * np.eye(conditions)[starts.condition]]
    )
    place = courses.weights @ np.linspace(0, 4, courses.weights.shape[2] + 1)[1:]
    return np.column_stack([fixed.repeat(place.shape[1], axis=0), place.ravel()])
