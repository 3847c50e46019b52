"""How a sweep's metrics depend on its settings."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bfgrn.report.result import Result
from bfgrn.report.style import colour, literal, panels

MOST_SETTINGS = 4
MOST_LEVELS = 20


def describe_sweep(jobs: pd.DataFrame, swept: list[str], metrics: list[str]) -> Result:
    """`jobs` has a row per finished job, with columns for the `swept` settings and the `metrics`."""
    result = Result()
    if jobs.empty or not metrics:
        return result
    conditions = jobs.groupby(swept or "status", dropna=False)[metrics]
    summary = conditions.agg(["median", "mean", "std"])
    summary.columns = [f"{metric}_{statistic}" for metric, statistic in summary.columns]
    result.tables["summary.csv"] = summary.assign(jobs=conditions.size()).reset_index()
    for metric in metrics:
        values = jobs[metric]
        result.verdict.append(
            f"{metric}: median {values.median():.3g}, from {values.min():.3g} to {values.max():.3g}."
        )
    if "converged" in jobs and (stuck := (jobs["converged"] == 0).sum()):
        result.verdict.append(f"{stuck} fits did not converge.")

    # A setting with two values colours the points, and each of the others gets a column of panels.
    levels = {key: jobs[key].nunique(dropna=False) for key in swept}
    hue = next((key for key in swept if levels[key] == 2), None) if len(swept) > 1 else None
    shown = [key for key in swept if key != hue and 1 < levels[key] <= MOST_LEVELS][:MOST_SETTINGS]
    result.figures["Each job, and medians"] = partial(draw_sweep, jobs, shown or ["status"], metrics, hue)
    return result


def draw_sweep(jobs: pd.DataFrame, settings: list[str], metrics: list[str], hue: str | None) -> Figure:
    figure, axes = panels(len(metrics) * len(settings), len(settings), size=(4, 2.8))
    groups = list(jobs.groupby(hue or "status", dropna=False))
    jitter = np.random.default_rng(0)
    for axis, (metric, key) in zip(axes, ((m, k) for m in metrics for k in settings), strict=True):
        levels = pd.Index(jobs.groupby(key, dropna=False).size().index)
        for rank, (label, group) in enumerate(groups):
            place = levels.get_indexer(group[key]) + 0.36 * (rank - (len(groups) - 1) / 2)
            dots = place + jitter.uniform(-0.1, 0.1, len(group))
            axis.plot(
                dots, group[metric], ".", color=colour(rank), alpha=0.6, markersize=4, label=literal(label)
            )
            medians = group[metric].groupby(place).median()
            axis.hlines(medians, medians.index - 0.16, medians.index + 0.16, color="black", zorder=3)
        names = [literal(level, 14) for level in levels]
        axis.set_xticks(range(len(levels)), names, rotation=45 if sum(map(len, names)) > 24 else 0)
        is_wide = 0 < 30 * jobs[metric].min() < jobs[metric].max()
        axis.set(xlabel=literal(key), ylabel=literal(metric), yscale="log" if is_wide else "linear")
    if hue:
        figure.legend(
            *axes[0].get_legend_handles_labels(),
            title=literal(hue),
            loc="outside upper center",
            ncols=2,
            frameon=False,
        )
    return figure
