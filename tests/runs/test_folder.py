import fcntl
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from small_cases import train

import bfgrn
from bfgrn import BfgrnError
from bfgrn.io.writing import write_h5ad
from bfgrn.runs.lock import locked

TIMES = np.arange(8.0)
COURSE = pd.DataFrame({"time": TIMES, "x": 4 - 3 * np.exp(-TIMES / 2)})


def status(folder):
    return json.loads((folder / "status.json").read_text())["status"]


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def fit_into(decay):
    return lambda out, course=COURSE, **more: bfgrn.train("trajectory", course, system=decay, out=out, **more)


def test_a_finished_run_is_replaced_only_when_asked(tmp_path, fit_into):
    fit_into(out := tmp_path / "run")
    (out / "unfinished").mkdir()
    mine = ["notes.txt", "model/NOTES.txt", "unfinished/best.ckpt"]
    for name in mine:
        (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(BfgrnError, match="overwrite=true"):
        fit_into(out)
    with pytest.raises(BfgrnError, match="would replace the input"):
        fit_into(out, out / "fitted.csv", overwrite=True)
    with pytest.raises(BfgrnError, match="system lacks"):
        fit_into(out, COURSE.assign(y=1.5), overwrite=True)
    with pytest.raises(BfgrnError, match="settings or inputs differ"):
        fit_into(out, COURSE * 2, resume=True)
    np.testing.assert_allclose(fit_into(out, resume=True).parameters["estimate"], [2, 0.5], rtol=1e-5)
    assert contents(out) == before

    fit_into(out, COURSE.assign(x=2 * COURSE["x"]), logger="none", overwrite=True)
    assert status(out) == "finished" and set(contents(out)) == set(before) - {"history.csv"}
    np.testing.assert_allclose(bfgrn.load(out).parameters["estimate"], [4, 0.5], rtol=1e-5)


def test_no_command_replaces_a_run_of_another(tmp_path, decay, fit_into, command):
    fit = fit_into(out := tmp_path / "runs" / "summary")
    before, options = contents(out), {"out": out, "overwrite": True}
    for other in (
        lambda: bfgrn.simulate(decay, **options),
        lambda: bfgrn.predict(out, times=[1], **options),
        lambda: fit.predict(times=[1], **options),
        lambda: bfgrn.analyze(fit, "steady_states", **options),
    ):
        with pytest.raises(BfgrnError, match="holds a run of `bfgrn train`"):
            other()
    assert "holds a run of `bfgrn train`" in command("collect", "run=runs", fails=True)
    assert contents(out) == before


def test_a_model_that_was_moved_away_and_linked_is_kept(tmp_path, fit_into):
    fit_into(out := tmp_path / "run")
    (out / "model").symlink_to((out / "model").rename(tmp_path / "archive"))
    before = contents(tmp_path / "archive")
    with pytest.raises(BfgrnError, match="which no run wrote"):
        fit_into(out, COURSE * 2, overwrite=True)
    with pytest.raises(BfgrnError, match="keeps its work"):
        bfgrn.predict(out, times=[1], out=out / "unfinished")
    assert contents(tmp_path / "archive") == before


def test_jobs_of_two_commands_are_collected(tmp_path, decay, fit_into):
    fit_into(tmp_path / "a")
    bfgrn.simulate(decay, out=tmp_path / "b")
    assert len(bfgrn.collect(tmp_path, out=tmp_path / "summary").jobs) == 2


def test_the_model_being_read_is_not_replaced(tmp_path, cases):
    options = {"trainer": {"max_epochs": 1}, "out": tmp_path}
    train(cases["impute"], **options)
    with pytest.raises(BfgrnError, match="would replace the input"):
        train(cases["classify"], **options, pretrained=tmp_path, overwrite=True)


def test_saving_a_fit_onto_its_own_run_loses_nothing(tmp_path, fit_into):
    fit = fit_into(out := tmp_path / "run")
    before = contents(out)
    bfgrn.load(out).save(out, overwrite=True)
    assert contents(out) == before
    fit.save(out, overwrite=True)
    assert contents(out).keys() == before.keys() and contents(out)["history.csv"] == before["history.csv"]


def test_resume_gives_python_the_finished_result_of_the_same_model_only(tmp_path, decay, fit_into):
    fit, options = fit_into(None), {"resume": True}
    for name, call in {
        "a": lambda **more: bfgrn.simulate(decay, simulation={"noise": 0.1}, **more).X,
        "b": lambda **more: fit.predict(times=[1], **more).X,
        "c": lambda **more: bfgrn.analyze(fit, "steady_states", **more).steady_states,
    }.items():
        first = call(out=tmp_path / name, **options)
        written = (tmp_path / name / "status.json").stat().st_mtime_ns
        np.testing.assert_array_equal(call(out=tmp_path / name, **options), first)
        assert (tmp_path / name / "status.json").stat().st_mtime_ns == written
    with pytest.raises(BfgrnError, match="inputs differ"):
        fit_into(None, COURSE * 2).predict(times=[1], out=tmp_path / "b", **options)


def test_a_file_that_a_system_refers_to_is_an_input(tmp_path, system_file):
    system = system_file("equations: {x: 1 - x + 0.5 * neighbors(x)}\ntissue: {edges: pairs.csv}")
    (tmp_path / "pairs.csv").write_text("0,1\n1,2\n")
    bfgrn.simulate(system, out=tmp_path / "run")
    (tmp_path / "pairs.csv").write_text("0,1\n1,2\n2,3\n")
    with pytest.raises(BfgrnError, match="inputs differ"):
        bfgrn.simulate(system, out=tmp_path / "run", resume=True)


def test_a_file_that_an_h5ad_links_to_is_an_input(tmp_path, fit_into):
    adata = anndata.AnnData(
        COURSE[["x"]].to_numpy(), COURSE[["time"]].rename(index=str), {"var_names": ["x"]}
    )
    for name in ("a.h5ad", "b.h5ad"):
        write_h5ad(adata, tmp_path / name)
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        del file["X"]
        file["X"] = h5py.ExternalLink("b.h5ad", "X")
    fit_into(tmp_path / "run", tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "b.h5ad", "r+") as file:
        file["X"][0] = 2
    with pytest.raises(BfgrnError, match="inputs differ"):
        fit_into(tmp_path / "run", tmp_path / "a.h5ad", resume=True)


def test_a_run_of_release_0_2_is_known_again_and_protected(tmp_path, decay, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).with_name("run_0_2"), tmp_path, dirs_exist_ok=True)
    before, options = contents(tmp_path / "run"), {"system": "decay.yaml", "out": "run"}
    assert bfgrn.train("trajectory", "course.csv", **options, resume=True).trusted
    with pytest.raises(BfgrnError, match="holds a run of `bfgrn train`"):
        bfgrn.simulate(**options, overwrite=True)
    assert contents(tmp_path / "run") == before
    bfgrn.train("trajectory", "course.csv", **options, overwrite=True)
    assert contents(tmp_path / "run")["model/model.json"] != before["model/model.json"]


