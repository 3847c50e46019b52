"""How a sweep's metrics depend on its settings."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from bfgrn.report.names import literal, text_width
from bfgrn.report.result import Result
from bfgrn.report.style import colour, dots, name_axes, panels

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
        result.say(f"{metric}: median {values.median():.3g}, from {values.min():.3g} to {values.max():.3g}.")
    if "converged" in jobs and (stuck := (jobs["converged"] == 0).sum()):
        result.say(f"{stuck} fits did not converge.")

    # A setting with two values colours the points, and each of the others gets a column of panels.
    levels = {key: jobs[key].nunique(dropna=False) for key in swept}
    hue = next((key for key in swept if levels[key] == 2), None) if len(swept) > 1 else None
    shown = [key for key in swept if key != hue and 1 < levels[key] <= MOST_LEVELS][:MOST_SETTINGS]
    result.figures["Each job, and medians"] = partial(draw_sweep, jobs, shown or ["status"], metrics, hue)
    return result


def draw_sweep(jobs: pd.DataFrame, settings: list[str], metrics: list[str], hue: str | None) -> Figure:
    if hue:  # a setting that some jobs lack
        jobs = jobs.assign(**{hue: jobs[hue].astype(str)})
    groups = list(jobs.groupby(hue or "status"))
    looks = [dots(colour(rank), 5, "o^"[rank]) for rank in range(len(groups))]
    legend = {f"{hue} = {level}": look for (level, _), look in zip(groups, looks, strict=True) if hue}
    levels = {key: pd.Index(jobs.groupby(key, dropna=False).size().index) for key in settings}
    names = {key: [literal(level, 1.1) for level in levels[key]] for key in settings}
    wide = max(2.6, *(0.2 * len(own) for own in names.values()))
    longest = {key: max(map(text_width, own)) for key, own in names.items()}
    slanted = [key for key in settings if longest[key] + 0.05 > wide / len(names[key])]
    figure, axes = panels(
        len(metrics) * len(settings),
        legend | {"median": {"color": "black"}},
        columns=len(settings) if settings[1:] else 3,
        size=(wide, 2.1),
        bottom=0.55 + 0.7 * max((longest[key] for key in slanted), default=0),
    )
    jitter = np.random.default_rng(0)
    for axis, (metric, key) in zip(axes, ((m, k) for m in metrics for k in settings), strict=True):
        for rank, (_, group) in enumerate(groups):
            place = levels[key].get_indexer(group[key]) + 0.36 * (rank - (len(groups) - 1) / 2)
            axis.plot(place + jitter.uniform(-0.1, 0.1, len(group)), group[metric], alpha=0.7, **looks[rank])
            medians = group[metric].groupby(place).median()
            axis.hlines(medians, medians.index - 0.16, medians.index + 0.16, color="black", zorder=1)
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if key in slanted else {}
        axis.set_xticks(range(len(levels[key])), names[key], **slant)
        axis.set_xlim(-0.5, len(levels[key]) - 0.5)
        if is_wide := 0 < 30 * jobs[metric].min() < jobs[metric].max():
            axis.set_yscale("log")
            steps = (1,) if 1000 * jobs[metric].min() < jobs[metric].max() else (1, 3)
            axis.yaxis.set(
                major_locator=LogLocator(subs=steps), major_formatter="{x:g}", minor_locator=NullLocator()
            )
        name_axes(axis, "jobs" if key == "status" else key, metric + " (log scale)" * bool(is_wide))
    return figure
