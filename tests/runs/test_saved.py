"""Models that users have stored, whole and damaged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bfgrn
from bfgrn import BfgrnError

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
