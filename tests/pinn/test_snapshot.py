import numpy as np
import pandas as pd
import pytest
import torch

import bfgrn
from bfgrn import BfgrnError
from bfgrn.io.reading import read_data
from bfgrn.pinn.snapshot.search import CloudSearch
from bfgrn.pinn.snapshot.task import SnapshotTask
from bfgrn.settings import resolve
from bfgrn.training.full_batch import as_tensors

TOGGLE = {"snapshot_cells": 500, "end": 20, "points": 5, "initial_normal": [1.5, 0.1], "noise": 0.1}


def decaying_cells(intrinsic=0.0, noise=0.2, draw=None, sizes=(900, 300, 500, 700, 400), seed=0):
    """Exact samples of dx = (2 - x/2) dt + intrinsic dW, with unequal numbers of cells."""
    random, frames = np.random.default_rng(seed), []
    for time, size in zip((0, 0.5, 1.5, 3, 8), sizes, strict=True):
        start = draw(random, size) if draw else random.normal(1, 0.5, size)
        spread = np.sqrt(intrinsic**2 * (1 - np.exp(-time)) + noise**2)
        frames.append(
            pd.DataFrame({"time": time, "x": random.normal(4 + (start - 4) * np.exp(-time / 2), spread)})
        )
    return pd.concat(frames, ignore_index=True)


def holds(fit, truth):
    return ((fit.parameters["low"] < truth) & (truth < fit.parameters["high"])).all()


def test_noise_is_told_apart_from_the_initial_spread(decay, tmp_path):
    fit = bfgrn.train("snapshot", decaying_cells(), system=decay)
    assert fit.trusted and holds(fit, [2, 0.5])
    assert fit.noise["noise"][0] == pytest.approx(0.2, rel=0.1)
    assert fit.population["initial_spread"][0] == pytest.approx(0.5, rel=0.1)

    assert list(fit.fitted) == ["time", "x"] and len(fit.fitted) == 2800
    np.testing.assert_allclose(fit.fitted["x"], 4 - 3 * np.exp(-decaying_cells()["time"] / 2), atol=0.04)

    fit.save(tmp_path / "run")
    cells = bfgrn.load(tmp_path / "run").predict(times=[2])
    assert cells.X.mean() == pytest.approx(4 - 3 / np.e, rel=0.02)
    assert cells.layers["bfgrn_noise_free"].std() == pytest.approx(0.5 / np.e, rel=0.1)
    moved = fit.predict(pd.DataFrame({"time": [1, 0], "x": [6.0, 4.0]}), times=[3])
    np.testing.assert_allclose(moved.layers["bfgrn_noise_free"].ravel(), [4 + 2 / np.e, 4], rtol=0.03)
    for other_scale in (decaying_cells() * [1, 1000], decaying_cells().eval("x = (x - x.mean()) / x.std()")):
        with pytest.raises(BfgrnError, match="another scale"):
            fit.predict(other_scale, times=[9])


@pytest.mark.parametrize("task", ["snapshot", "trajectory"])
def test_a_parameter_set_later_moves_the_initial_state(system_file, task):
    system = system_file("equations: {x: 2 - d * x}\ninitial: {x: x0}\ninfer: [d, x0]")
    cells = decaying_cells(noise=0.05, draw=lambda _, n: np.ones(n))
    table = cells if task == "snapshot" else cells.groupby("time", as_index=False).mean()
    fit, changed = bfgrn.train(task, table, system=system), {"parameters": {"x0": 10}}
    assert fit.predict(times=[2], **changed).X.mean() == pytest.approx(4 + 6 / np.e, rel=0.02)
    effect = bfgrn.analyze(fit, {"name": "knockout", "genes": ["x"], "end": 2}, **changed)
    assert effect.knockout["before"][0] == pytest.approx(4 + 6 / np.e, rel=0.02)


def test_the_jacobian_is_that_of_the_residuals(decay):
    settings = resolve({"task": {"name": "snapshot", "intrinsic_noise": True}, "system": decay})
    data, _ = SnapshotTask.prepare(read_data(decaying_cells(), settings.data), settings)
    problem = as_tensors(data.batch, "cpu")
    z = problem.cloud.space.centre + torch.tensor([[0.0], [0.3]])
    search = CloudSearch(problem, z, 128, 0)
    for search.stages in (0, 1):
        search._begin_stage()
        steps = 1e-5 * torch.eye(z.shape[1], dtype=z.dtype)
        central = torch.stack([search.residuals(z + step) - search.residuals(z - step) for step in steps], 1)
        torch.testing.assert_close(search.jacobian(z), central / 2e-5, rtol=1e-3, atol=1e-3)


def test_intrinsic_noise_is_inferred(decay):
    fit = bfgrn.train(
        "snapshot",
        decaying_cells(intrinsic=0.8, noise=0.01, draw=lambda _, n: np.ones(n)),
        system=decay,
        task={"intrinsic_noise": True},
    )
    assert fit.metrics["fits_data"] and holds(fit, [2, 0.5])
    assert fit.population["intrinsic_noise"][0] == pytest.approx(0.8, rel=0.1)


