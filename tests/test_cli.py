import json
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import yaml

import bfgrn
from bfgrn.settings import resolve

CONF = Path(__file__).parents[1] / "conf"
PRESETS = [f"{path.parent.name}={path.stem}" for path in sorted(CONF.glob("*/*.yaml"))]


def test_simulate_check_train_predict_and_analyze(command, tmp_path):
    sim, fit = "my sim, é=[1]", "2024_01"
    command("simulate", "system=stanoev", "+parameters.a_u=2.2", "simulation.noise=0.05", f"out={sim}")
    arguments = ["task=trajectory", "system=stanoev", f"data.path={sim}/data.csv", "data.exact_start=true"]
    assert "288 measured values" in command("check", *arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == [sim]

    assert "The fit converged" in command("train", *arguments, f"out={fit}")
    run = tmp_path / fit
    parameters = pd.read_csv(run / "parameters.csv")
    assert list(parameters) == ["name", "estimate", "low", "high", "identified"]
    np.testing.assert_allclose(parameters["estimate"], [2.2, 3.5, 2, 1], rtol=0.05)
    assert json.loads((run / "metrics.json").read_text())["fits_data"] == 1
    assert list(yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))["inputs"]) == [
        f"{sim}/data.csv"
    ]
    assert sorted(path.name for path in (run / "model").iterdir()) == ["model.json", "weights.safetensors"]

    # The same seed in another process, through the Python twin, gives the same fit.
    twin = bfgrn.train(
        "trajectory", tmp_path / sim / "data.h5ad", system="stanoev", data={"exact_start": True}
    )
    np.testing.assert_allclose(twin.parameters["estimate"], parameters["estimate"], rtol=1e-9)
    command("predict", f"run={fit}", "times=[10,80]", "out=later")
    later = anndata.read_h5ad(tmp_path / "later" / "predictions.h5ad")
    np.testing.assert_allclose(later.X, twin.predict(times=[10, 80]).X, rtol=1e-6)

    command("analyze", f"run={fit}", "analysis=knockout", "analysis.genes=[u]", "out=ko")
    assert pd.read_csv(tmp_path / "ko" / "knockout.csv")["after"][1] == pytest.approx(
        parameters["estimate"][1], rel=1e-4
    )


def test_a_sweep_outlives_a_failed_job_and_skips_finished_ones(command, tmp_path, decay):
    sweep = [
        "train",
        "task=trajectory",
        f"system={decay}",
        "simulation.noise=-1,0.01,0.2",
        "seed=0,1",
        "out=sweep",
        "-m",
    ]
    command(*sweep, fails=True)
    assert command(*sweep, fails=True).count("is already finished") == 4
    assert "2 jobs did not finish" in command("collect", "run=sweep")
    jobs = pd.read_csv(tmp_path / "sweep" / "summary" / "jobs.csv")
    assert jobs["status"].value_counts().to_dict() == {"finished": 4, "failed": 2}
    errors = jobs.groupby("simulation.noise")["parameter_error"].mean()
    assert errors[0.01] < errors[0.2] / 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "needs task="),
        ("train task=trajectry", "Did you mean 'trajectory'"),
        ("train task=trajectory data.pth=x", "Did you mean 'data.path'"),
        ("train task=trajectory +data.pth=x", "Did you mean 'data.path'"),
        ("train task=trajectory model.starts=0", "model.starts=0 is not valid"),
        ("train -m task=trajectory seed=range(1000000000)", "the limit is 100,000"),
        ("train task=trajectory seed=1,2", "add -m"),
        ("train task=trajectory data.ignore=[a(", "Cannot read the argument"),
    ],
)
def test_mistakes_get_one_line(command, tmp_path, arguments, cause):
    output = command(*arguments.split(), fails=True)
    assert cause in output and len(output.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_dollar_braces_stay_text(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "leaked")
    name, path = "${oc.env:SECRET}", r"a\${seed}"
    pd.DataFrame({name: ["a", "b"] * 9, "${x}": 1.5, "u": np.arange(18) / 7}).to_csv(
        tmp_path / path, index=False
    )
    reading = ["task=classify", f"data.path={path}", f"data.label_key={name}"]
    for ignored in ("${x}", "[${x}]", "['${x}']", '"${x}"'):
        values = yaml.safe_load(
            command("check", *reading, f"data.ignore={ignored}", "--cfg", "job", "--resolve")
        )
        assert values["data"]["ignore"] in ("${x}", ["${x}"])
    assert f"data.label_key is '{name}'" in command("check", *reading, f"logger.project={name}")
    command("simulate", "-m", "system=toggle", "seed=1", f"out={name}")
    assert sorted(entry.name for entry in tmp_path.iterdir()) == [name, path]
    assert len(list((tmp_path / name).glob("*/status.json"))) == 1


def test_a_sweep_keeps_a_multirun_file_of_the_users(command, tmp_path):
    (tmp_path / "multirun.yaml").write_text("mine")
    assert "which no run wrote" in command("simulate", "-m", "system=toggle", "seed=0", "out=.", fails=True)
    assert (tmp_path / "multirun.yaml").read_text() == "mine"


def test_output_that_windows_redirects(command, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "Knocking out u" in command("analyze", "system=toggle", "analysis=knockout", "analysis.genes=[u]")


@pytest.mark.parametrize("arguments", [["--help"], ["train", "task=trajectory", "seed=x"]])
def test_help_and_mistakes_load_no_numerical_library(tmp_path, arguments):
    program = [sys.executable, "-X", "importtime", "-m", "bfgrn", *arguments]
    imports = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "hydra" in imports and not {"torch", "numpy", "pandas"} & set(imports.split())


def test_an_override_narrows_a_sweep_preset(command, tmp_path):
    command(
        "simulate", "sweep=snapshots", "simulation.points=4", "simulation.noise=0", "seed=0,1", "out=sweep"
    )
    assert len(list(tmp_path.glob("sweep/*/status.json"))) == 2


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_composes_into_valid_settings(command, preset):
    values = yaml.safe_load(command("train", preset, "--cfg", "job"))
    assert resolve(values).seed == values["seed"]
