import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import bfgrn
from bfgrn import keys
from bfgrn.bfreg.flow.path import MeanPath
from bfgrn.messages import BfgrnError

TIMES = [0, 1, 4, 9, 16]
BRIEF = {"trainer": {"max_epochs": 1}, "model": {"epoch_size": 512}}


def branching(cells=120):
    """Gene a drifts with the root of time, up or down by drug. Gene b splits into two branches."""
    rng, parts = np.random.default_rng(0), []
    for drug, direction in (("up", 1), ("down", -1)):
        for time in TIMES:
            a = direction * time**0.5 + 0.3 * rng.normal(size=cells)
            b = np.resize([-0.5, 0.5], cells) * time**0.5 + 0.2 * rng.normal(size=cells)
            parts.append(pd.DataFrame({"time": time, "drug": drug, "a": a, "b": b}))
    return pd.concat(parts, ignore_index=True)


def train(table, data=None, **settings):
    return bfgrn.train(
        "flow", table, data={"condition_key": "drug", "holdout_times": [4]} | (data or {}), **settings
    )


@pytest.fixture(scope="module")
def fit():
    return train(branching(), trainer={"max_epochs": 8})


def test_the_held_out_time_is_predicted_with_both_branches(fit):
    metrics = fit.metrics
    assert fit.trusted
    assert metrics["w1"] < 0.6 * min(metrics["previous_w1"], metrics["mean_path_w1"])
    assert metrics["spread"] == pytest.approx(1, abs=0.15)
    moved = fit.predictions.to_df().groupby(fit.predictions.obs["drug"].to_numpy())
    assert moved["a"].mean().to_dict() == pytest.approx({"up": 2, "down": -2}, abs=0.15)
    assert (fit.predictions.to_df()["b"].abs() > 0.4).mean() > 0.8
    assert set(fit.edges["source"]) == {"a", "b"}


def test_the_clock_and_real_spacing_are_recovered_from_means():
    times = np.array([0.0, 1, 3, 10, 30])
    for exponent in (0.4, 1.0):
        path = MeanPath(times, times[:, None] ** exponent).tuned(np.ones(1), learn_clock=True)
        assert path.mean(20).item() == pytest.approx(20**exponent, rel=0.03)
        assert path.mean(3).item() == pytest.approx(3**exponent)


def test_cells_return_from_a_round_trip_and_ignore_each_other(fit):
    start = branching().query("time == 1")
    there = fit.predict(start, times=[12])
    assert list(there.obs[keys.START_ROW]) == list(start.index.astype(str))
    assert set(there.obs["time"]) == {12} and set(there.obs[keys.START_TIME]) == {1}
    np.testing.assert_allclose(fit.predict(there, times=[1]).X, start[["a", "b"]], atol=0.05)
    few = fit.predict(start.iloc[:40, ::-1], times=[12, 0, 1])
    np.testing.assert_allclose(few.X[2::3], there.X[:40], atol=1e-4)
    np.testing.assert_allclose(few.X[1::3], start[["a", "b"]][:40], atol=1e-5)


def test_the_density_integrates_to_one_and_finds_the_branches(fit):
    a, b = np.meshgrid(np.linspace(0.5, 3.5, 25), np.linspace(-2.5, 2.5, 101))
    grid = pd.DataFrame({"time": 4, "drug": "up", "a": a.ravel(), "b": b.ravel()})
    density = np.exp(fit.predict(grid, times=[4], density=True).obs[keys.LOG_DENSITY].to_numpy()).reshape(
        a.shape
    )
    assert density.sum() * 0.125 * 0.05 == pytest.approx(1, abs=0.03)
    assert min(density[30, 12], density[70, 12]) > 2 * density[50, 12]
    earlier = fit.predict(grid.iloc[[70 * 25 + 12]].assign(time=4), times=[1], density=True)
    again = fit.predict(earlier, times=[1], density=True)
    assert earlier.obs[keys.LOG_DENSITY].item() == pytest.approx(again.obs[keys.LOG_DENSITY].item(), abs=0.01)


def test_held_out_cells_row_order_and_storage_change_nothing():
    table = branching(30)
    first = train(table, **BRIEF).module
    table.loc[table["time"] == 4, ["a", "b"]] *= 5
    table = table.sample(frac=1, random_state=0)
    adata = anndata.AnnData(sparse.csc_matrix(table[["a", "b"]]), table[["time", "drug"]].rename(index=str))
    adata.var_names = ["a", "b"]
    second = train(adata, **BRIEF).module
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    np.testing.assert_allclose(first.paths[0].mean(4), second.paths[0].mean(4), atol=1e-6)


