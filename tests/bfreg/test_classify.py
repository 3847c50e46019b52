import json

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import bfgrn
from bfgrn.bfreg.classify import ClassifyTask
from bfgrn.messages import BfgrnError

TYPES = ["B/$x^$", "NK", "T"]
GENES = [f"g{index}" for index in range(40)]


def cells(count=240, seed=0):
    """Counts in which type k has the markers g(4k) to g(4k+3). g39 is constant."""
    random = np.random.default_rng(seed)
    kinds = np.arange(count) % 3
    rates = np.where(np.arange(40) // 4 == kinds[:, None], 6.0, 0.4)
    rates[:, 39] = 0
    obs = pd.DataFrame(
        {"type": np.array(TYPES, dtype=object)[kinds]}, index=[f"c{seed}_{i}" for i in range(count)]
    )
    return anndata.AnnData(random.poisson(rates).astype(np.float32), obs=obs, var=pd.DataFrame(index=GENES))


def train(adata, epochs=3, task="classify", data=None, **settings):
    data = {"label_key": "type"} | (data or {})
    return bfgrn.train(task, adata, data=data, trainer={"max_epochs": epochs}, **settings)


def probabilities(predictions):
    return predictions.obsm["bfgrn_probabilities"]


@pytest.fixture(scope="module")
def prior(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prior")
    (folder / "grn.csv").write_text("source,target\n" + "".join(f"g{i},g{i + 1}\n" for i in range(20)))
    (folder / "ppi.csv").write_text("source,target\n" + "".join(f"g{i},g{i + 2}\n" for i in range(20)))
    sets = ["\t".join([f"set{k}", "", *GENES[4 * k : 4 * k + 4]]) for k in range(6)]
    (folder / "sets.gmt").write_text("\n".join(sets))
    return {"grn": folder / "grn.csv", "ppi": folder / "ppi.csv", "pathways": folder / "sets.gmt"}


@pytest.fixture(scope="module")
def fit(prior):
    return train(cells(), prior=prior)


def test_both_paths_learn_the_types(fit):
    assert fit.trusted
    assert min(fit.metrics[name] for name in ("macro_f1", "network_macro_f1", "logistic_macro_f1")) > 0.95
    assert (
        fit.confusion.iloc[:, 1:].to_numpy().sum()
        == (fit.predictions.obs["bfgrn_split"] == "test").sum()
        == 48
    )


def test_attributions_and_activities_find_the_markers(fit):
    activity, given = fit.predictions.obsm["bfgrn_pathway_activity"], fit.predictions.obs["type"]
    for k, name in enumerate(TYPES):
        genes, pathways = (
            table[table["class"] == name] for table in (fit.gene_attributions, fit.pathway_attributions)
        )
        assert set(genes["gene"][:4]) == set(GENES[4 * k : 4 * k + 4])
        assert pathways.iloc[0][["pathway", "expression"]].tolist() == [f"set{k}", "high"]
        assert activity[given == name, k].mean() > activity[given != name, k].mean() + 0.5


def test_a_query_is_matched_by_gene_name_and_each_cell_stands_alone(fit):
    query = cells(70, seed=1)
    whole = probabilities(fit.predict(query))
    np.testing.assert_allclose(probabilities(fit.predict(query[5:6, ::-1])), whole[5:6], atol=1e-5)


def test_a_missing_gene_is_unmeasured_and_not_zero(fit):
    query = cells(30, seed=1)
    gaps, zeros = query.copy(), query.copy()
    gaps.X[:, :3], zeros.X[:, :3] = np.nan, 0
    without = fit.predict(query[:, 3:])
    np.testing.assert_allclose(probabilities(without), probabilities(fit.predict(gaps)), atol=1e-6)
    assert np.abs(probabilities(without) - probabilities(fit.predict(zeros))).max() > 0.01


def test_a_new_type_and_an_empty_cell_are_flagged(fit):
    query = cells(90, seed=2)
    query.X[:10, :12], query.X[:10, 20:26] = 0, 6
    query.X[10] = 0
    obs = fit.predict(query).obs
    assert obs["bfgrn_unfamiliar"][:11].all()
    assert (obs["bfgrn_confidence"][:11] == 0).all()
    assert obs["bfgrn_unfamiliar"][11:].mean() < 0.1


def test_storage_and_test_rows_change_nothing_in_the_model(fit, prior):
    changed = cells()
    test = (fit.predictions.obs["bfgrn_split"] == "test").to_numpy()
    changed.X[test] = changed.X[test][:, ::-1]
    changed.X = sparse.csc_matrix(changed.X.astype(np.int32))
    again = train(changed, prior=prior)
    torch.testing.assert_close(again.module.state_dict(), fit.module.state_dict(), atol=0, rtol=0)


def test_odd_cells_and_classes_are_handled():
    adata = cells(130)
    adata.obs.iloc[0, 0], adata.obs.iloc[1:11, 0] = "lonely", None
    adata.X[11] = 0
    obs = train(adata, model={"batch_size": 511}, epochs=5).predictions.obs  # 512 cells an epoch
    assert obs["bfgrn_split"].iloc[0] == "train"
    assert (obs["bfgrn_split"][1:11] == "unused").all()
    assert list(obs["bfgrn_label"][1:11]) == list(cells(130).obs["type"][1:11])


def test_a_class_seen_only_in_the_test_counts_as_missed():
    adata = cells()
    adata.obs["part"] = np.where((adata.obs["type"] == "T") | (np.arange(240) < 60), "test", "train")
    found = train(adata, data={"split_key": "part"})
    assert found.metrics["accuracy"] == pytest.approx(40 / 120, abs=0.02)
    assert found.classes.set_index("class").loc["T", "f1"] == 0


def test_labels_that_the_genes_do_not_explain_are_not_trusted():
    adata = cells()
    adata.obs["type"] = np.random.default_rng(0).permutation(adata.obs["type"])
    found = train(adata)
    assert not found.trusted
    assert "chance" in found.verdict[0]


def test_one_dominant_class_does_not_pass_for_chance():
    adata = cells(900)
    assert train(adata[(adata.obs["type"] == "T") | (np.arange(900) < 12)].copy()).trusted


def test_training_without_held_out_cells_says_so():
    found = train(cells(), data={"val_fraction": 0, "test_fraction": 0})
    assert not found.trusted
    assert (found.predictions.obs["bfgrn_label"].astype(str) == found.predictions.obs["type"]).mean() > 0.95


@pytest.mark.parametrize("model", ["paper", "mlp", "spectral", "gcn", "gat", "pnet", "dcell"])
def test_every_other_model_learns_without_a_linear_path(model, prior):
    found = train(cells(), epochs=8, prior=prior, model=model)
    assert found.metrics["accuracy"] > 0.9
    assert found.module.blend[1] == 0


def test_a_forest_is_scored_on_the_same_split():
    found = train(cells(), task={"name": "classify", "baselines": ["forest"]}, model="mlp")
    assert found.metrics["forest_accuracy"] > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": {"label_key": None}}, "data.label_key=COLUMN"),
        ({"data": {"label_key": "barcode"}}, "does not look like cell types"),
        ({"data": {"label_key": "tissue"}}, "at least two classes"),
        ({"model": {"levels": ["pathway"]}}, "needs prior.pathways"),
        ({"model": "gcn"}, "needs a network"),
        ({"prior": {"use": "shuffled"}}, "nothing to shuffle"),
        ({"model": {"width": 10**5, "head": 10**5}}, "GB of memory"),
    ],
)
def test_mistakes_are_named(settings, message):
    adata = cells()
    adata.obs["barcode"], adata.obs["tissue"] = adata.obs_names, "blood"
    with pytest.raises(BfgrnError, match=message):
        train(adata, **settings)


