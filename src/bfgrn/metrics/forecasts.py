"""Scores of forecasts, the regressions they are compared with, and the noise that a forecaster trains with."""

from typing import Any

import numpy as np
import pandas as pd

from bfgrn.data.matrices import at_most, is_constant

NOISES = np.array([0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5])
FOLDS = 5
MOST_ROWS = 2000  # for what takes cubic time


def gene_scores(predicted: np.ndarray, measured: np.ndarray) -> pd.DataFrame:
    """For each gene of [rows, genes]: its measured values' `count`, the `mse` and the `correlation`."""
    guess, truth = pd.DataFrame(predicted, dtype=float), pd.DataFrame(measured, dtype=float)
    guess = guess.where(truth.notna())
    centred, centred_truth = guess - guess.mean(), truth - truth.mean()
    size = np.sqrt((centred**2).sum() * (centred_truth**2).sum())
    is_flat = np.any([is_constant(part.mean(), part.var(ddof=0)) for part in (guess, truth)], axis=0)
    correlation = (centred * centred_truth).sum() / size.mask(is_flat)
    return pd.DataFrame(
        {"count": truth.count(), "mse": ((guess - truth) ** 2).mean(), "correlation": correlation}
    )


def choose_noise(starts: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> float:
    """The input noise under which `starts` [n, genes] best predict other genes' `targets` [n, genes].

    Noise of variance σ² acts on a linear model as a ridge penalty of nσ², so cross-validating a ridge
    regression over whole groups finds it without training a network.
    """
    # A weak linear signal may hide a strong one that is not linear, so ample data is never blurred much.
    noises = NOISES[: max(1, np.searchsorted(NOISES, 2 * np.sqrt(starts.shape[1] / len(set(groups)))))]
    rows = at_most(np.arange(len(starts)), MOST_ROWS)
    starts, targets, fold = starts[rows], targets[rows], pd.factorize(groups[rows])[0] % FOLDS
    targets = targets - starts * (starts * targets).sum(0) / (np.square(starts).sum(0) + 1e-9)
    errors = np.zeros(len(noises))
    for held in (fold == number for number in range(fold.max() + 1) if fold.any()):
        left, strengths, right = np.linalg.svd(starts[~held], full_matrices=False)
        inputs, outputs = starts[held] @ right.T, left.T @ targets[~held]
        for index, noise in enumerate(noises):
            gains = strengths / (strengths**2 + len(left) * noise**2)
            errors[index] += np.square(inputs * gains @ outputs - targets[held]).sum()
    return float(noises[len(noises) - 1 - errors[::-1].argmin()])  # the most, where nothing tells them apart


def regression(
    name: str, inputs: np.ndarray, targets: np.ndarray, groups: np.ndarray, query: np.ndarray, seed: int
) -> np.ndarray:
    """`targets` [rows, genes] at `query`, by kernel ridge regression, a random forest or XGBoost."""
    model: Any
    if name == "kernel_ridge":
        from sklearn.kernel_ridge import KernelRidge
        from sklearn.model_selection import GridSearchCV, GroupKFold

        rows = at_most(np.arange(len(inputs)), MOST_ROWS)
        units = groups[rows] if len(set(groups[rows])) > 1 else rows
        grid = {"alpha": [0.1, 1, 3, 10, 30], "gamma": np.array([0.1, 0.3, 1]) / inputs.var(0).sum()}
        folds = GroupKFold(min(3, len(set(units))))
        model = GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error", cv=folds)
        return model.fit(inputs[rows], targets[rows], groups=units).predict(query).reshape(len(query), -1)
    if name == "forest":
        from sklearn.ensemble import RandomForestRegressor

        model = RandomForestRegressor(200, min_samples_leaf=3, max_features="sqrt", random_state=seed)
    else:
        from xgboost import XGBRegressor

        model = XGBRegressor(
            n_estimators=60, learning_rate=0.05, max_depth=3, colsample_bytree=0.3, random_state=seed
        )
    return model.fit(inputs, targets.squeeze()).predict(query).reshape(len(query), -1)
