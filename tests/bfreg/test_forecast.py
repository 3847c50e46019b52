import anndata
import numpy as np
import pandas as pd
import pytest
import torch

import bfgrn
from bfgrn import keys
from bfgrn.bfreg.forecast.decoders import Coupling
from bfgrn.bfreg.forecast.series import knot_weights
from bfgrn.bfreg.forecast.trend import mean_change
from bfgrn.messages import BfgrnError
from bfgrn.metrics.forecasts import choose_noise, gene_scores

GENES = list("abcd")
COLUMNS = {"series_key": ["line", "drug"], "condition_key": "drug", "group_key": "line"}
BRIEF = {"trainer": {"max_epochs": 1}}


def courses(lines=60, start_noise=0.02):
    """b falls at the rate of a, the drug raises c, and d follows b."""
    rng, rows = np.random.default_rng(0), []
    for line in range(lines):
        a, b, c = rng.normal(size=3)
        for dose, drug in enumerate(["none", "low", "high"]):
            for time in (0, 1, 2, 5):
                values = np.array([a, b - a * time / 5, c + dose * time / 5, 2 * (b - a * time / 5)])
                noise = rng.normal(size=4) * (0.02 if time else start_noise)
                rows.append([f"L{line}", drug, time, *values + noise])
    return pd.DataFrame(rows, columns=["line", "drug", "time", *GENES])


def train(table, data=None, **settings):
    return bfgrn.train("forecast", table, data=COLUMNS | (data or {}), **settings)


@pytest.fixture(scope="module")
def fit():
    return train(courses(), trainer={"max_epochs": 8})


def test_unseen_lines_are_forecast_far_better_than_by_the_mean_change(fit):
    assert fit.trusted and fit.metrics["mse"] < 0.05 * fit.metrics["mean_change_mse"]
    predicted = fit.predictions.to_df().assign(**fit.predictions.obs[["line", "drug", "time", keys.SPLIT]])
    both = predicted.merge(courses(), on=["line", "drug", "time"], suffixes=("_hat", ""))
    assert both.groupby("line")[keys.SPLIT].nunique().max() == 1
    test = both[both[keys.SPLIT] == "test"]
    errors = test[[f"{gene}_hat" for gene in GENES]].to_numpy() - test[GENES].to_numpy()
    assert fit.metrics["mse"] == pytest.approx(np.mean(errors**2), rel=1e-3)


def test_genes_that_move_together_lead_the_edges(fit):
    best = fit.edges.head(2)
    assert set(zip(best["source"], best["target"], best["sign"], strict=True)) == {
        ("b", "d", 1),
        ("d", "b", 1),
    }


def test_without_the_graph_no_gene_informs_another():
    def error(hops):
        return train(courses(), model={"decoder": "gene", "hops": hops}, trainer={"max_epochs": 6}).metrics[
            "mse"
        ]

    assert error(1) < 0.3 * error(0)


def test_predict_reads_only_the_first_time_and_interpolates(fit):
    table = courses(3)
    starts = table[table["time"] == 0].drop(columns="time").iloc[::-1, ::-1]
    forecast = fit.predict(starts, times=[0, 2, 3.5, 5])
    np.testing.assert_array_equal(forecast.X, fit.predict(table, times=[0, 2, 3.5, 5]).X)
    values = forecast.X.reshape(9, 4, 4)
    np.testing.assert_allclose(values[:, 0], starts.sort_values(["line", "drug"])[GENES], atol=1e-5)
    np.testing.assert_allclose(values[:, 2], (values[:, 1] + values[:, 3]) / 2, atol=1e-5)
    assert not forecast.obs[keys.UNFAMILIAR].any()
    starts.loc[starts["line"] == "L0", GENES] += 9
    flagged = fit.predict(
        pd.concat([starts, courses().query("time == 0").iloc[9:, :].drop(columns="time")])
    ).obs
    assert set(flagged["line"][flagged[keys.UNFAMILIAR]]) == {"L0"}


