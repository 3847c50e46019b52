"""What an imputer filled in and how well, in words, a table and a figure."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.figure import Figure

from bfgrn import keys
from bfgrn.data.filling import Gaps
from bfgrn.data.matrices import gap_count
from bfgrn.messages import listed
from bfgrn.report.result import Result, Severity
from bfgrn.report.style import GREY, colour, dots, name_axes, panels, some_of
from bfgrn.report.units import value_scale

PEERS = {
    "gene_mean": "each gene's mean",
    "factor": "a factor model",
    "network": "the network without its linear path",
}
LEAST_GAIN = 0.02  # of the error of the gene's mean
MOST_POINTS = 3000


def describe_filling(predictions: AnnData, gaps: Gaps, dropouts: bool) -> Result:
    count, left = gaps.count, gap_count(predictions.layers[keys.IMPUTED])
    if count:
        verdict = [f"Filled {count:,} values of {len(gaps.genes):,} genes into layers['{keys.IMPUTED}']."]
    else:
        advice = "" if dropouts else " Zeros count as measured; train with task.dropouts=true to fill them."
        verdict = [f"There was nothing to fill: no value of the model's genes is missing.{advice}"]
    if gaps.added:
        verdict.append(f"These genes were missing from the data and are added: {listed(gaps.added)}.")
    if left:
        verdict.append(
            f"{left:,} values stay empty, since the model was not trained on measurements of their genes. "
            "data.genes chooses the genes to train on."
        )
    return Result(verdict, metrics={"filled_values": count}, arrays={"predictions.h5ad": predictions})


def describe_errors(
    result: Result,
    errors: dict[str, np.ndarray],
    genes: list[str],
    weights: np.ndarray,
    hidden: float,
    unit: str,
) -> None:
    """Lead `result` with the test scores. `errors` are [cells, genes] by model, NaN where not hidden.

    `weights` [genes] are those of each gene's squared errors in the scores of all genes.
    """
    if not errors or np.isnan(errors["model"]).all():
        result.doubt("No value was held out, so nothing says how well the model fills gaps.")
        return
    counts = (~np.isnan(errors["model"])).sum(0)
    squares = {name: np.nansum(np.square(error, dtype=np.float64), axis=0) for name, error in errors.items()}
    mse = {name: float(square @ weights / counts.sum()) for name, square in squares.items()}
    result.metrics = (
        {"mse": mse["model"]} | {f"{name}_mse": mse[name] for name in PEERS if name in mse} | result.metrics
    )
    result.say(
        f"With {hidden:.0%} of the measured values hidden in {len(errors['model']):,} test rows, "
        f"split by {unit}, the mean squared error on the model's scale is {mse['model']:.4g}.",
        Severity.ANSWER,
    )
    result.say(
        "On the same values it is "
        + ", ".join(f"{mse[name]:.4g} for {PEERS[name]}" for name in PEERS if name in mse)
        + ".",
        Severity.EVIDENCE,
    )
    if mse["model"] > (1 - LEAST_GAIN) * mse["gene_mean"]:
        result.doubt("Do not rely on the filled values: they are no better than each gene's mean.")
    with np.errstate(invalid="ignore"):
        table = pd.DataFrame(
            {"gene": genes, "mse": squares["model"] / counts, "gene_mean_mse": squares["gene_mean"] / counts}
        )
    table["explained"] = 1 - table["mse"] / table["gene_mean_mse"].where(table["gene_mean_mse"] > 0)
    result.tables["genes.csv"] = table.sort_values(
        "explained", ascending=False, kind="stable", ignore_index=True
    )
    result.figures["Test error of each gene"] = partial(draw_errors, table)


def draw_errors(genes: pd.DataFrame) -> Figure:
    """Each gene's error against that of filling in its mean."""
    shown = genes.sample(min(len(genes), MOST_POINTS), random_state=0)
    note = some_of(len(shown), len(genes), "genes") + "Below the line, the model beats the mean."
    figure, (axis,) = panels(note=note, size=(3.6, 3.2))
    axis.plot(shown["gene_mean_mse"], shown["mse"], alpha=0.6, **dots(colour(0), 3 if len(shown) > 50 else 6))
    axis.axline((0, 0), slope=1, color=GREY, linewidth=1)
    name_axes(axis, f"MSE of the gene's mean ({value_scale()})", f"MSE of the model ({value_scale()})")
    return figure
