"""What a classifier's predictions say, in words, tables and a figure."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.figure import Figure

from bfgrn import keys
from bfgrn.messages import listed
from bfgrn.metrics.classification import scores
from bfgrn.report.names import FONT, literal, text_width
from bfgrn.report.result import Result
from bfgrn.report.style import dots, name_axes, panels, some_of

PEERS = {
    "logistic": "Logistic regression",
    "network": "The network without its linear path",
    "forest": "A random forest",
    "xgboost": "XGBoost",
}
MANY_UNFAMILIAR = 0.1  # of the cells; about 1% of the training cells are flagged
DONOR_LEVEL = 0.035  # four donors against four can just reach it
WEAK_F1 = 0.5
MOST_CLASSES = 50
MOST_COUNTS = 200


def describe_test(
    predictions: AnnData, peers: dict[str, np.ndarray], unit: str, donor_p: float | None = None
) -> Result:
    """The result of training. `peers` holds other models' probabilities for the test cells.

    `donor_p` is given where the label belongs to groups: the chance that they differ so by class without a cause.
    """
    from sklearn.metrics import confusion_matrix, f1_score

    result = Result(arrays={"predictions.h5ad": predictions})
    test = (predictions.obs[keys.SPLIT] == "test").to_numpy()
    if not test.any():
        result.doubt("No cell was held out, so nothing says how well the model labels new cells.")
        return result
    given = predictions.obs[keys.GIVEN_LABEL][test].astype(str)
    trained = list(predictions.uns[keys.CLASSES])
    classes = trained + sorted(set(given) - set(trained))  # a class never trained on counts as missed
    truth = pd.Index(classes).get_indexer(given)

    def padded(probabilities: np.ndarray) -> np.ndarray:
        return np.pad(probabilities, [(0, 0), (0, len(classes) - len(trained))])

    probabilities = padded(np.asarray(predictions.obsm[keys.PROBABILITIES])[test])
    own = scores(truth, probabilities)
    result.metrics |= own
    result.say(f"On {test.sum():,} test cells, split by {unit}: {_in_words(own)}.")
    for name, theirs in peers.items():
        found = scores(truth, padded(theirs))
        result.metrics |= {f"{name}_{metric}": value for metric, value in found.items()}
        result.say(f"{PEERS[name]}, on the same split: {_in_words(found)}.")
    predicted = probabilities.argmax(1)
    lead, trials = (predicted == truth).astype(int) - (peers["logistic"].argmax(1) == truth), "cells"
    if donor_p is not None:
        lead, trials = np.bincount(predictions.obs[keys.GROUP].cat.codes[test], lead), "groups"
        count = predictions.obs[keys.GROUP][test].nunique()
        result.say(f"The label belongs to the group, so these scores rest on {count:,} test groups.")
    result.say(_against_logistic(lead, trials))

    counts = confusion_matrix(truth, predicted, labels=range(len(classes)))
    f1 = f1_score(truth, predicted, labels=range(len(classes)), average=None, zero_division=np.nan)
    per_class = pd.DataFrame({"class": classes, "test_cells": counts.sum(1), "f1": f1})
    if len(weak := per_class["class"][per_class["f1"] < WEAK_F1]):
        result.say(f"Do not rely on these classes, whose F1 is under {WEAK_F1}: {listed(weak)}.")
    if len(flags := predictions.obs[keys.UNFAMILIAR][predictions.obs[keys.GIVEN_LABEL].isna().to_numpy()]):
        result.say(
            f"{len(flags):,} cells had no label and now have one; {flags.sum():,} of them are unlike the "
            f"training cells, and marked in obs['{keys.UNFAMILIAR}']."
        )
    if _no_better_than_guessing(counts):
        result.doubt(
            "Do not rely on these labels: on the test cells they are not clearly better than chance."
        )
    elif donor_p is not None and donor_p > DONOR_LEVEL:
        result.doubt(
            f"Do not rely on these labels: the {unit} are too few, or differ too little by class, to rule out "
            f"chance (p = {donor_p:.2f}).",
        )
    matrix = pd.DataFrame(counts, columns=classes)
    matrix.insert(0, "given \\ predicted", classes, allow_duplicates=True)
    result.tables = {"classes.csv": per_class, "confusion.csv": matrix}
    result.figures = {"Test cells, by given and predicted class": partial(draw_confusion, counts, classes)}
    return result


def describe_labels(predictions: AnnData) -> Result:
    """The result of `predict`."""
    obs = predictions.obs
    unfamiliar = obs[keys.UNFAMILIAR]
    table = obs.groupby(keys.LABEL, observed=False).agg(
        cells=(keys.CONFIDENCE, "size"),
        unfamiliar=(keys.UNFAMILIAR, "sum"),
        mean_confidence=(keys.CONFIDENCE, "mean"),
    )
    result = Result(
        verdict=[
            f"Labelled {len(obs):,} cells with {obs[keys.LABEL].nunique()} of the {len(table)} classes."
        ],
        metrics={"unfamiliar_share": float(unfamiliar.mean())},
        tables={"classes.csv": table.rename_axis("class").reset_index()},
        arrays={"predictions.h5ad": predictions},
    )
    guesses = (
        f"{unfamiliar.sum():,} cells ({unfamiliar.mean():.0%}) are unlike the training cells, so their "
        f"labels are guesses: obs['{keys.UNFAMILIAR}'] marks them, and their confidence is 0."
    )
    if unfamiliar.mean() >= MANY_UNFAMILIAR:
        result.doubt(f"{guesses} Look for new cell types, a batch effect or another normalisation.")
    elif unfamiliar.any():
        result.say(guesses)
    return result


def _in_words(found: dict[str, float]) -> str:
    names = {"accuracy": "accuracy", "macro_f1": "macro F1", "macro_auc": "macro AUC"}
    return ", ".join(f"{names[name]} {value:.3f}" for name, value in found.items())


def _against_logistic(lead: np.ndarray, trials: str) -> str:
    """McNemar's exact test on the cells, or groups, in which one of the two has a `lead`."""
    from scipy.stats import binomtest

    won, lost = int((lead > 0).sum()), int((lead < 0).sum())
    clear = won + lost > 0 and binomtest(won, won + lost).pvalue < 0.05
    judgement = "within chance" if not clear else "a real gain" if won > lost else "a real loss"
    return (
        f"Against logistic regression, the model wins {won:,} test {trials} and loses {lost:,}: {judgement}."
    )


