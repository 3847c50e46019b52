"""What scikit-learn offers for the same files. Each is tuned on validation rows where it has a setting that matters."""

import anndata
import numpy as np
import pandas as pd
from peers.circuits import Relay
from peers.scipy_fits import simulate_many
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import KNNImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler


def labelled_cells(path):
    adata = anndata.read_h5ad(path)
    parts = [(adata.obs["split"] == part).to_numpy() for part in ("train", "val", "test")]
    return np.log1p(adata.X.toarray()), adata.obs["cell_type"].to_numpy(), parts


def classify(path):
    def run():
        values, labels, (train, val, test) = labelled_cells(path)
        models = [
            LogisticRegression(C=c, max_iter=1000).fit(values[train], labels[train])
            for c in (0.003, 0.01, 0.03, 0.1, 1)
        ]
        best = max(models, key=lambda model: model.score(values[val], labels[val]))
        return f1_score(labels[test], best.predict(values[test]), average="macro")

    return run


def impute(path):
    """It hides 60% of the test values, as bfgrn does, though not the same ones."""

    def run():
        values, _, (train, _, test) = labelled_cells(path)
        is_hidden = np.random.default_rng(0).random(values[test].shape) < 0.6
        imputer = KNNImputer(n_neighbors=30).fit(values[train])
        filled = imputer.transform(np.where(is_hidden, np.nan, values[test]))
        return np.mean((filled - values[test])[is_hidden] ** 2)

    return run


def _tracks(path):
    table = pd.read_csv(path).set_index(["series", "time"])
    is_test = (table.pop("split") == "test").groupby("series").any().to_numpy()
    return table.to_numpy().reshape(len(is_test), -1, table.shape[1]), is_test, list(table)


def forecast(path):
    def run():
        tracks, is_test, _ = _tracks(path)
        start = StandardScaler().fit(tracks[~is_test, 0]).transform(tracks[:, 0])
        later = tracks[:, 1:].reshape(len(tracks), -1)
        later = later - later[~is_test].mean(axis=0)
        grid = {"alpha": [0.003, 0.03, 0.3], "gamma": np.array([0.03, 0.3]) / start.shape[1]}
        model = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3).fit(start[~is_test], later[~is_test])
        return np.mean((model.predict(start[is_test]) - later[is_test]) ** 2)

    return run


def topology(path, reference, decay):
    """The method of dynGENIE3, with 100 trees a gene. It is told the true decay rate, per step."""

    def run():
        tracks, is_test, genes = _tracks(path)
        now, then = (part.reshape(-1, len(genes)) for part in (tracks[~is_test, :-1], tracks[~is_test, 1:]))
        forest = RandomForestRegressor(100, max_features="sqrt", random_state=0)
        scores = np.array(
            [forest.fit(now, made).feature_importances_ for made in (then - (1 - decay) * now).T]
        )
        edges = pd.read_csv(reference)
        is_edge = pd.crosstab(edges["target"], edges["source"]).reindex(index=genes, columns=genes) > 0
        others = ~np.eye(len(genes), dtype=bool)
        return average_precision_score(is_edge.to_numpy()[others], scores[others])

    return run


def regress(low, high, simulations, end, points):
    """SciPy simulates, and a 4 × 32 network learns. The score is the error as a share of the range."""

    def run():
        random = np.random.default_rng(0)
        shares = random.random((simulations + 1000, len(low)))
        parameters = low + shares * np.subtract(high, low)
        start = random.uniform(0, 3, (len(shares), len(low) // 2))
        courses = simulate_many(Relay, np.linspace(0, end, points), start, parameters.T).reshape(
            len(shares), -1
        )
        courses = StandardScaler().fit(courses[:simulations]).transform(courses)
        network = MLPRegressor(
            hidden_layer_sizes=[32] * 4,
            batch_size=125,
            learning_rate_init=3e-3,
            max_iter=1000,
            random_state=0,
        )
        network.set_params(tol=0, n_iter_no_change=50).fit(courses[:simulations], shares[:simulations])
        return np.mean(np.abs(network.predict(courses[simulations:]) - shares[simulations:]))

    return run