def test_files_that_no_run_wrote_are_never_replaced(tmp_path, decay):
    (tmp_path / "data.csv").write_text("mine")
    with pytest.raises(BfgrnError, match="which no run wrote"):
        bfgrn.simulate(decay, out=tmp_path, overwrite=True)
    assert (tmp_path / "data.csv").read_text() == "mine"


def test_one_owner_at_a_time(tmp_path, decay):
    with locked(tmp_path), pytest.raises(BfgrnError, match="Another process"):
        bfgrn.simulate(decay, out=tmp_path)


@pytest.mark.parametrize("number", [37, 524])
def test_a_file_system_without_locks(tmp_path, decay, fit_into, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "No locks available")

    class WithoutLocks(h5py.File):
        def __init__(self, name, *more, **options):
            if isinstance(name, str | os.PathLike) and options.get("locking") is not False:
                refuse()
            super().__init__(name, *more, **options)

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr("bfgrn.io.hdf5.h5py", SimpleNamespace(**vars(h5py) | {"File": WithoutLocks}))
    bfgrn.simulate(decay, out=tmp_path / "made")
    (tmp_path / ".owner").write_text(f"{os.getpid()} another-node 1.0")
    assert fit_into(tmp_path, tmp_path / "made" / "data.h5ad").trusted
    with locked(tmp_path), pytest.raises(BfgrnError, match="Another process"):
        fit_into(tmp_path, overwrite=True)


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
