"""Estimated parameters in words, tables and a figure."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.figure import Figure

from bfgrn import keys
from bfgrn.messages import listed
from bfgrn.report.result import Result
from bfgrn.report.style import GREY, colour, literal, panels


def describe_parameters(
    table: pd.DataFrame,
    reasons: dict[str, str],
    own: np.ndarray,
    adata: AnnData,
    *,
    converged: bool,
    missed: list[str],
) -> Result:
    """`table` and `reasons` come from `parameter_table`, and `own` holds the PINN's estimates before any polish."""
    verdict = []
    if missed:
        verdict.append(
            f"The model does not fit the data: its solution misses {listed(missed)} systematically. "
            "The intervals assume a model that does not hold."
        )
    if not converged:
        verdict.append(
            "The fit did not converge, so the estimates may not be the best. Raise trainer.max_epochs, or add bounds."
        )
    lead = "" if verdict else "The fit converged, and no systematic miss of the data was found. "
    verdict.append(f"{lead}The data fixes {table['identified'].sum()} of {len(table)} parameters.")
    for row, alone in zip(table.itertuples(), own, strict=True):
        if row.identified:
            verdict.append(
                f"{row.name} = {row.estimate:.5g} (95% interval {row.low:.5g} to {row.high:.5g}; PINN alone {alone:.5g})."
            )
        else:
            verdict.append(f"{row.name} is not identified: {reasons[row.name]}.")

    result = Result(verdict, trusted=converged and not missed and not reasons)
    result.metrics = {
        "converged": converged,
        "fits_data": not missed,
        "identified": table["identified"].sum(),
    }
    beside = pd.DataFrame({"name": table["name"], "pinn": own, "estimate": table["estimate"]})
    truth = adata.uns.get(keys.TRUE_PARAMETERS)
    if isinstance(truth, Mapping) and all(name in truth for name in table["name"]):
        beside["truth"] = true = np.array([truth[name] for name in table["name"]], dtype=float)
        sizes = np.where(true == 0, np.nan, np.abs(true))
        error = result.metrics["parameter_error"] = np.mean(
            np.abs(table["estimate"].to_numpy() - true) / sizes
        )
        own_error = result.metrics["pinn_parameter_error"] = np.mean(np.abs(own - true) / sizes)
        result.metrics["truth_in_interval"] = np.mean((table["low"] <= true) & (true <= table["high"]))
        verdict.append(
            f"This data was simulated. The mean relative error is {error:.2g} (PINN alone {own_error:.2g})."
        )
    result.tables = {"parameters.csv": table, "pinn_parameters.csv": beside}
    result.figures = {"Precision of the parameters": partial(draw_parameters, table, own)}
    return result


def draw_parameters(table: pd.DataFrame, own: np.ndarray) -> Figure:
    """Each interval relative to its estimate, since parameters differ in their units."""
    figure, (axis,) = panels(size=(7, 1.3 + 0.28 * len(table)))
    estimate, rows, known = (
        table["estimate"].to_numpy(),
        np.arange(len(table)),
        table["identified"].to_numpy(),
    )
    with np.errstate(all="ignore"):
        low, high, alone = (
            np.nan_to_num(np.asarray(values) / estimate).clip(-1, 4)
            for values in (table["low"], table["high"], own)
        )
    axis.axvline(1, color=GREY, linewidth=0.6)
    for chosen, shade, label in ((known, colour(0), "95% interval"), (~known, colour(1), "not identified")):
        if chosen.any():
            axis.hlines(rows[chosen], low[chosen], high[chosen], color=shade, linewidth=4, label=label)
    axis.plot(alone, rows, "kx", label="PINN alone")
    axis.set_yticks(rows, [literal(name) for name in table["name"]])
    axis.set(xlabel="value ÷ estimate (cut off at 4)", ylim=(len(table) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
