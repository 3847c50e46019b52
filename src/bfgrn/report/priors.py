"""What a sweep over seeds says: whether the prior helped, and which edges recur."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from bfgrn.report.result import Result
from bfgrn.report.style import GREY, Look, colour, name_axes, panels

PRIOR_KEY = "prior.use"
LEAST_SEEDS = 3
CONTROLS = {"shuffled": "a shuffled prior", "none": "no prior"}


def paired_interval(differences: np.ndarray) -> tuple[float, float, float]:
    """The mean of paired differences and its 95% t interval."""
    mean = float(np.mean(differences))
    reach = float(stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences))
    return mean, mean - reach, mean + reach


def describe_priors(
    jobs: pd.DataFrame, metrics: list[str], higher_is_better: bool, where: str = ""
) -> Result:
    """Compare the real prior with its controls, seed by seed. The first of `metrics` decides."""
    result, rows = Result(), []
    for metric in metrics:
        scores = jobs.pivot_table(index="seed", columns=PRIOR_KEY, values=metric)
        scores = scores[[use for use in ("real", *CONTROLS) if use in scores]].dropna()
        if "real" not in scores or len(scores.columns) < 2 or len(scores) < LEAST_SEEDS:
            continue
        result.figures[f"{metric} by prior{where}"] = partial(draw_pairs, scores, metric)
        for control in scores.columns[1:]:
            mean, low, high = paired_interval((scores["real"] - scores[control]).to_numpy())
            side = (int(low > 0) - int(high < 0)) * (1 if higher_is_better else -1)
            means = scores["real"].mean(), scores[control].mean()
            rows.append((metric, control, len(scores), *means, mean, low, high, side))
    columns = ["metric", "control", "seeds", "real_mean", "control_mean", "difference", "low", "high", "side"]
    table = pd.DataFrame(rows, columns=columns)
    sides = table[table["metric"] == metrics[0]].set_index("control")["side"]
    if sides.empty:
        result.verdict = [
            f"Whether the prior helped{where} needs {LEAST_SEEDS} seeds with the real prior and a control."
        ]
        return result
    result.verdict = [f"Did the prior help{where}? {_answer(sides)}"] + [
        f"{row.metric} is {row.real_mean:.4g} with the real prior and {row.control_mean:.4g} with "
        f"{CONTROLS[str(row.control)]}: a difference of {row.difference:+.2g} "
        f"(95% interval {row.low:+.2g} to {row.high:+.2g}, {row.seeds} seeds)."
        for row in table.itertuples()
    ]
    result.tables["priors.csv"] = table.drop(columns="side")
    return result


def _answer(sides: pd.Series) -> str:
    def named(controls: pd.Index) -> str:
        return " and ".join(CONTROLS[control] for control in controls)

    better, worse = sides.index[sides > 0], sides.index[sides < 0]
    if len(worse):
        return f"No: it did worse than {named(worse)}."
    if len(better) == len(sides):
        return f"Yes: it beat {named(better)}."
    if len(better):
        return f"Not clearly: it beat {named(better)}, but not {named(sides.index[sides == 0])}."
    return f"Not measurably: it cannot be told from {named(sides.index)}."


def draw_pairs(scores: pd.DataFrame, metric: str) -> Figure:
    """One line for each seed (row) across the priors (columns)."""
    looks: dict[str, Look] = {
        "one seed": {"color": GREY, "marker": "o", "markersize": 3, "alpha": 0.5},
        "mean": {"color": colour(0), "marker": "s", "linewidth": 2},
    }
    figure, (axis,) = panels(legend=looks, size=(3.4, 2.4))
    axis.plot(scores.to_numpy().T, **looks["one seed"])
    axis.plot(scores.mean().to_numpy(), **looks["mean"])
    axis.set_xticks(range(scores.shape[1]), scores.columns)
    name_axes(axis, "prior", metric)
    return figure
