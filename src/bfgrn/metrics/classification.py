"""Scores of a classifier, and the plain classifiers that it is compared with."""

import importlib.util
import warnings
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from bfgrn.data.matrices import Matrix
from bfgrn.messages import BfgrnError

# Logistic regression's C times the number of training cells, from the strongest penalty to the weakest.
PENALTY_PATH = (2, 6, 20, 60, 200, 2000, 20000)
UNTUNED_PENALTY = 60  # where there are no validation cells


def scores(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Accuracy, macro F1, and one-against-rest macro AUC over the classes that `truth` has."""
    from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

    predicted = probabilities.argmax(1)
    found = {
        "accuracy": accuracy_score(truth, predicted),
        "macro_f1": f1_score(truth, predicted, average="macro"),
    }
    if len(present := np.unique(truth)) > 1:
        found["macro_auc"] = roc_auc_score(truth[:, None] == present, probabilities[:, present])
    return {name: float(value) for name, value in found.items()}


def permutation_p(values: np.ndarray, classes: np.ndarray, draws: int = 1999) -> float:
    """How often shuffled classes have means of `values` [samples, features] as far apart as `classes` do."""
    if len(set(classes)) < 2:
        return 1.0
    centred = values - values.mean(axis=0, dtype=float)
    left, size, _ = np.linalg.svd(centred, full_matrices=False)  # the same distances in fewer dimensions
    points, members = left * size, classes[:, None] == np.unique(classes)
    weights, random = members / np.sqrt(members.sum(0)), np.random.default_rng(0)
    between = [
        np.square(w.T @ points).sum() for w in (weights, *(random.permutation(weights) for _ in range(draws)))
    ]
    return float(np.mean(np.array(between) >= between[0] * (1 - 1e-9)))


def fit_blend(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The factors ≥ 0 of `logits` [paths, cells, classes] whose sum has the least cross-entropy, and that.

    For one path this is temperature scaling. A weak pull to equal shares keeps the factors finite when the
    cells are separable. `weights` has one entry for each class.
    """
    start, chosen = np.full(len(logits), 1 / len(logits)), np.eye(logits.shape[2])[labels]
    cell_weights = (weights[labels] / weights[labels].mean())[:, None]

    def cost(factors: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(np.tensordot(factors, logits, 1), axis=1)
        value = -(cell_weights * chosen * log_p).sum() + 0.05 * np.sum((factors - start) ** 2)
        slope = np.tensordot(logits, cell_weights * (np.exp(log_p) - chosen), 2) + 0.1 * (factors - start)
        return value, slope

    best = minimize(cost, start, jac=True, bounds=[(0, None)] * len(logits))
    return best.x, best.fun


def tuned_logistic(
    inputs: np.ndarray, labels: np.ndarray, val_inputs: np.ndarray, val: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression's weights [classes, genes] and biases.

    `val` are the labels of `val_inputs`, which set the penalty and the temperature.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(warm_start=True, max_iter=200, tol=3e-4)
    cell_weights = weights[labels] / weights[labels].mean()
    fits: list[tuple[float, np.ndarray]] = []
    for strength in PENALTY_PATH if len(val) else (UNTUNED_PENALTY,):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # validation judges each fit as it stands
            # scikit-learn 1.10 replaces C with its inverse.
            penalty = (
                {"alpha": len(labels) / strength}
                if hasattr(model, "alpha")
                else {"C": strength / len(labels)}
            )
            model.set_params(**penalty).fit(inputs, labels, cell_weights)
        table = np.c_[model.coef_, model.intercept_]
        table = np.r_[-table, table] / 2 if len(table) == 1 else table  # two classes come as one row
        logits = val_inputs @ table[:, :-1].T + table[:, -1]
        factor, loss = fit_blend(logits[None], val, weights) if len(val) else (1.0, 0.0)
        fits.append((loss, factor * table))
        least = min(loss for loss, _ in fits)
        if loss > 1.03 * least:
            break  # weaker penalties would only overfit more, and are the slowest to fit
    # The strongest penalty that so few validation cells cannot tell from the best.
    table = next(table for loss, table in fits if loss <= least * (1 + 0.5 / np.sqrt(len(val) + 1)))
    return table[:, :-1], table[:, -1]


def require_trees(names: list[str]) -> None:
    if "xgboost" in names and not importlib.util.find_spec("xgboost"):
        raise BfgrnError("task.baselines names xgboost, which is not installed. Run: pip install xgboost")


def tree_probabilities(name: str, values: Matrix, labels: np.ndarray, query: Matrix, seed: int) -> np.ndarray:
    """[query cells, classes] from a random forest or XGBoost. Both take gaps as they are."""
    model: Any
    if name == "forest":
        from sklearn.ensemble import RandomForestClassifier

        model = RandomForestClassifier(300, random_state=seed)
    else:
        from xgboost import XGBClassifier

        model = XGBClassifier(
            n_estimators=200, learning_rate=0.1, max_depth=4, colsample_bytree=0.3, random_state=seed
        )
    return model.fit(values, labels).predict_proba(query)
