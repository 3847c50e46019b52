"""Estimated parameters in words, tables and a figure."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.figure import Figure

from bfgrn import keys
from bfgrn.messages import listed
from bfgrn.report.names import literal, text_width
from bfgrn.report.result import Result, Severity
from bfgrn.report.style import GREY, Look, colour, dots, name_axes, panels, some_of

MOST_SENTENCES = 12
MOST_ROWS = 40
FARTHEST = 200  # per cent of an estimate


def describe_parameters(
    table: pd.DataFrame,
    reasons: dict[str, str],
    own: np.ndarray | None,
    adata: AnnData,
    *,
    converged: bool,
    missed: list[str],
) -> Result:
    """`table` and `reasons` come from `parameter_table`, and `own` holds the PINN's estimates if they were polished."""
    result = Result(trusted=not reasons)
    if missed:
        result.doubt(
            f"The model does not fit the data: its solution misses {listed(missed)} systematically. "
            "The intervals assume a model that does not hold."
        )
    if not converged:
        result.doubt(
            "The fit did not converge, so the estimates may not be the best. Raise trainer.max_epochs, or add bounds."
        )
    lead = "" if result.verdict else "The fit converged, and no systematic miss of the data was found. "
    result.say(
        f"{lead}The data fixes {table['identified'].sum()} of {len(table)} parameters.", Severity.ANSWER
    )
    spoken = _doubtful_first(table, MOST_SENTENCES)
    for index, row in zip(spoken, table.iloc[spoken].itertuples(), strict=True):
        if row.identified:
            # The interval of a parameter with an offset shows only in further digits.
            form = ".13g" if 0 < row.high - row.low < 1e-7 * abs(row.estimate) else ".5g"
            alone = "" if own is None else f"; PINN alone {own[index]:{form}}"
            result.say(
                f"{row.name} = {row.estimate:{form}} (95% interval {row.low:{form}} to {row.high:{form}}{alone})."
            )
        else:
            result.say(f"{row.name} is not identified: {reasons[row.name]}.")
    if others := len(table) - len(spoken):
        result.say(f"parameters.csv also has the other {others}.")

    result.metrics = {
        "converged": converged,
        "fits_data": not missed,
        "identified": table["identified"].sum(),
    }
    result.tables["parameters.csv"] = table
    if own is not None:
        result.tables["pinn_parameters.csv"] = table[["name"]].assign(pinn=own, polished=table["estimate"])
    truth = adata.uns.get(keys.TRUE_PARAMETERS)
    if isinstance(truth, Mapping) and all(truth.get(name) for name in table["name"]):
        _score(result, np.array([truth[name] for name in table["name"]], dtype=float), own)
    result.figures = {"Precision of the parameters": partial(draw_parameters, table, own)}
    return result


def _score(result: Result, truth: np.ndarray, own: np.ndarray | None) -> None:
    """Simulated data carries its true parameters, which are read only here, after the fit."""
    table, metrics = result.parameters, result.metrics
    metrics["parameter_error"] = np.mean(np.abs(table["estimate"] / truth - 1))
    metrics["truth_in_interval"] = np.mean((table["low"] <= truth) & (truth <= table["high"]))
    sentence = f"This data was simulated. The mean relative error is {metrics['parameter_error']:.2g}"
    if own is not None:
        metrics["pinn_parameter_error"] = np.mean(np.abs(own / truth - 1))
        sentence += f" (PINN alone {metrics['pinn_parameter_error']:.2g})"
    result.say(f"{sentence}.")


def _doubtful_first(table: pd.DataFrame, most: int) -> np.ndarray:
    """The numbers of at most `most` rows, in order. Parameters that are not identified are the last to go."""
    return np.sort(np.argsort(table["identified"].to_numpy(), kind="stable")[:most])


def draw_parameters(table: pd.DataFrame, own: np.ndarray | None) -> Figure:
    """Each interval relative to its estimate, since parameters differ in their units."""
    shown = table.assign(own=np.nan if own is None else own).iloc[_doubtful_first(table, MOST_ROWS)]
    values = shown[["low", "high", "own"]].fillna({"low": -np.inf, "high": np.inf})
    relative = 100 * values.sub(shown["estimate"], axis=0).div(shown["estimate"].abs(), axis=0)
    low, high, alone = relative.clip(-FARTHEST, FARTHEST).to_numpy().T
    rows, known = np.arange(len(shown)), shown["identified"].to_numpy()
    kinds = {"95% interval": known, "not identified": ~known}
    bars: dict[str, Look] = {
        "95% interval": {"color": colour(0), "linewidth": 5},
        "not identified": {"color": colour(1), "linewidth": 2},
    }
    bars = {kind: look for kind, look in bars.items() if kinds[kind].any()}
    marks = {} if own is None else {"PINN alone": dots("black", 6, "x") | {"markeredgewidth": 1.2}}
    note = some_of(len(shown), len(table), "parameters")
    note += f"Cut off at ±{FARTHEST}%." * bool((relative.abs() > FARTHEST).any(axis=None))
    names = [literal(name, 2.5) for name in shown["name"]]
    left = max(map(text_width, names)) + 0.45
    figure, (axis,) = panels(1, bars | marks, note, size=(5.5, 0.3 + 0.24 * len(shown)), left=left, top=0.15)
    axis.axvline(0, color=GREY, linewidth=0.6)
    for kind, look in bars.items():
        axis.hlines(rows[kinds[kind]], low[kinds[kind]], high[kinds[kind]], **look)
    for look in marks.values():
        axis.plot(alone, rows, **look)
    axis.set_yticks(rows, names)
    axis.set_ylim(len(shown) - 0.5, -0.5)
    name_axes(axis, "distance from the estimate (% of it)", "parameter")
    return figure