def test_a_gene_without_a_start_begins_at_the_mean_start():
    table = courses(30)
    table["c"] += 20 * np.sign(table["time"])  # its mean over all times is far from any start
    fit = train(table, **BRIEF)
    forecast = fit.predict(table.query("time == 0").drop(columns="c"), times=[0, 5]).to_df()["c"]
    np.testing.assert_allclose([forecast[::2].mean(), forecast[1::2].mean()], [0, 21], atol=1)


def test_a_gene_that_is_measured_only_later_follows_its_course():
    table = courses(30)
    table["c"] = (10 * table["time"]).where(table["time"] > 0)
    forecast = train(table, **BRIEF).predictions
    np.testing.assert_allclose(forecast.to_df()["c"], 10 * forecast.obs["time"], atol=2)


def test_the_rest_of_the_group_cleans_a_noisy_start():
    pooled, alone = (
        train(courses(start_noise=0.7), task={"pool_group": pool}, trainer={"max_epochs": 4}).metrics["mse"]
        for pool in (True, False)
    )
    assert pooled < 0.7 * alone


def test_test_rows_and_row_order_change_no_weight():
    table = courses(12)
    table["part"] = np.where(table["line"].isin(["L0", "L1"]), "test", "train")
    first = train(table, {"split_key": "part"}, **BRIEF).module
    table.loc[table["part"] == "test", GENES] *= 3
    second = train(table.sample(frac=1, random_state=0), {"split_key": "part"}, **BRIEF).module
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=1e-3, rtol=0)


