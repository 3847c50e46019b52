"""Whichever file operation a run is stopped at, its folder holds the old results or the new ones."""

import json
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from itertools import count

import numpy as np
import pandas as pd
import pytest

import bfgrn
from bfgrn import BfgrnError

WATCHERS = []


def audit(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if WATCHERS and (writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")):
        WATCHERS[0](str(arguments[0]))


sys.addaudithook(audit)


@contextmanager
def before_each_change(folder, action):
    """`action` gets the number of each operation that is about to change `folder`, bar its lock."""
    numbers = count()
    WATCHERS.append(
        lambda path: path.startswith(str(folder)) and ".lock" not in path and action(next(numbers))
    )
    try:
        yield
    finally:
        WATCHERS.clear()


def results(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file() and path.name != "status.json")
    found = {path.relative_to(folder): path.read_bytes() for path in files}
    return {path: content for path, content in found.items() if path.parts[0] != "unfinished"}


@pytest.fixture
def runs(tmp_path, decay, monkeypatch):
    """An old run with a file of the user's, the fit that is to replace it, and the results of both."""
    monkeypatch.setattr("bfgrn.report.page.render_page", lambda title, result, config: config)
    course = pd.DataFrame({"time": range(8), "x": 4 - 3 * np.exp(-np.arange(8) / 2)})
    bfgrn.train("trajectory", course, system=decay, out=tmp_path / "old", task={"polish": False})
    fit = bfgrn.train("trajectory", course * 2, system=decay, logger="none", overwrite=True)
    (tmp_path / "old" / "model" / "notes.txt").write_text("mine")
    fit.save(shutil.copytree(tmp_path / "old", tmp_path / "new"), overwrite=True)
    old, new = results(tmp_path / "old"), results(tmp_path / "new")
    assert old.keys() - new.keys() and new.keys() - old.keys()
    return tmp_path / "old", fit, [old, new]


def outcome(folder, fit, wholes, decay):
    """0 for the old results and 1 for the new, after checking that they are protected and can be replaced."""
    assert any(results(folder).items() <= whole.items() for whole in wholes)  # never a mixture
    loaded = bfgrn.load(folder)
    found = wholes.index(results(folder))
    assert loaded.verdict == json.loads((folder / "model" / "model.json").read_text())["verdict"]
    with pytest.raises(BfgrnError, match="holds a run of `bfgrn train`"):
        bfgrn.simulate(decay, out=folder, overwrite=True)
    with pytest.raises(BfgrnError, match="holds a finished run"):
        fit.save(folder)
    assert results(folder) == wholes[found]
    fit.save(folder, overwrite=True)
    assert results(folder) == wholes[1] and not (folder / "unfinished").exists()
    return found


def test_killed_at_each_operation(runs, tmp_path, decay):
    folder, fit, wholes = runs
    states = []
    with before_each_change(folder, lambda n: states.append(shutil.copytree(folder, tmp_path / f"at{n}"))):
        fit.save(folder, overwrite=True)
    outcomes = [outcome(state, fit, wholes, decay) for state in states]
    assert outcomes == sorted(outcomes) and min(outcomes.count(0), outcomes.count(1)) > 10


@pytest.mark.parametrize(
    "error", [OSError(5, "Input/output error"), KeyboardInterrupt()], ids=["disk", "ctrl-c"]
)
def test_each_operation_fails_in_turn(runs, tmp_path, decay, error):
    old, fit, wholes = runs
    outcomes, operations = [], []
    with before_each_change(folder := shutil.copytree(old, tmp_path / "unbroken"), operations.append):
        fit.save(folder, overwrite=True)

    def fail(number):
        if number == len(outcomes):
            raise error

    for _ in operations:
        folder = shutil.copytree(old, tmp_path / f"at{len(outcomes)}")
        with before_each_change(folder, fail), suppress(BfgrnError, KeyboardInterrupt):
            fit.save(folder, overwrite=True)
        assert results(folder) in wholes  # without the help of a later command
        outcomes.append(outcome(folder, fit, wholes, decay))
    assert min(outcomes.count(0), outcomes.count(1)) > 10
