"""How well a forecaster predicted the test series, in words, a table and figures."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bfgrn.evaluation.forecasts import gene_scores
from bfgrn.report.result import Result
from bfgrn.report.style import colour, literal, panels

PEERS = {
    "start": "repeating the start",
    "mean_change": "the start plus its condition's mean change",
    "kernel_ridge": "kernel ridge regression",
    "forest": "a random forest",
    "xgboost": "XGBoost",
}
SHOWN_GENES, SHOWN_SERIES = 6, 4


@dataclass(frozen=True)
class Tested:
    guesses: dict[str, np.ndarray]  # [series, times, genes], by `model` and the names of PEERS
    measured: np.ndarray  # NaN where not measured
    elapsed: np.ndarray  # [series, times]
    group: np.ndarray  # [series]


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
        metrics[f"{prefix}mse"] = float((score["mse"] * score["count"]).sum() / score["count"].sum())
        if score["correlation"].notna().any():
            metrics[f"{prefix}correlation"] = float(score["correlation"].mean())
    correlation = f", and the mean correlation of a gene {metrics['correlation']:.3f}" * (
        "correlation" in metrics
    )
    verdict = [
        f"For {len(tested.measured):,} test series, split by {unit}, the mean squared error on the model's scale "
        f"is {metrics['mse']:.4g}{correlation}.",
        "The error is "
        + ", ".join(f"{metrics[f'{n}_mse']:.4g} for {PEERS[n]}" for n in PEERS if n in scores)
        + ".",
    ]
    gain, error = _gain(tested, "mean_change")
    if gain > 0 and not gain > 2 * error:
        verdict.append("The gain over the mean change is within what the choice of test series could cause.")
    best = min(("start", "mean_change"), key=lambda name: metrics[f"{name}_mse"])
    trusted = metrics["mse"] < metrics[f"{best}_mse"]
    if not trusted:
        verdict.insert(0, f"Do not rely on these forecasts: they are no better than {PEERS[best]}.")
    table = scores["model"].assign(mean_change_mse=scores["mean_change"]["mse"])
    table.insert(0, "gene", genes)
    figures = {
        "Test error over time": partial(_errors, tested),
        "Test series (points) and their forecasts (lines)": partial(_courses, tested, genes),
    }
    return Result(verdict, trusted, metrics, {"genes.csv": table}, dict(figures))


def _gain(tested: Tested, peer: str) -> tuple[float, float]:
    """The mean fall in squared error from `peer` to the model, and its standard error over groups."""
    before, after = (np.square(tested.guesses[name] - tested.measured) for name in (peer, "model"))
    gains = pd.Series(np.nanmean(before - after, axis=(1, 2))).groupby(tested.group).mean()
    return gains.mean(), gains.sem()


def _errors(tested: Tested) -> Figure:
    figure, (axis,) = panels(size=(6.0, 3.2))
    times = pd.Series(tested.elapsed.ravel())
    if times.nunique() > 20:
        times = times.groupby(pd.qcut(times, 20, duplicates="drop"), observed=True).transform("mean")
    for index, (name, guess) in enumerate(tested.guesses.items()):
        errors = (
            pd.DataFrame(np.concatenate(np.square(guess - tested.measured)))
            .mean(axis=1)
            .groupby(times)
            .mean()
        )
        axis.plot(errors.dropna(), "o-", color=colour(index), label=PEERS.get(name, "the model"))
    axis.set(xlabel="time since the start", ylabel="mean squared error", ylim=(0, None))
    axis.legend(frameon=False, fontsize=8)
    return figure


def _courses(tested: Tested, genes: list[str]) -> Figure:
    """The genes that change most, in a few series spread evenly over the test set."""
    start = tested.guesses["start"][:, :1]
    shown = np.argsort(-np.nansum(np.square(tested.measured - start), axis=(0, 1)))[:SHOWN_GENES]
    figure, axes = panels(len(shown))
    for gene, axis in zip(shown, axes, strict=True):
        for index, series in enumerate(np.unique(np.linspace(0, len(start) - 1, SHOWN_SERIES).astype(int))):
            times = np.r_[0, tested.elapsed[series]]
            for values, style in ((tested.measured, "o"), (tested.guesses["model"], "-")):
                axis.plot(
                    times,
                    np.r_[start[series, 0, gene], values[series, :, gene]],
                    style,
                    color=colour(index),
                    ms=4,
                )
        axis.set(title=literal(genes[gene]), xlabel="time since the start")
    return figure