def test_gaps_and_times_of_each_series_own():
    rng, table = np.random.default_rng(1), courses(30)
    table["time"] *= np.repeat(rng.uniform(0.9, 1.1, len(table) // 4), 4)
    table[GENES] = table[GENES].mask(rng.random((len(table), 4)) < 0.1)
    table = table.drop(index=[3, 6, 8])  # the third series loses its start
    fit = train(table, task={"baselines": ["kernel_ridge", "forest"]}, trainer={"max_epochs": 4})
    assert all(
        fit.metrics[f"{name}mse"] < fit.metrics["mean_change_mse"]
        for name in ("", "kernel_ridge_", "forest_")
    )
    assert np.isfinite(fit.predictions.X).all()
    assert any("do not start at time 0" in finding.text for finding in fit.findings)


@pytest.mark.parametrize("model", ["paper", {"name": "paper", "decoder": "gru"}, "mlp"])
def test_the_papers_heads_and_the_mlp_learn(model):
    model = ({"name": model} if isinstance(model, str) else model) | {"learning_rate": 0.01, "head": 32}
    fit = train(courses(), model=model, trainer={"max_epochs": 4})
    assert fit.metrics["mse"] < 0.5 * fit.metrics["mean_change_mse"]
    assert "val" in set(fit.predictions.obs[keys.SPLIT])


def test_a_frozen_backbone_does_not_move_and_a_tuned_one_does(tmp_path):
    table = courses(20)
    imputer = bfgrn.train("impute", table, data=COLUMNS, out=tmp_path / "imputer", **BRIEF)
    before = imputer.module.backbone.state_dict()
    shuffled = table[["line", "drug", "time", *GENES[::-1]]]
    frozen = train(shuffled, pretrained=tmp_path / "imputer", seed=1, **BRIEF)
    torch.testing.assert_close(frozen.module.backbone.state_dict(), before, atol=0, rtol=0)

    def tested(fit):
        return set(fit.predictions.obs.query(f"{keys.SPLIT} == 'test'")["line"])

    assert tested(frozen) <= tested(imputer)
    tuned = train(table, pretrained=tmp_path / "imputer", model={"freeze": False}, **BRIEF)
    assert not torch.equal(tuned.module.backbone.embedding.slope, before["embedding.slope"])
    flow = bfgrn.train("flow", table, data=COLUMNS, pretrained=tmp_path / "imputer", **BRIEF)
    assert all(torch.equal(value, before[name]) for name, value in flow.module.backbone.state_dict().items())


def test_the_mean_change_is_the_mean_and_bridges_what_was_not_measured():
    knots, elapsed = [1.0, 2.0, 5.0], np.array([1.0, 1, 2, 2, 5])
    changes = np.array([[1, 1], [3, 1], [4, np.nan], [np.nan, np.nan], [0, 5]])
    found = mean_change(changes, knot_weights(elapsed, knots), knots)
    np.testing.assert_allclose(found, [[2, 1], [4, 2], [0, 5]], atol=0.01)


def test_scores_count_only_what_was_measured():
    predicted, measured = np.random.default_rng(0).normal(size=(2, 20, 2))
    measured[:8, 1] = np.nan
    scores = gene_scores(predicted, measured).iloc[1]
    assert scores["mse"] == pytest.approx(np.mean((predicted - measured)[8:, 1] ** 2))
    assert scores["correlation"] == pytest.approx(np.corrcoef(predicted[8:, 1], measured[8:, 1])[0, 1])


def test_the_noise_is_small_for_a_clear_signal_and_large_for_none():
    starts, unrelated = np.random.default_rng(0).normal(size=(2, 40, 20))
    assert choose_noise(starts, starts[:, ::-1], np.arange(40)) <= 0.2
    assert choose_noise(starts, unrelated, np.arange(40)) == 1


def test_no_gene_is_coupled_to_itself():
    coupling = Coupling(np.array([[0, 1], [0, 2]]), 3)
    torch.nn.init.ones_(coupling.on_known)
    assert coupling.matrix().nonzero().tolist() == [[2, 1]]
    torch.nn.init.normal_(coupling.receives)
    assert coupling.matrix().diagonal().abs().max() < 1e-5


def test_mistakes_are_named(fit):
    table = courses(6)
    with pytest.raises(BfgrnError, match=r"data\.series_key"):
        bfgrn.check("forecast", table)
    with pytest.raises(BfgrnError, match="two rows for"):
        bfgrn.check("forecast", table, data={"series_key": "line"})
    with pytest.raises(BfgrnError, match="Hold out later times"):
        bfgrn.check("forecast", table, data=COLUMNS | {"holdout_times": [0]})
    with pytest.raises(BfgrnError, match="several conditions"):
        renamed = table.assign(given=table["drug"].where(table["time"] > 0))
        bfgrn.check("forecast", renamed, data=COLUMNS | {"condition_key": "given"})
    with pytest.raises(BfgrnError, match="times has 6"):
        fit.predict(table, times=[6])
    with pytest.raises(BfgrnError, match="forecasts from time 0"):
        fit.predict(table[table["time"] > 0])


def test_the_command_trains_and_its_saved_model_predicts_the_same(command, tmp_path):
    table = courses(10)
    table.assign(time=table["time"].map("{}h".format)).to_csv(tmp_path / "courses.csv", index=False)
    columns = ["data.series_key=[line,drug]", "data.condition_key=drug", "data.holdout_times=[2h]"]
    arguments = ["task=forecast", "data.path=courses.csv", *columns, "trainer.max_epochs=2"]
    assert "mean change" in command("train", *arguments, "out=run")
    assert {"report.html", "genes.csv", "edges.tsv"} <= {file.name for file in (tmp_path / "run").iterdir()}
    saved = anndata.read_h5ad(tmp_path / "run/predictions.h5ad")
    again = bfgrn.predict(tmp_path / "run", tmp_path / "courses.csv", times=["1h", "2h", "5h"])
    np.testing.assert_allclose(saved.X, again.X, atol=1e-5)


def test_a_gene_that_was_never_measured_is_not_forecast():
    assert list(train(courses(12).assign(never=np.nan), **BRIEF).predictions.var_names) == GENES
