"""What a forecaster is compared with. All get its inputs, and give standardised [series, times, genes]."""

import numpy as np

from bfgrn.bfreg.forecast.data import Examples, ForecastData
from bfgrn.bfreg.forecast.trend import Trend
from bfgrn.metrics.forecasts import regression
from bfgrn.settings import Settings


def baseline_forecasts(
    data: ForecastData, test: Examples, trend: Trend, settings: Settings
) -> dict[str, np.ndarray]:
    """The two that need no training, and the regressions of `task.baselines` on what the mean change leaves."""
    start = np.broadcast_to(trend.start(test.starts)[:, None], test.later.shape)
    found = {"start": start, "mean_change": trend.forecast(test)}
    train, scale = data.batch.train, np.array(data.blueprint["scale"])
    for name in settings.task.baselines:
        left = np.concatenate(train.later - trend.forecast(train)) * scale
        rows = ~np.isnan(left).all(1)
        groups = data.series.group[train.series].repeat(train.later.shape[1])
        inputs, query = (_inputs(examples, trend) for examples in (train, test))
        guess = regression(name, inputs[rows], np.nan_to_num(left[rows]), groups[rows], query, settings.seed)
        found[name] = found["mean_change"] + guess.reshape(test.later.shape) / scale
    return found


def _inputs(examples: Examples, trend: Trend) -> np.ndarray:
    """A row for each series and time. Offset, condition and time are scaled to count in a kernel's distance."""
    starts = examples.starts
    level, condition = trend.start(starts) - starts.offset, np.eye(len(trend.changes))[starts.condition]
    fixed = np.hstack([level, 2 * starts.offset, 2 * condition])
    place = examples.weights @ np.linspace(0, 4, examples.weights.shape[2] + 1)[1:]
    return np.column_stack([fixed.repeat(place.shape[1], axis=0), place.ravel()])
