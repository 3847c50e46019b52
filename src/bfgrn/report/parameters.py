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
    own: np.ndarray | None,
    adata: AnnData,
    *,
    converged: bool,
    missed: list[str],
) -> Result:
    """`table` and `reasons` come from `parameter_table`, and `own` holds the PINN's estimates if they were polished."""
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
    for index, row in enumerate(table.itertuples()):
        if row.identified:
            alone = "" if own is None else f"; PINN alone {own[index]:.5g}"
            verdict.append(
                f"{row.name} = {row.estimate:.5g} (95% interval {row.low:.5g} to {row.high:.5g}{alone})."
            )
        else:
            verdict.append(f"{row.name} is not identified: {reasons[row.name]}.")

    result = Result(verdict, trusted=converged and not missed and not reasons)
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
    result.verdict.append(f"{sentence}.")


def draw_parameters(table: pd.DataFrame, own: np.ndarray | None) -> Figure:
    """Each interval relative to its estimate, since parameters differ in their units."""
    figure, (axis,) = panels(size=(7, 1.3 + 0.28 * len(table)))
    rows, known = np.arange(len(table)), table["identified"].to_numpy()
    low, high = table[["low", "high"]].div(table["estimate"], axis=0).clip(-1, 4).to_numpy().T
    axis.axvline(1, color=GREY, linewidth=0.6)
    for chosen, shade, label in ((known, colour(0), "95% interval"), (~known, colour(1), "not identified")):
        if chosen.any():
            axis.hlines(rows[chosen], low[chosen], high[chosen], color=shade, linewidth=4, label=label)
    if own is not None:
        axis.plot((own / table["estimate"]).clip(-1, 4), rows, "kx", label="PINN alone")
    axis.set_yticks(rows, [literal(name) for name in table["name"]])
    axis.set(xlabel="value ÷ estimate (cut off at 4)", ylim=(len(table) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
