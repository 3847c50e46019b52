import json
import signal

import pandas as pd
import psutil
import pytest
import torch
from kill_and_resume import kill, outcome
from small_cases import arguments, train

from bfgrn import BfgrnError
from bfgrn.report.result import Result
from bfgrn.runs.checkpoints import WholeFiles

EPOCHS = {"max_epochs": 4}


class Stop(BaseException):
    pass


@pytest.fixture
def stop_after(monkeypatch):
    """Checkpoint every epoch, and break off once after the checkpoint of each of these epochs."""
    monkeypatch.setattr("bfgrn.runs.checkpoints.PAUSE", 0)
    monkeypatch.setattr("bfgrn.report.page.render_page", lambda *_: "")
    epochs, save = set(), WholeFiles.save_checkpoint

    def save_and_stop(self, checkpoint, *more, **options):
        save(self, checkpoint, *more, **options)
        if (epoch := checkpoint["epoch"] + 1) in epochs:
            epochs.remove(epoch)
            raise Stop

    monkeypatch.setattr(WholeFiles, "save_checkpoint", save_and_stop)
    return epochs


@pytest.mark.parametrize(
    "name", ["classify", "impute", "forecast", "flow", "regress", "trajectory_paper", "snapshot_paper"]
)
def test_a_resumed_run_ends_like_an_unbroken_one(cases, tmp_path, stop_after, monkeypatch, name):
    if name == "snapshot_paper":  # its scoring is a whole search, and changes no weight
        monkeypatch.setattr("bfgrn.pinn.snapshot.paper.PaperDensity.evaluate", lambda *_: Result())
    train(cases[name], trainer=EPOCHS, out=tmp_path / "unbroken")
    stop_after |= {1, 4}  # the last leaves only the scoring
    for _ in range(2):
        with pytest.raises(Stop):
            train(cases[name], trainer=EPOCHS, out=tmp_path / "run", resume=True)
    train(cases[name], trainer=EPOCHS, out=tmp_path / "run", resume=True)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")
    assert pd.read_csv(tmp_path / "run" / "history.csv")["epoch"].tolist() == [1, 2, 3, 4]


def test_two_processes_resume_and_leave_none_behind(cases, tmp_path, stop_after):
    options = {"trainer": EPOCHS | {"devices": 2}, "resume": True}
    train(cases["classify"], **options, out=tmp_path / "unbroken")
    stop_after.add(2)
    with pytest.raises(Stop):
        train(cases["classify"], **options, out=tmp_path / "run")
    assert not any("bfgrn.runs.worker" in child.cmdline() for child in psutil.Process().children())
    train(cases["classify"], **options, out=tmp_path / "run")
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


def test_a_run_that_stopped_early_trains_no_further(cases, tmp_path, stop_after):
    options = {"trainer": {"max_epochs": 60}, "model": {"patience": 1}}
    train(cases["classify"], **options, out=tmp_path / "unbroken")
    stop_after.add(last := len(pd.read_csv(tmp_path / "unbroken" / "history.csv")))
    with pytest.raises(Stop):
        train(cases["classify"], **options, out=tmp_path / "run")
    train(cases["classify"], **options, out=tmp_path / "run", resume=True)
    assert last < 60 and outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


def test_only_the_same_run_is_continued(cases, tmp_path, stop_after):
    options = {"trainer": EPOCHS, "out": tmp_path}
    stop_after.add(2)
    with pytest.raises(Stop):
        train(cases["classify"], **options, overwrite=True)
    assert torch.load(tmp_path / "unfinished" / "last.ckpt", weights_only=True)["epoch"] == 1
    with pytest.raises(BfgrnError, match="Add resume=true"):
        train(cases["classify"], **options)
    with pytest.raises(BfgrnError, match="settings or inputs differ"):
        train(cases["classify"], **options, resume=True, seed=1)
    fit = train(cases["classify"], **options, overwrite=True, resume=True)
    assert any("continues from" in finding.text for finding in fit.findings)


def test_ctrl_c_stops_the_run_and_still_works_afterwards(cases, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    monkeypatch.setattr("bfgrn.runs.tracking.Tracker.add_epoch", interrupt)
    with pytest.raises(SystemExit, match="1"):
        train(cases["classify"], out=tmp_path)
    assert json.loads((tmp_path / "status.json").read_text())["status"] == "failed"
    assert signal.getsignal(signal.SIGINT) == handler


def test_a_killed_process_fails_and_is_continued(cases, tmp_path):
    longer = {"trainer": {"max_epochs": 40}, "model": {"epoch_size": 256, "patience": 40}}
    options, out = arguments(cases["classify"] | longer), tmp_path / "run"
    assert kill(options, out, "while training", signal.SIGTERM) == (143, "failed")
    assert json.loads((out / "status.json").read_text())["error"] == "it was stopped"
    assert kill(options, out, "while training", signal.SIGKILL) == (-9, "running")
    (out / "unfinished" / "model").mkdir()  # as a kill while the results are written leaves it
    for folder in (out, tmp_path / "unbroken"):
        train(cases["classify"], **longer, out=folder, resume=True)
    assert outcome(out) == outcome(tmp_path / "unbroken")
