import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import bfgrn
from bfgrn.bfreg.edges import strongest
from bfgrn.messages import BfgrnError

GENES = [f"g{index}" for index in range(12)]


def pairs(count=400, seed=0):
    """g6 to g8 follow g0 to g2, and g9 to g11 oppose g3 to g5."""
    random = np.random.default_rng(seed)
    drivers = random.normal(size=(count, 6))
    values = np.hstack([drivers, drivers * [1, 1, 1, -1, -1, -1] + 0.3 * random.normal(size=(count, 6))])
    obs = pd.DataFrame(
        {"side": np.where(drivers[:, 0] > 0, "up", "down")}, index=[f"c{i}" for i in range(count)]
    )
    return anndata.AnnData(values, obs=obs, var=pd.DataFrame(index=GENES))


def counts(seed=0):
    random = np.random.default_rng(seed)
    rates = np.exp(random.normal(size=(300, 1))) * np.linspace(0.2, 1.5, 12)
    return anndata.AnnData(
        sparse.csr_matrix(random.poisson(rates).astype(np.float32)), var=pd.DataFrame(index=GENES)
    )


def train(adata, epochs=3, task="impute", **settings):
    return bfgrn.train(task, adata, trainer={"max_epochs": epochs}, **settings)


@pytest.fixture(scope="module")
def fit():
    return train(pairs(), epochs=20)


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imputer") / "run"
    fit.save(folder)
    return folder


def test_the_error_is_near_the_least_possible(fit):
    # A hidden gene's partner is visible 40% of the time, and then about 0.09 of the variance is left.
    least = 0.6 * 1.045 + 0.4 * 0.086
    assert fit.metrics["mse"] == pytest.approx(least, abs=0.12)
    assert fit.metrics["network_mse"] < 0.8 * fit.metrics["gene_mean_mse"]
    assert "nothing to fill" in fit.verdict[-1]


def test_the_top_edges_are_the_true_pairs_with_their_signs(fit):
    assert list(fit.edges.columns) == ["source", "target", "score", "sign", "frequency", "in_prior"]
    for edge in fit.edges[:8].itertuples():
        first, second = sorted(map(GENES.index, (edge.source, edge.target)))
        assert (second - first, edge.sign) == (6, 1 if first < 3 else -1)


def test_the_strongest_edges_are_those_of_the_whole_matrix():
    torch.manual_seed(0)
    factors = torch.randn(600, 3)
    source, target, score = strongest((factors @ factors.flip(1).T).split(512), len(factors))
    whole = (factors @ factors.flip(1).T).abs().fill_diagonal_(0)
    torch.testing.assert_close(score, whole.flatten().topk(500).values)
    torch.testing.assert_close(score, whole[target, source])


def test_gaps_and_missing_genes_are_filled_and_the_rest_is_untouched(fit):
    truth = pairs(50, seed=1)
    query = truth[:, ::-1][:, 1:].copy()  # without g11
    query.X[:20, -1] = np.nan  # g0
    filled = fit.predict(query)
    values = filled.to_df("bfgrn_imputed")
    assert list(values) == [*query.var_names, "g11"]
    measured = ~np.isnan(filled.X)
    assert np.array_equal(values.to_numpy()[measured], filled.X[measured])
    assert np.array_equal(filled.X[:, :-1], query.X, equal_nan=True)
    assert ((values - truth.to_df())[:20][["g0", "g11"]].pow(2).mean() < 0.25).all()


def test_sparse_counts_are_filled_as_counts():
    query = counts(seed=1)
    filled = train(counts(), epochs=5).predict(query[:, :-1]).layers["bfgrn_imputed"]
    assert sparse.issparse(filled)
    assert (filled[:, :-1] != query.X[:, :-1]).nnz == 0
    guess, truth = (matrix[:, -1].toarray().ravel() for matrix in (filled, query.X))
    assert guess.min() >= 0
    assert np.corrcoef(guess, truth)[0, 1] > 0.7
    assert guess.mean() == pytest.approx(truth.mean(), rel=0.3)


def test_zeros_are_filled_only_when_they_are_called_dropouts():
    adata = counts()
    filled = (
        train(adata, task={"name": "impute", "dropouts": True}).predictions.layers["bfgrn_imputed"].toarray()
    )
    measured = adata.X.toarray() > 0
    assert (filled > 0).all()
    assert np.array_equal(filled[measured], adata.X.toarray()[measured])


def test_gaps_are_neither_scored_nor_learned_as_zeros():
    adata = pairs()
    adata.X += 50
    adata.X[np.random.default_rng(0).random(adata.shape) < 0.3] = np.nan
    adata.X[:, 11] = np.nan
    found = train(adata)
    filled = found.predictions.layers["bfgrn_imputed"]
    assert found.metrics["gene_mean_mse"] == pytest.approx(1.04, abs=0.2)
    assert np.abs(filled[:, :11] - 50).max() < 5
    assert np.isnan(filled[:, 11]).all()  # never measured, so there is nothing to go by
    assert "400 values stay empty" in found.verdict[-1]


def test_independent_genes_are_not_trusted():
    assert not train(pairs()[:, :6].copy()).trusted


@pytest.mark.parametrize("freeze", [True, False])
def test_a_frozen_backbone_and_its_batch_norms_do_not_move(fit, saved, freeze):
    adata = pairs(seed=3)[:, ::-1].copy()
    tuned = train(
        adata, task="classify", data={"label_key": "side"}, pretrained=saved, model={"freeze": freeze}
    )
    before, after = fit.module.backbone.state_dict(), tuned.module.backbone.state_dict()
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == (set() if freeze else set(before))
    assert tuned.metrics["network_accuracy"] > 0.85


@pytest.mark.parametrize("change", ["names", "genes"])
def test_rows_seen_in_pretraining_are_never_tested_on(fit, saved, change):
    adata = pairs()[:, 1:].copy() if change == "genes" else pairs()
    if change == "names":
        adata.obs_names = [f"other{index}" for index in range(400)]
    tuned = train(adata, 1, "classify", data={"label_key": "side"}, pretrained=saved, seed=5)
    before, after = ((run.predictions.obs["bfgrn_split"] == "test").to_numpy() for run in (fit, tuned))
    assert after.sum() > 60
    assert not (after & ~before).any()


def test_a_transferred_model_loads_with_the_pretrained_shape(saved, tmp_path):
    adata = pairs(seed=3)
    tuned = train(adata, 1, pretrained=saved, model={"width": 7}, out=tmp_path / "run")
    assert any("model.width" in finding.text for finding in tuned.findings)
    loaded = bfgrn.load(tmp_path / "run")
    np.testing.assert_array_equal(
        *(run.predict(adata[:, 1:]).layers["bfgrn_imputed"] for run in (tuned, loaded))
    )
    with pytest.raises(BfgrnError, match="no BFReg-NN backbone"):
        train(adata, pretrained=saved, model="mlp")