def test_a_resumed_run_ends_with_the_same_weights(fit, prior, tmp_path, monkeypatch):
    def interrupt(self):
        if self.current_epoch == 2:
            raise RuntimeError("cut off")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="cut off"):
        patch.setattr(ClassifyTask, "on_train_epoch_start", interrupt)
        train(cells(), prior=prior, out=tmp_path / "run")
    resumed = train(cells(), prior=prior, out=tmp_path / "run", resume=True)
    torch.testing.assert_close(resumed.module.state_dict(), fit.module.state_dict())


def test_a_saved_model_gives_the_same_answers_in_a_new_process(fit, command, tmp_path):
    fit.save(tmp_path / "run")
    query = cells(30, seed=1)
    query.write_h5ad(tmp_path / "query.h5ad")
    command("predict", "run=run", "data.path=query.h5ad", "out=labelled")
    written = anndata.read_h5ad(tmp_path / "labelled/predictions.h5ad")
    np.testing.assert_allclose(probabilities(written), probabilities(fit.predict(query)), atol=1e-6)
    assert list(written.uns["bfgrn_classes"]) == TYPES


def test_the_prior_sweep_is_answered_in_words(prior, command, tmp_path):
    cells().write_h5ad(tmp_path / "cells.h5ad")
    arguments = ["task=classify", "data.path=cells.h5ad", "data.label_key=type", f"prior.grn={prior['grn']}"]
    command("train", "sweep=prior", *arguments, "seed=0,1,2", "trainer.max_epochs=1", "out=sweep")
    collected = bfgrn.collect(tmp_path / "sweep")
    assert collected.verdict[0].startswith("Did the prior help? Not measurably")
    assert set(np.round(3 * collected.edges["frequency"], 6)) <= {1, 2, 3}
    models = [json.loads(file.read_text()) for file in (tmp_path / "sweep").glob("*/model/model.json")]
    assert len({str(model["blueprint"]["prior"]["grn"]) for model in models}) == 1 + 3 + 1