def test_the_wasserstein_loss_teaches_the_way_back_and_optionally_forward():
    table = branching(80).query("drug == 'up' and 1 <= time <= 4")
    data = {"holdout_times": None, "test_fraction": 0.4}
    model = {"name": "paper", "epoch_size": 128 * 60, "solver_steps": 1, "learning_rate": 0.01}
    back, both = (
        train(table, data, model=model | {"both_ways": ways}, trainer={"max_epochs": 1})
        for ways in (False, True)
    )
    earlier = back.predict(table[table["time"] == 4], times=[1]).X
    np.testing.assert_allclose([earlier.mean(0), earlier.std(0)], [[1, 0], [0.3, 0.54]], atol=0.2)
    assert both.metrics["w1"] < 0.5 * both.metrics["previous_w1"]
    assert "Every test time was also trained on" in " ".join(both.verdict)


@pytest.mark.parametrize("name", ["mlp", "mlp_s"])
def test_the_baselines_learn_the_branches_too(name):
    metrics = train(branching(60), model=name, trainer={"max_epochs": 4}).metrics
    assert metrics["w1"] < 0.9 * metrics["mean_path_w1"]


def test_counts_come_back_as_counts_and_gaps_stay_gaps():
    rng = np.random.default_rng(0)
    times = np.repeat([0, 1, 2], 40)
    table = pd.DataFrame(rng.poisson(5 + 10 * times[:, None], (120, 4)), columns=list("abcd"), dtype=float)
    table = table.assign(time=times, a=table["a"].where(times != 1))
    moved = bfgrn.train("flow", table, **BRIEF).predict(table[times < 2], times=[0, 2])
    np.testing.assert_allclose(moved.X[:80:2], table.iloc[:40, :4], atol=1e-3)
    np.testing.assert_allclose(np.expm1(moved.layers[keys.TRANSFORMED]).clip(0), moved.X, rtol=1e-4)
    assert np.isnan(moved.X[80:, 0]).all() and np.isfinite(moved.X[:, 1:]).all()


def test_a_population_that_stands_still_is_not_trusted():
    table = pd.DataFrame(np.tile(np.random.default_rng(0).normal(size=(40, 2)), (3, 1)), columns=["a", "b"])
    fit = bfgrn.train(
        "flow", table.assign(time=np.repeat([0, 1, 2], 40)), data={"holdout_times": [1]}, **BRIEF
    )
    assert not fit.trusted and "no better than leaving" in fit.verdict[0]


def test_mistakes_are_named(fit):
    table = branching(10)
    with pytest.raises(BfgrnError, match="Round the times"):
        bfgrn.check("flow", table.assign(time=range(len(table))), data={"condition_key": "drug"})
    with pytest.raises(BfgrnError, match="no column 'drug'"):
        fit.predict(table.drop(columns="drug"))
    with pytest.raises(BfgrnError, match="Did you mean 'down'"):
        fit.predict(table.assign(drug="dwn"))
    with pytest.raises(BfgrnError, match=r"data\.path"):
        fit.predict(times=[1])


def test_the_command_moves_cells_and_warns_beyond_the_last_snapshot(fit, command, tmp_path):
    fit.save(tmp_path / "run")
    assert "Wasserstein distance" in (tmp_path / "run/report.html").read_text()
    table = branching().query("time == 9")
    table.to_csv(tmp_path / "cells.csv", index=False)
    output = command("predict", "run=run", "data.path=cells.csv", "times=[4,20]", "out=moved")
    assert "Do not rely on the cells moved to or from 20" in output
    saved = anndata.read_h5ad(tmp_path / "moved/predictions.h5ad")
    np.testing.assert_allclose(saved.X, fit.predict(table, times=[4, 20]).X, atol=1e-5)


def test_one_gene_flows_and_has_no_edges():
    rng, times = np.random.default_rng(0), np.repeat([0, 1], 60)
    table = pd.DataFrame({"time": times, "u": 5 * times + rng.normal(size=120)})
    fit = bfgrn.train("flow", table, trainer={"max_epochs": 1})
    assert fit.edges.empty
    assert fit.predict(table[:60], times=[1]).X.mean() == pytest.approx(5, abs=0.5)
