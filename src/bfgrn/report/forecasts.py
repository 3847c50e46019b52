"""How well a forecaster predicted the test series, in words, a table and figures."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bfgrn.metrics.forecasts import gene_scores
from bfgrn.report.result import Result
from bfgrn.report.style import GREY, colour, dots, gene_panels, name_axes, panels, rival, some_of
from bfgrn.report.units import time_label, value_scale

PEERS = {
    "start": "repeating the start",
    "mean_change": "the start plus its condition's mean change",
    "kernel_ridge": "kernel ridge regression",
    "forest": "a random forest",
    "xgboost": "XGBoost",
}
SHOWN_GENES, SHOWN_SERIES, SHOWN_TIMES = 8, 4, 20


@dataclass(frozen=True)
class Tested:
    guesses: dict[str, np.ndarray]  # [series, times, genes], by `model` and the names of PEERS
    measured: np.ndarray  # NaN where not measured
    elapsed: np.ndarray  # [series, times]
    group: np.ndarray  # [series]
    weights: np.ndarray | float = 1.0  # [genes], of squared errors in the scores of all genes

    def squared_errors(self, guess: np.ndarray) -> np.ndarray:
        return np.square(guess - self.measured) * self.weights


def describe_forecasts(tested: Tested | None, genes: list[str], unit: str) -> Result:
    if tested is None:
        return Result(
            ["No later value was held out, so nothing says how good the forecasts are."], trusted=False
        )
    measured = np.concatenate(tested.measured)
    scores = {name: gene_scores(np.concatenate(guess), measured) for name, guess in tested.guesses.items()}
    metrics = {}
    for name, score in scores.items():
        prefix = "" if name == "model" else f"{name}_"
        metrics[f"{prefix}mse"] = float(
            (score["mse"] * score["count"] * tested.weights).sum() / score["count"].sum()
        )
        if score["correlation"].notna().any():
            metrics[f"{prefix}correlation"] = float(score["correlation"].mean())
    correlation = ""
    if "correlation" in metrics:
        correlation = f", and the mean correlation of a gene {metrics['correlation']:.3f}"
    result = Result(metrics=metrics)
    result.say(
        f"For {len(tested.measured):,} test series, split by {unit}, the mean squared error on the model's scale "
        f"is {metrics['mse']:.4g}{correlation}."
    )
    result.say(
        "The error is "
        + ", ".join(f"{metrics[f'{n}_mse']:.4g} for {PEERS[n]}" for n in PEERS if n in scores)
        + "."
    )
    gain, error = _gain(tested, "mean_change")
    if gain > 0 and not gain > 2 * error:
        result.say("The gain over the mean change is within what the choice of test series could cause.")
    best = min(("start", "mean_change"), key=lambda name: metrics[f"{name}_mse"])
    if not metrics["mse"] < metrics[f"{best}_mse"]:
        result.doubt(f"Do not rely on these forecasts: they are no better than {PEERS[best]}.")
    table = scores["model"].assign(mean_change_mse=scores["mean_change"]["mse"])
    table.insert(0, "gene", genes)
    result.tables["genes.csv"] = table
    result.figures = {
        "Test error over time": partial(draw_errors, tested),
        "Test series (points) and their forecasts (lines)": partial(draw_forecasts, tested, genes),
    }
    return result


def _gain(tested: Tested, peer: str) -> tuple[float, float]:
    """The mean fall in squared error from `peer` to the model, and its standard error over groups."""
    before, after = (tested.squared_errors(tested.guesses[name]) for name in (peer, "model"))
    gains = pd.Series(np.nanmean(before - after, axis=(1, 2))).groupby(tested.group).mean()
    return gains.mean(), gains.sem()


def draw_errors(tested: Tested) -> Figure:
    legend = {PEERS.get(name, "the model"): rival(index) for index, name in enumerate(tested.guesses)}
    figure, (axis,) = panels(legend=legend, size=(5.6, 2.8))
    times = pd.Series(tested.elapsed.ravel())
    if times.nunique() > SHOWN_TIMES:
        times = times.groupby(pd.qcut(times, SHOWN_TIMES, duplicates="drop"), observed=True).transform("mean")
    for guess, look in zip(tested.guesses.values(), legend.values(), strict=True):
        errors = pd.DataFrame(np.concatenate(tested.squared_errors(guess))).mean(axis=1)
        axis.plot(errors.groupby(times).mean().dropna(), **look)
    axis.set_ylim(0, 1.05 * axis.get_ylim()[1])
    name_axes(axis, time_label("time since the start"), f"mean squared error ({value_scale()})")
    return figure


def draw_forecasts(tested: Tested, genes: list[str]) -> Figure:
    """A few series spread evenly over the test set, and the genes that change most in them."""
    series = np.unique(np.linspace(0, len(tested.measured) - 1, SHOWN_SERIES).astype(int))
    start = tested.guesses["start"][series, :1]
    measured, forecast = (
        np.hstack([start, values[series]]) for values in (tested.measured, tested.guesses["model"])
    )
    shown = np.argsort(-np.nansum(np.square(measured - start) * tested.weights, axis=(0, 1)))[:SHOWN_GENES]
    note = some_of(len(shown), len(genes), "genes, by the size of the change")
    note += some_of(len(series), len(tested.measured), "series") + "Each series has a colour."
    legend = {"measured": dots(GREY), "forecast": {"color": GREY}}
    figure, axes = gene_panels([genes[gene] for gene in shown], legend, note, time=time_label("time elapsed"))
    for gene, axis in zip(shown, axes, strict=True):
        for rank, number in enumerate(series):
            times = np.r_[0, tested.elapsed[number]]
            axis.plot(times, measured[rank, :, gene], **dots(colour(rank), 4.5))
            axis.plot(times, forecast[rank, :, gene], color=colour(rank))
    return figure
