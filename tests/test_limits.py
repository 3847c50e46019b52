"""Absurd sizes are refused in one line, before any memory or time is spent on them."""

import dataclasses
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bfgrn
from bfgrn.data import memory
from bfgrn.messages import BfgrnError
from bfgrn.settings import Settings, resolve, task_names, task_spec
from bfgrn.settings.analysis import ANALYSES

QUIET = {"progress_bar": False, "max_epochs": 1}
COURSES = {"system": "toggle", "simulation": {"end": 3, "points": 4}}
CLOUDS = {"system": "toggle", "simulation": {"end": 3, "points": 4, "snapshot_cells": 50}}


def whole_numbers(section):
    return [field.name for field in dataclasses.fields(section) if re.search(r"\bint\b", str(field.type))]


def every_size():
    """Each integer setting's key, and the other settings that it needs."""
    for group in ("simulation", "tissue", "trainer"):
        for key in set(whole_numbers(getattr(Settings(), group))) - {"edges", "shape"}:
            yield group, key, {}
    for name, analysis in ANALYSES.items():
        yield from (("analysis", key, {"analysis": {"name": name}}) for key in whole_numbers(analysis))
    for name in task_names():
        spec, task = task_spec(name), {"task": {"name": name}}
        yield from (("task", key, task) for key in whole_numbers(spec.task))
        for model in spec.models:
            yield from (
                ("model", key, task | {"model": {"name": model.name}}) for key in whole_numbers(model)
            )


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=2**31))


@pytest.mark.parametrize("size", [1e9, 10**9])
def test_every_size_has_a_limit(size):
    sizes = list(every_size())
    assert len(sizes) > 100
    for group, key, others in sizes:
        with pytest.raises(BfgrnError, match=rf"^{group}\.{key}=\S+ is not valid: the limit is [\d,]+\.$"):
            resolve(others | {group: others.get(group, {}) | {key: size}})


def test_the_command_line_refuses_in_one_line(command):
    output = command("simulate", "system=toggle", "simulation.points=1e9", fails=True)
    assert len(output.strip().splitlines()) == 1
    assert "simulation.points" in output and "the limit is 100,000,000" in output


@pytest.mark.parametrize(
    "tissue", ["cells: 1e9", "cells: 1000000000", "shape: [1e9, 2]", "shape: [2000, 2000]"]
)
def test_a_tissue_in_a_system_file(tissue, system_file):
    with pytest.raises(BfgrnError, match="limit is 2,500") as refusal:
        bfgrn.simulate(system_file(f"equations: {{x: -x}}\ntissue: {{{tissue}}}"))
    assert f"tissue.{tissue[:5]}" in str(refusal.value)


def test_a_long_range_is_never_made_a_list():
    with pytest.raises(BfgrnError, match=r"^times has 1,000,000,000 entries, and the limit is"):
        resolve({"times": range(10**9)})
    with pytest.raises(BfgrnError, match=r"^simulation\.times has"):
        bfgrn.simulate("toggle", simulation={"times": range(10**9)})


def test_a_stored_model_may_have_asked_for_no_limit():
    given = {
        "task": "classify",
        "model": {"epoch_size": 10**9, "patience": 10**9},
        "trainer": {"max_epochs": 10**9},
    }
    settings = resolve(given, stored=True)
    assert settings.model.epoch_size == settings.model.patience == settings.trainer.max_epochs == 10**8


def test_sizes_that_are_absurd_only_together():
    with pytest.raises(
        BfgrnError, match=r"limit is 500,000,000\. Lower simulation\.series or simulation\.points"
    ):
        bfgrn.simulate("toggle", simulation={"series": 10**5, "points": 10**5})
    with pytest.raises(BfgrnError, match=r"analysis\.range .* limit is 2,500"):
        bfgrn.analyze("stanoev", {"name": "bifurcation", "parameter": "cells", "range": [1, 1e9]})


@pytest.mark.parametrize(
    ("task", "settings", "key"),
    [
        ("trajectory", {**COURSES, "simulation": {"points": 10**8}}, "simulation.points"),
        ("trajectory", {**COURSES, "model": {"name": "paper", "width": 10**5}}, "model.width"),
        ("trajectory", {**COURSES, "model": {"name": "paper", "collocation_points": 10**8}}, "model.colloc"),
        ("snapshot", {**CLOUDS, "task": {"particles": 10**8}}, "task.particles"),
        ("snapshot", {**CLOUDS, "model": {"name": "paper", "bins": 10**5}}, "model.bins"),
        ("regress", {**COURSES, "task": {"simulations": 10**8}}, "task.simulations"),
        ("regress", {**COURSES, "model": {"width": 10**5}}, "model.width"),
        ("flow", {"model": {"batch_size": 10**8}}, "model.batch_size"),
        ("flow", {"model": {"name": "mlp", "head": 10**5}}, "model.head"),
        ("impute", {"model": {"width": 10**5}}, "model.width"),
    ],
)
def test_what_the_machine_cannot_hold_is_refused_before_training(task, settings, key, small_machine):
    cells = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
    source = None if "system" in settings else cells.assign(time=np.arange(60) % 2)
    with pytest.raises(BfgrnError, match=rf"(has 2 GB|limit is [\d,]+)\. Lower .*{key}"):
        bfgrn.check(task, source, **settings)


def test_predictions_and_designs_that_the_machine_cannot_hold(small_machine):
    fit = bfgrn.train("snapshot", **CLOUDS, task={"particles": 64}, trainer=QUIET)
    with pytest.raises(BfgrnError, match=r"100,000,000 rows .* Lower the number of times"):
        fit.predict(times=range(10**5))
    with pytest.raises(BfgrnError, match=r"Lower simulation\.points"):
        bfgrn.analyze("toggle", "design", simulation={"points": 10**8})