def _no_better_than_guessing(counts: np.ndarray) -> bool:
    """Whether the correct labels are within three standard deviations of those of shuffled predictions."""
    given, predicted, total = counts.sum(1).astype(float), counts.sum(0), counts.sum()
    pairs = given @ predicted
    variance = pairs**2 / total + total * pairs - (given * predicted) @ (given + predicted)
    return bool(counts.trace() <= pairs / total + 3 * np.sqrt(max(variance, 0) / (total * max(total - 1, 1))))


def draw_confusion(counts: np.ndarray, classes: list[str]) -> Figure:
    """Of many classes, those that take part in the most mistakes."""
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    mistakes = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    counts, shares = counts[np.ix_(shown, shown)], shares[np.ix_(shown, shown)]
    names, shades = [literal(classes[index]) for index in shown], colormaps["Blues"]
    side = min(max(0.36 * len(names), 2), 10)
    legend = {f"{share:.0%}": dots(shades(share), marker="s") for share in (0.1, 0.5, 1.0)}
    note = (
        some_of(len(names), len(classes), "classes, by mistakes")
        + "The shade is the share of the row's cells."
    )
    longest = max(map(text_width, names))
    figure, (axis,) = panels(
        1, legend, note, size=(side, side), left=longest + 0.45, bottom=0.7 * longest + 0.55, top=0.15
    )
    axis.imshow(shares, cmap=shades, vmin=0, vmax=1, interpolation="none")
    axis.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axis.set_yticks(range(len(names)), names)
    name_axes(axis, "predicted class", "given class")
    largest = np.argsort(-shares, axis=None)[: min(np.count_nonzero(counts), MOST_COUNTS)]
    for row, column in zip(*np.unravel_index(largest, shares.shape), strict=True):
        ink = "white" if shares[row, column] > 0.5 else "black"
        count = str(counts[row, column])
        size = FONT * min(0.85, 0.85 * side / len(names) / text_width(count))
        axis.text(column, row, count, ha="center", va="center", fontsize=size, color=ink)
    return figure
