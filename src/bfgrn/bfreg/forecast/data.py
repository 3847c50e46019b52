"""From rows to the starts, later values and departures that a forecaster trains on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.bfreg.cells import Cells
from bfgrn.bfreg.conditions import condition_names, condition_numbers, without_validation
from bfgrn.bfreg.forecast.series import SAME_KNOT, Series, choose_knots, knot_weights
from bfgrn.bfreg.inputs import prepare_cells
from bfgrn.data.memory import require_memory
from bfgrn.data.times import held_out_rows, is_at, require_times, time_text
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.metrics.classification import require_trees
from bfgrn.settings import Settings
from bfgrn.settings.bfreg import BFRegSettings
from bfgrn.training.full_batch import FullBatch

SERIES_PER_GENE = 3  # independent ones; with fewer, a dense head learns their noise
LEAST_STEPS = 20  # in an epoch
PASSES = 10  # over the series in an epoch, within model.epoch_size


@dataclass(frozen=True)
class Starts:
    """What a forecast is made from, standardised."""

    level: Any  # [N, genes], NaN where not measured
    offset: Any  # [N, genes]
    condition: Any  # [N]; -1 for a series that cannot be forecast

    @classmethod
    def of(cls, adata: AnnData, series: Series, blueprint: dict[str, Any], settings: Settings) -> "Starts":
        on_time = np.ones(len(series.rows), dtype=bool)
        if (origin := blueprint["origin"]) is not None:
            on_time = is_at(series.times[:, 0], origin, SAME_KNOT * blueprint["knots"][0])
            if not on_time.any():
                raise BfgrnError(
                    f"The model forecasts from time {time_text(origin)}, but the series start at "
                    f"{listed(map(time_text, np.unique(series.times[:, 0])))}. Give their rows at that time."
                )
            if not on_time.all():
                warn(
                    f"{(~on_time).sum():,} series do not start at time {time_text(origin)} like the others, "
                    "and are left out."
                )
        is_measured = ~np.isnan(series.values[:, 0]).all(1)
        if not is_measured.all():
            warn(f"{(~is_measured).sum():,} series have no value at their first time, and are left out.")
        level, offset = series.starts(on_time & is_measured, blueprint["pooled"] > 1)
        condition = condition_numbers(adata, blueprint["conditions"], settings)[series.rows[:, 0]]
        mean, scale = (np.array(blueprint[key], dtype=np.float32) for key in ("mean", "scale"))
        return cls((level - mean) / scale, offset / scale, np.where(on_time & is_measured, condition, -1))

    def __getitem__(self, series: Any) -> "Starts":
        return Starts(self.level[series], self.offset[series], self.condition[series])


@dataclass(frozen=True)
class Examples:
    """The series that have a later value in one part of the split."""

    series: np.ndarray  # [n], their numbers
    starts: Starts
    weights: Any  # [n, T - 1, knots]
    later: Any  # [n, T - 1, genes], standardised; NaN where not measured or in another part


@dataclass(frozen=True)
class Batch:
    train: Examples
    val: Examples
    departures: Any  # [training rows, genes] from the mean of their group, in units of their spread
    spread: Any  # [genes] of the standardised departures


class ForecastData(FullBatch[Batch]):
    def __init__(self, cells: Cells, series: Series, blueprint: dict[str, Any], settings: Settings) -> None:
        self.cells, self.series, self.blueprint = cells, series, blueprint
        self.starts = Starts.of(cells.adata, series, blueprint, settings)
        self.standardised = ((series.values - blueprint["mean"]) / blueprint["scale"]).astype(np.float32)
        train, model = self.examples(cells.split.train), settings.model
        is_training = series.among(cells.split.train)
        table = pd.DataFrame(self.standardised[is_training])
        departures = table - table.groupby(series.group[np.nonzero(is_training)[0]]).transform("mean")
        spread = departures.std(ddof=0).fillna(1).clip(lower=0.01)
        problem = Batch(
            train,
            self.examples(cells.split.val),
            (departures / spread).to_numpy(np.float32),
            spread.to_numpy(np.float32),
        )
        steps = max(LEAST_STEPS, min(PASSES * len(train.series), model.epoch_size) // model.batch_size)
        super().__init__(cells.adata, problem, steps)

    def examples(self, rows: np.ndarray) -> Examples:
        later = np.where(self.series.among(rows)[..., None], self.standardised, np.nan)[:, 1:]
        chosen = np.flatnonzero(~np.isnan(later).all((1, 2)) & (self.starts.condition >= 0))
        times = self.series.times[chosen]
        weights = knot_weights(times[:, 1:] - times[:, :1], self.blueprint["knots"])
        return Examples(chosen, self.starts[chosen], weights, later[chosen])

    def val_dataloader(self) -> range:
        return range(min(1, len(self.batch.val.series)))


def prepare_forecast(adata: AnnData, settings: Settings) -> tuple[ForecastData, dict[str, Any]]:
    times, model, obs = require_times(adata, settings.data), settings.model, adata.obs
    require_trees(settings.task.baselines)
    units = [key for key in (keys.SERIES, keys.CELL) if key in obs and obs[key].nunique() > 1]
    if not units:
        raise BfgrnError(
            "A forecaster learns from many series, but no column tells them apart. Name it with data.series_key, "
            "such as data.series_key=[cell_line,treatment]. For cells that are measured once each, use task=flow."
        )
    if held_out_rows(adata, settings.data)[times.argmin()]:
        raise BfgrnError(
            f"data.holdout_times has {time_text(times.min())}, which forecasts start from. Hold out later times."
        )
    cells, blueprint = prepare_cells(
        adata, settings if model.early_stopping else without_validation(settings), unit=units[0]
    )
    series = Series.gather(adata, cells.values, times)
    blueprint |= _design(adata, series, cells.split.train, settings)
    data = ForecastData(cells, series, blueprint, settings)
    independent = len(set(series.group[data.batch.train.series]))
    is_ample = independent >= SERIES_PER_GENE * len(blueprint["genes"])
    has_states = isinstance(model, BFRegSettings)
    if model.decoder == "gene" and not has_states:
        raise BfgrnError(
            f"model.decoder=gene reads BFReg-NN's gene states, which model={model.name} lacks. Use mlp."
        )
    decoder = model.decoder if model.decoder != "auto" else "gene" if has_states and not is_ample else "gru"
    if decoder == "gru":
        require_memory(6 * 4 * 3.0 * model.head**2, "Training", "model.head")
    note(
        f"Forecasts are learned from {len(data.batch.train.series):,} series, for the times "
        f"{listed((f'{t:g}' for t in blueprint['knots']), 16)} after the start, with model.decoder={decoder}."
    )
    return data, blueprint | {"decoder": decoder}


def _design(adata: AnnData, series: Series, train: np.ndarray, settings: Settings) -> dict[str, Any]:
    """The time that series start at, if most share one, their later times, conditions and group size."""
    is_target = (series.among(train) & ~np.isnan(series.values).all(2))[:, 1:]
    teaches = is_target.any(1) & ~np.isnan(series.values[:, 0]).all(1)
    if teaches.sum() < 2:
        raise BfgrnError(
            f"Only {teaches.sum()} of the training series have a first and a later time; at least 2 are needed. "
            "Check data.series_key and data.cell_key. For cells that are measured once each, use task=flow."
        )
    elapsed = series.times[:, 1:] - series.times[:, :1]
    firsts, counts = np.unique(series.times[teaches, 0], return_counts=True)
    origin = float(firsts[counts.argmax()]) if 2 * counts.max() > counts.sum() else None
    if origin is None:
        note("The series start at different times, so each is timed from its own first row.")
    else:
        teaches &= is_at(series.times[:, 0], origin, SAME_KNOT * elapsed[is_target].min())
    pooled = np.median(np.bincount(series.group)[series.group[teaches]]) if settings.task.pool_group else 1
    if pooled > 1:
        note(
            f"Each forecast also uses the first time points of its group, typically {pooled:g} (task.pool_group)."
        )
    return {
        "origin": origin,
        "knots": choose_knots(elapsed[is_target & teaches[:, None]]),
        "conditions": sorted(set(condition_names(adata)[series.rows[teaches, 0]])),
        "pooled": float(pooled),
    }
