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


def edits(value, depth=3):
    """Copies of a JSON value, each with one part dropped, shortened or replaced."""
    if isinstance(value, dict) and depth:
        for key, part in value.items():
            yield {name: other for name, other in value.items() if name != key}
            yield from (value | {key: edited} for edited in edits(part, depth - 1))
    elif isinstance(value, list) and value:
        yield value[:-1]
    yield 10**9 if isinstance(value, int) else "edited"


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("v2*")), ids=lambda folder: folder.name)
def test_every_edit_of_a_model_is_refused(folder, tmp_path):
    copy = Path(shutil.copytree(folder, tmp_path / "model"))
    description = json.loads((folder / "model.json").read_text())
    for edited in [*edits(description), description | {"format_version": 1}]:
        (copy / "model.json").write_text(json.dumps(edited))
        with pytest.raises(BfgrnError, match=r"\A.*(edited|Upgrade).*\Z"):
            bfgrn.load(copy)
    (copy / "model.json").write_text(json.dumps(description, indent=4))
    assert bfgrn.load(copy).verdict == description["verdict"]


@pytest.mark.parametrize("name", ["v1_classify", "v1_trajectory"])
@pytest.mark.filterwarnings("ignore")
def test_no_edit_of_a_model_without_a_checksum_ends_in_a_traceback(name, tmp_path):
    copy = Path(shutil.copytree(FIXTURES / name, tmp_path / "model"))
    case, refused = json.loads((copy / "expected.json").read_text()), []
    for edited in edits(json.loads((copy / "model.json").read_text())):
        (copy / "model.json").write_text(json.dumps(edited))
        try:
            bfgrn.predict(copy, pd.DataFrame(case["query"]) if case["query"] else None, **case["settings"])
        except BfgrnError as error:
            refused.append(str(error))
    assert len(refused) > 50 and not any("\n" in message for message in refused)
