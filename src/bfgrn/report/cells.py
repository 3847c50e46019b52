"""Figures of classification, imputation and the comparison of priors."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bfgrn.report.style import GREY, colour, literal, panels


def confusion_figure(counts: np.ndarray, classes: list[str]) -> Figure:
    side = min(3.5 + 0.3 * len(classes), 18)
    figure, (axis,) = panels(size=(side + 0.8, side))
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure.colorbar(
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the given class", shrink=0.6
    )
    names, size = [literal(name, 30) for name in classes], min(9, 600 / len(classes))
    axis.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
    axis.set_yticks(range(len(names)), names, fontsize=size)
    axis.set(xlabel="predicted", ylabel="given")
    for row, column in np.argwhere(counts) if len(classes) <= 40 else ():
        shade = "white" if shares[row, column] > 0.5 else "black"
        axis.text(column, row, counts[row, column], ha="center", va="center", fontsize=8, color=shade)
    return figure


def imputation_figure(genes: pd.DataFrame) -> Figure:
    """Each gene's error against that of filling in its mean."""
    figure, (axis,) = panels(size=(4.2, 3.6))
    axis.scatter(genes["gene_mean_mse"], genes["mse"], s=8, alpha=0.6, color=colour(0))
    axis.axline((0, 0), slope=1, color=GREY, linewidth=1)
    axis.set(xlabel="MSE of the gene's mean", ylabel="MSE of the model")
    return figure


def paired_figure(scores: pd.DataFrame, metric: str) -> Figure:
    """One line for each seed (row) across the priors (columns)."""
    figure, (axis,) = panels(size=(4.2, 3.2))
    axis.plot(list(scores.columns), scores.to_numpy().T, "o-", color=GREY, alpha=0.5, markersize=3)
    axis.plot(
        list(scores.columns), scores.mean().to_numpy(), "o-", color=colour(0), linewidth=2, label="mean"
    )
    axis.set(xlabel="prior", ylabel=literal(metric))
    axis.legend(frameon=False)
    return figure
