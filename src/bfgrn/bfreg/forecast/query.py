"""New series to forecast, and the times to forecast them for."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.bfreg.forecast.data import Starts
from bfgrn.bfreg.forecast.series import SAME_KNOT, Series
from bfgrn.bfreg.inputs import query_values
from bfgrn.data.memory import require_rows
from bfgrn.data.names import find_column
from bfgrn.data.times import require_times, time_text, wanted_times
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import Settings


def read_query(
    adata: AnnData, blueprint: dict[str, Any], settings: Settings
) -> tuple[Series, Starts, np.ndarray]:
    """The series, their starts, and the times [series, any]: those asked for, or else those of training."""
    obs, origin, knots = adata.obs, blueprint["origin"], blueprint["knots"]
    if origin is not None and find_column(settings.data.time_column, obs.columns) is None:
        note(f"The data has no times, so each row is taken as a start, at time {time_text(origin)}.")
        obs[keys.TIME] = origin
    measured_at = require_times(adata, settings.data)
    if keys.SERIES not in obs and keys.CELL not in obs and np.ptp(measured_at) == 0:
        obs[keys.SERIES] = pd.Categorical([f"{row:09}" for row in range(len(obs))])  # each row is a series
    series = Series.gather(adata, query_values(adata, blueprint), measured_at)
    starts = Starts.of(adata, series, blueprint, settings)
    if not (usable := starts.condition >= 0).any():
        raise BfgrnError("No series has both a measured start and a condition that the model knows.")

    wanted, first = wanted_times(settings.times), series.times[:, :1]
    count = len(knots if wanted is None else wanted)
    require_rows(len(first) * count, len(blueprint["genes"]), "A prediction", "the number of times")
    times = first + knots if wanted is None else np.tile(wanted, (len(first), 1))
    elapsed = (times - first)[usable]
    if (outside := (elapsed < 0) | (elapsed > knots[-1] * (1 + SAME_KNOT))).any():
        raise BfgrnError(
            f"times has {listed(map(time_text, np.unique(times[usable][outside])))}, but the model "
            f"forecasts from a series' start to {knots[-1]:g} after it. Ask for times in that range."
        )
    if 2 * np.median(np.bincount(series.group)[series.group]) <= blueprint["pooled"]:
        warn(
            f"The model was trained on groups of about {blueprint['pooled']:g} series, and these are much "
            "smaller, so forecasts will be worse than it scored. For such data, train with "
            "task.pool_group=false."
        )
    return series, starts, times