def test_an_initial_population_with_two_modes(decay):
    cells = decaying_cells(
        noise=0.05, draw=lambda random, n: random.choice([0.5, 7], n) + random.normal(0, 0.3, n)
    )
    fit = bfgrn.train("snapshot", cells, system=decay)
    assert fit.metrics["fits_data"]
    np.testing.assert_allclose(fit.parameters["estimate"], [2, 0.5], rtol=0.02)


def test_a_small_flat_initial_population_is_not_blamed_on_the_model(decay):
    design = {"snapshot_cells": 100, "times": [0, 1, 2, 4], "noise": 0.02}
    assert bfgrn.train("snapshot", system=decay, simulation=design).metrics["test_loss"] < 1.5


def test_replicates_that_differ_widen_the_intervals(decay):
    cells = pd.concat(
        decaying_cells(seed=k).assign(series=k).eval(f"x = x * {0.9 + 0.07 * k}") for k in range(4)
    )
    pooled, by_replicate = (
        bfgrn.train("snapshot", rows, system=decay) for rows in (cells.drop(columns="series"), cells)
    )
    width = [np.log(fit.parameters["high"] / fit.parameters["low"])[0] for fit in (pooled, by_replicate)]
    assert width[1] > 3 * width[0] and any("4 replicates" in line for line in by_replicate.verdict)


@pytest.mark.parametrize(("genes", "error"), [(["u", "v"], 0.01), (["u"], 0.05)])
def test_the_toggle_switch_with_unequal_parameters(genes, error):
    fit = bfgrn.train(
        "snapshot",
        system="toggle",
        parameters={"I_u": 0.51, "I_v": 0.49},
        simulation=TOGGLE | {"genes": genes},
    )
    assert fit.trusted and fit.metrics["parameter_error"] < error


def test_a_wrong_model_leads_the_verdict(system_file):
    fit = bfgrn.train(
        "snapshot", decaying_cells(), system=system_file("equations: {x: k - 0.05 * x}\ninfer: [k]")
    )
    assert not fit.metrics["fits_data"] and "does not fit" in fit.verdict[0]


def test_inputs_gaps_and_held_out_times(system_file):
    system = system_file(
        "equations: {x: k * dose - x, y: x - d * y}\nparameters: {k: 2, d: 0.7}\ninfer: [k, d]\ninputs: [dose]"
    )
    design = {
        "snapshot_cells": 300,
        "series": 2,
        "inputs": {"dose": [1, 3]},
        "end": 4,
        "points": 5,
        "noise": 0.1,
        "initial_normal": [1, 0.2],
    }
    cells = bfgrn.simulate(system, simulation=design)
    cells.X[::7, 0] = np.nan
    cells.X[cells.obs["time"] == 2] += 5
    fit = bfgrn.train("snapshot", cells, system=system, data={"holdout_times": [2]})
    assert fit.metrics["parameter_error"] < 0.01 and fit.metrics["holdout_w1"] == pytest.approx(5, rel=0.02)
    means = fit.fitted.query("time == 4").groupby("dose")["x"].mean()
    np.testing.assert_allclose(means, 2 * means.index + (1 - 2 * means.index) * np.exp(-4), rtol=0.02)
    query = pd.DataFrame({"time": 0, "dose": [10, 10], "lost": ["WT", "x"], "x": 1.0, "y": 1.0})
    moved = fit.predict(query, times=[30], data={"knockout_key": "lost"})
    np.testing.assert_allclose(moved.layers["bfgrn_noise_free"][:, 0], [20, 0], atol=0.2)
    own = fit.predict(times=[30])
    np.testing.assert_allclose(own.layers["bfgrn_noise_free"][:, 0], 2 * own.obs["dose"], atol=0.1)
    for condition, level in (({"inputs": {"dose": 10}}, 20), ({"knockout": ["x"]}, 0)):
        changed = fit.predict(times=[30], simulation=condition)
        np.testing.assert_allclose(changed.layers["bfgrn_noise_free"][:, 0], level, atol=0.2)


def test_the_papers_network_finds_the_parameter_by_itself(system_file):
    system = system_file("equations: {x: k - 0.5 * x}\nparameters: {k: 2}\ninfer: [k]")
    model = {"name": "paper", "bins": 20, "pde_points": 300, "initial_points": 50, "normalisation_points": 30}
    design = {"snapshot_cells": 5000, "end": 2, "points": 12, "initial_normal": [1, 0.8]}
    fit = bfgrn.train(
        "snapshot",
        system=system,
        simulation=design,
        model=model | {"weights": [1, 1, 10, 1], "learning_rate": 0.01},
        trainer={"max_epochs": 3},
    )
    assert fit.pinn_parameters["pinn"][0] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (lambda rows: rows.query("time == 0"), {}, "one time point"),
        (lambda rows: rows, {"data": {"holdout_times": [0]}}, "Hold out a later time"),
        (lambda rows: rows.assign(z=1.5), {}, "which the system lacks"),
        (lambda rows: rows, {"tissue": {"cells": 4}}, "tissue of 4 cells"),
        (
            lambda rows: rows.assign(arm="a"),
            {"data": {"condition_key": "arm"}},
            "does not use data.condition_key",
        ),
        (lambda rows: rows.assign(time=rows.index), {}, "form no populations"),
    ],
)
def test_bad_input_names_its_cause(decay, change, settings, cause):
    with pytest.raises(BfgrnError, match=cause):
        bfgrn.check("snapshot", change(decaying_cells()), system=decay, **settings)
