"""Every task and analysis from input to report, without a warning. It is the core of `make test-versions`."""

import warnings

import numpy as np
import pytest
from small_cases import cases, train

import bfgrn

TASKS = ["classify", "impute", "forecast", "flow", "regress", "trajectory", "snapshot", "topology"]


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=FutureWarning)
        warnings.filterwarnings("error", module="bfgrn")
        yield


@pytest.mark.parametrize("name", TASKS)
def test_a_saved_model_predicts_as_the_trained_one(tmp_path, name):
    case = cases(tmp_path)[name]
    fit = train(case, trainer={"max_epochs": 2}, out=tmp_path / "run")
    query = {"times": [1, 2]} if name not in ("classify", "impute", "regress") else {}
    if name == "regress":
        query["data"] = bfgrn.simulate("toggle", simulation=case["simulation"])
    elif name in ("classify", "impute", "forecast"):
        query["data"] = case["data"]["path"]
    elif name == "flow":
        query = {"data": case["data"]["path"], "times": [3]}
    source = query.pop("data", None)
    first = fit.predict(source, **query)
    second = bfgrn.predict(tmp_path / "run", source, **query, out=tmp_path / "predicted")
    values = [
        found.obsm["bfgrn_probabilities"] if name == "classify" else found.X for found in (first, second)
    ]
    assert np.isfinite(values[0]).all()
    np.testing.assert_allclose(*values, rtol=1e-5, atol=1e-6)
    bfgrn.load(tmp_path / "run").save(tmp_path / "run", overwrite=True)
    assert "<img" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8") or name == "regress"


def test_the_command_line_sweeps_and_collects(command, decay):
    output = command("train", "-m", "task=trajectory", f"system={decay}", "seed=0,1", "out=sweep")
    output += command("collect", "run=sweep")
    assert output.count("The fit converged") == 2 and "2 of 2 jobs" in output and "Warning" not in output


def test_the_example_and_an_analysis(tmp_path):
    checked = bfgrn.check("classify", data={"example": "pbmc68k_reduced", "label_key": "bulk_labels"})
    assert any("Split by cells" in finding.text for finding in checked.findings)
    assert bfgrn.analyze("toggle", "steady_states", out=tmp_path).steady_states["stable"].sum() == 2
