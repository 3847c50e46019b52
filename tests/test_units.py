"""Every task gives the same answer in any units, and at any offset of its values or its clock."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
import yaml
from anndata import AnnData
from scipy import sparse

import bfgrn
from bfgrn import keys
from bfgrn.bfreg.cells import model_matrix
from bfgrn.data.matrices import constant_genes, dense, gene_moments
from bfgrn.data.rescaling import Rescaling
from bfgrn.data.scales import Scale

GENES = list("uvwxyz")
QUIET = {"progress_bar": False}
BRIEF = {"trainer": QUIET | {"max_epochs": 2}, "model": {"epoch_size": 256}}


@dataclass(frozen=True)
class Units:
    """Each value is multiplied by `factor` and moved by `offset`, and each time by `pace` and `epoch`."""

    factor: float = 1.0
    offset: float = 0.0
    pace: float = 1.0
    epoch: float = 0.0

    def table(self, table):
        genes = table.filter(GENES) * self.factor + self.offset
        return table.assign(**genes, time=self.times(table["time"]))

    def times(self, times):
        return np.multiply(times, self.pace) + self.epoch

    def undone(self, values):
        return (np.asarray(values, dtype=float) - self.offset) / self.factor


PLAIN = Units()
CHANGES = {
    "tiny": Units(factor=1e-12, pace=1e-12),
    "huge": Units(factor=1e9, pace=1e9),
    "offset": Units(offset=1e9, epoch=1e9),
    "negative offset": Units(offset=-1234567890.1),
}
in_any_units = pytest.mark.parametrize("units", CHANGES.values(), ids=CHANGES)


def cells():
    random = np.random.default_rng(0)
    kind, time = random.integers(3, size=(2, 200))
    values = random.normal(size=(3, 6))[kind] + 0.5 * random.normal(size=(200, 6)) + 0.5 * time[:, None]
    return pd.DataFrame(values, columns=GENES).assign(kind=[f"type {k}" for k in kind], time=time)


def series():
    """Each gene relaxes towards the start of another."""
    start = np.random.default_rng(0).normal(6, 1, (40, 6))
    courses = [start + (np.roll(start, 1, axis=1) - start) * (1 - np.exp(-time)) for time in range(4)]
    tables = [pd.DataFrame(values, columns=GENES).assign(time=t) for t, values in enumerate(courses)]
    return pd.concat(tables).rename_axis("series").reset_index()


def simulated(**simulation):
    adata = bfgrn.simulate("toggle", simulation={"noise": 0.03, "exact_start": False, **simulation})
    return adata.obs.filter(["series", "time"]).join(adata.to_df())


@pytest.fixture(scope="module")
def toggle(tmp_path_factory):
    """The toggle switch written in some units, and the true values of its unknowns."""

    def write(units):
        u, v = (f"({gene} - {units.offset!r})" for gene in "uv")
        truth = {"a": 1.5 * units.factor / units.pace, "I": 0.5 / units.factor, "b": 0.5 / units.pace}
        equations = {"u": f"a * inhibit(I * {v}, 3) - b * {u}", "v": f"a * inhibit(I * {u}, 3) - b * {v}"}
        path = tmp_path_factory.mktemp("system") / "toggle.yaml"
        path.write_text(yaml.safe_dump({"equations": equations, "parameters": truth, "infer": list(truth)}))
        return str(path), np.array(list(truth.values()))

    return write


def assert_same(run, units, *more, tolerance=1e-4):
    """`run` gives a fit and some arrays, in plain units."""
    (plain, *expected), (fit, *found) = run(PLAIN, *more), run(units, *more)
    assert fit.trusted == plain.trusted
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance, rtol=0)


@cache
def classify(units):
    table = units.table(cells())
    fit = bfgrn.train("classify", table, data={"label_key": "kind"}, **BRIEF)
    return fit, fit.predict(table).obsm[keys.PROBABILITIES], fit.metrics["accuracy"]


@cache
def impute(units):
    table = units.table(cells())[GENES]
    fit = bfgrn.train("impute", table, **BRIEF)
    filled = fit.predict(table.mask(np.random.default_rng(0).random(table.shape) < 0.2)).layers[keys.IMPUTED]
    return fit, units.undone(filled), fit.metrics["mse"] / units.factor**2


@cache
def forecast(units):
    table = units.table(series())
    fit = bfgrn.train("forecast", table, data={"holdout_times": units.times([2])}, **BRIEF)
    later = units.undone(fit.predict(table, times=units.times([0.5, 3])).X)
    return fit, later, fit.metrics["mse"] / units.factor**2, fit.metrics["correlation"]


@cache
def flow(units):
    table = units.table(cells().drop(columns="kind"))
    fit = bfgrn.train("flow", table, **BRIEF)
    moved = fit.predict(table[:10], times=units.times([0.5]), density=True)
    density = moved.obs[keys.LOG_DENSITY] + len(GENES) * np.log(units.factor)
    return fit, units.undone(moved.X), fit.metrics["w1"], density


@cache
def topology(units):
    table = units.table(series())
    fit = bfgrn.train("topology", table, trainer=QUIET | {"max_epochs": 3}, model={"circuit_steps": 10})
    scores = fit.tables["edges.tsv"].sort_values(["source", "target"])["score"]
    later = (units.undone(fit.predict(source, times=units.times([2])).X) for source in (None, table[:5]))
    return fit, scores, fit.metrics["circuit_explained"], *later


@in_any_units
@pytest.mark.parametrize("run", [classify, impute, forecast, flow, topology])
def test_tasks_without_equations(run, units):
    assert_same(run, units, tolerance=1e-3 if run is topology else 1e-4)


@cache
def estimate(units, task, toggle):
    system, truth = toggle(units)
    design = {"series": 3, "points": 8} if task == "trajectory" else {"snapshot_cells": 60, "points": 3}
    table = units.table(simulated(end=5, initial_range=[0, 3], **design))
    fit = bfgrn.train(task, table, system=system, trainer=QUIET)
    later = (units.undone(fit.predict(source, times=units.times([7])).X) for source in (None, table))
    intervals = fit.parameters[["estimate", "low", "high"]].to_numpy() / truth[:, None]
    return fit, intervals, units.undone(fit.tables["fitted.csv"][["u", "v"]]), *later


@in_any_units
@pytest.mark.parametrize("task", ["trajectory", "snapshot"])
def test_fits_of_equations(task, units, toggle):
    assert estimate(PLAIN, task, toggle)[0].trusted
    assert_same(estimate, units, task, toggle)


@pytest.mark.parametrize("task", ["trajectory", "snapshot"])
def test_fits_with_a_modest_offset(task, toggle):
    assert_same(estimate, Units(offset=600.0), task, toggle, tolerance=1e-2)


@cache
def regress(units, toggle):
    system, truth = toggle(units)
    table = units.table(simulated(end=5, points=6))
    fit = bfgrn.train(
        "regress",
        table,
        system=system,
        task={"simulations": 60, "ranges": {"a": [truth[0] / 2, 2 * truth[0]]}},
        simulation={
            "noise": 0.03 * units.factor,
            "initial_range": [units.offset, units.offset + units.factor],
        },
        trainer=QUIET | {"max_epochs": 5},
    )
    return fit, fit.predict(table).X / truth[0], fit.metrics["error_inside"]


@in_any_units
def test_regression(units, toggle):
    assert_same(regress, units, toggle)


@pytest.mark.parametrize(
    ("system", "column"),
    [
        ("equations: {x: d * (level - x)}\ninfer: [level, d]", "x"),
        ("equations: {x: -d * x}\nobservables: {y: x + level}\ninfer: [level, d]", "y"),
    ],
)
def test_an_offset_that_is_inferred(system, column, system_file):
    times = np.linspace(0, 8, 20)
    values = 3 + 2 * np.exp(-0.5 * times) + np.random.default_rng(0).normal(0, 0.02, 20)
    tables = (pd.DataFrame({"time": times, column: values + offset}) for offset in (0, 1e9))
    plain, fit = (
        bfgrn.train("trajectory", table, system=system_file(system), trainer=QUIET) for table in tables
    )
    columns = ["estimate", "low", "high"]
    np.testing.assert_allclose(
        fit.parameters[columns] - np.array([[1e9], [0]]), plain.parameters[columns], atol=1e-3
    )
    assert fit.trusted and fit.parameters["identified"].all()


def test_initial_values_hold_at_the_start_of_an_epoch_clock(system_file):
    system = system_file("equations: {x: k - d * x}\ninitial: {x: 0}\ninfer: [k, d]")
    times = np.linspace(0, 8, 12)
    table = pd.DataFrame({"time": 1.7e9 + times, "x": 4 * (1 - np.exp(-0.5 * times))})
    fit = bfgrn.train("trajectory", table, system=system, trainer=QUIET)
    np.testing.assert_allclose(fit.parameters["estimate"], [2, 0.5], rtol=1e-4)


@pytest.mark.parametrize("units", [CHANGES["tiny"], CHANGES["offset"]], ids=["tiny", "offset"])
def test_a_pretrained_model_brings_its_units(units, tmp_path):
    @cache
    def run(units):
        table = units.table(cells())
        bfgrn.train("impute", table[GENES][:100], **BRIEF).save(tmp_path / "first", overwrite=True)
        fit = bfgrn.train(
            "classify", table, data={"label_key": "kind"}, pretrained=tmp_path / "first", **BRIEF
        )
        return fit, fit.predictions.obsm[keys.PROBABILITIES], fit.predictions.obs[keys.SPLIT] == "test"

    assert_same(run, units)


@pytest.mark.parametrize("factor", [1e-12, 1e9])
def test_one_gene_in_other_units_does_not_drown_the_rest(factor):
    table = series().assign(u=lambda table: table["u"] * factor)
    fit = bfgrn.train("forecast", table, data={"holdout_times": [2]}, **BRIEF)
    plain, expected, mse, _ = forecast(PLAIN)
    later = fit.predict(table, times=[0.5, 3]).X / [factor, 1, 1, 1, 1, 1]
    np.testing.assert_allclose(later, expected, atol=0.1)
    assert fit.metrics["mse"] == pytest.approx(mse, rel=0.1)
    assert fit.trusted == plain.trusted


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
def test_moments_keep_the_spread_at_any_offset(layout):
    values = np.random.default_rng(0).normal(size=(500, 1))
    matrix = np.hstack([values + 1e9, values * 1e-12, 0 * values + 1e9 + 0.1, 0 * values])
    matrix[3, 0] = np.nan
    expected = [np.delete(values, 3).var(), 1e-24 * values.var()]
    np.testing.assert_allclose(gene_moments(layout(matrix))[1][:2], expected, rtol=1e-6)
    assert constant_genes(layout(matrix)).tolist() == [False, False, True, True]


def test_sparse_data_stays_sparse_and_ordinary_data_as_it_is():
    counts = sparse.random(200, 20, 0.1, "csr", random_state=0)
    assert Rescaling.choose(*gene_moments(counts)).is_identity
    rescaling = Rescaling.choose(*gene_moments(counts * 1e-12))
    values = model_matrix(counts * 1e-12, np.arange(20), rescaling=rescaling)
    assert sparse.issparse(values) and values.nnz == counts.nnz
    np.testing.assert_allclose(rescaling.restore(dense(values)), dense(counts) * 1e-12, rtol=1e-6)


def test_huge_values_are_not_taken_for_counts():
    values = np.random.default_rng(0).lognormal(size=(50, 4))
    assert Scale.of(AnnData((values * 1e9).astype(np.float32))).kind == "linear"
    assert Scale.of(AnnData((values * 1e3).round())).kind == "counts"
