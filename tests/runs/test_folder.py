import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bfgrn
from bfgrn import BfgrnError

TIMES = np.arange(8.0)
COURSE = pd.DataFrame({"time": TIMES, "x": 4 - 3 * np.exp(-TIMES / 2)})


def status(folder):
    return json.loads((folder / "status.json").read_text())["status"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_finished_run_is_replaced_only_when_asked(tmp_path, decay):
    out = tmp_path / "run"
    bfgrn.simulate(decay, out=out)
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(BfgrnError, match="overwrite=true"):
        bfgrn.train("trajectory", COURSE, system=decay, out=out)
    with pytest.raises(BfgrnError, match="would replace the input"):
        bfgrn.train("trajectory", out / "data.h5ad", system=decay, out=out, overwrite=True)
    with pytest.raises(BfgrnError, match="system lacks"):
        bfgrn.train("trajectory", COURSE.assign(y=1.5), system=decay, out=out, overwrite=True)
    assert contents(out) == before

    bfgrn.train("trajectory", COURSE, system=decay, out=out, overwrite=True)
    assert status(out) == "finished" and (out / "notes.txt").exists() and not (out / "data.h5ad").exists()
    again = bfgrn.train("trajectory", COURSE, system=decay, out=out, resume=True)
    np.testing.assert_allclose(again.parameters["estimate"], [2, 0.5], rtol=1e-5)
    with pytest.raises(BfgrnError, match="finished run"):
        bfgrn.train("trajectory", COURSE * 2, system=decay, out=out, resume=True)


def test_files_that_no_run_wrote_are_never_replaced(tmp_path, decay):
    (tmp_path / "data.csv").write_text("mine")
    with pytest.raises(BfgrnError, match="which no run wrote"):
        bfgrn.simulate(decay, out=tmp_path, overwrite=True)
    assert (tmp_path / "data.csv").read_text() == "mine"


def test_one_owner_at_a_time(tmp_path, decay):
    with FileLock(tmp_path / ".lock"), pytest.raises(BfgrnError, match="Another process"):
        bfgrn.simulate(decay, out=tmp_path)


def test_a_full_disk_leaves_no_partial_result(tmp_path, decay, monkeypatch):
    def fill_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("bfgrn.runs.folder.write_h5ad", fill_disk)
    with pytest.raises(BfgrnError, match="No space left"):
        bfgrn.simulate(decay, out=tmp_path / "run")
    assert status(tmp_path / "run") == "failed"
    assert [path.name for path in (tmp_path / "run").glob("[!.]*")] == ["status.json"]


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("$<>&\"'=é{}-β", min_size=1, max_size=6).map(lambda text: f"<b>{text}$x^"))
def test_any_name_survives_saving_and_stays_text(tmp_path, system_file, name):
    system = system_file(json.dumps({"equations": {name: f"k - d * `{name}`"}, "infer": ["k", "d"]}))
    fit = bfgrn.train("trajectory", COURSE.rename(columns={"x": name}), system=system)
    fit.save(tmp_path / "run", overwrite=True)
    loaded = bfgrn.load(tmp_path / "run")
    pd.testing.assert_frame_equal(loaded.parameters, fit.parameters)
    pd.testing.assert_frame_equal(loaded.predict(times=[3]).to_df(), fit.predict(times=[3]).to_df())
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page and "&lt;b&gt;" in page


FIXTURES = Path(__file__).with_name("models")


@pytest.mark.parametrize("folder", sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def test_stored_models_still_give_their_answers(folder):
    """These folders are never made again: they stand for what users have saved."""
    case = json.loads((folder / "expected.json").read_text())
    query = pd.DataFrame(case["query"]) if case["query"] else None
    answer = bfgrn.load(folder).predict(query, **case["settings"])
    values = answer.X if case["slot"] is None else {**answer.layers, **answer.obsm}[case["slot"]]
    np.testing.assert_allclose(
        np.asarray(values)[: len(case["values"])], case["values"], rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("weights.safetensors", lambda data: data[:-9], "cut off"),
        ("model.json", lambda data: data[:-9], "cut off"),
        ("model.json", lambda data: b'{"class_name": "Sequential"}', "not written by bfgrn"),
        ("model.json", lambda data: data.replace(b'"format_version": 1', b'"format_version": 99'), "Upgrade"),
        (
            "model.json",
            lambda data: data.replace(b'"trajectory"', b'"${oc.env:HOME}"'),
            r"no task '\$\{oc.env",
        ),
    ],
)
def test_a_damaged_model_says_so(tmp_path, name, damage, cause):
    folder = Path(shutil.copytree(FIXTURES / "v1_trajectory", tmp_path / "model"))
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(BfgrnError, match=cause):
        bfgrn.load(folder)
