import json
import socket
import struct
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_cases import train

import bfgrn


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """wandb sees no login and no settings of whoever runs the tests."""
    for name in ("HOME", "WANDB_CONFIG_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("NETRC", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)


def records(file):
    """The records of an offline run. The file is a LevelDB log: blocks of 32 KiB, pieces with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pieces = file.read_bytes(), 7, b""
    while (place := place if -place % 32768 >= 7 else place + -place % 32768) < len(data):
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pieces, place = pieces + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(pieces)
            pieces = b""


def read_back(folder):
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    by_kind = {}
    for record in records(file):
        kind = record.WhichOneof("record_type")
        by_kind.setdefault(kind, []).append(getattr(record, kind))
    return by_kind


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_a_run_for_each_job_of_a_sweep(command, tmp_path, decay):
    options = ["task=trajectory", f"system={decay}", "logger=wandb", "logger.offline=true"]
    command("train", "-m", *options, "logger.log_model=true", "seed=0,1", "out=noise")
    ids = set()
    for seed, folder in enumerate(sorted((tmp_path / "noise").glob("*seed*"))):
        found = read_back(folder)
        run = found["run"][0]
        ids.add(run.run_id)
        assert (run.project, run.run_group, run.display_name) == ("bfgrn", "noise", folder.name)
        assert values(run.config.update)["seed"] == seed and found["exit"][0].exit_code == 0

        *epochs, last = (values(row.item) for row in found["history"])
        history = pd.read_csv(folder / "history.csv")
        assert {"ode_loss", "data_loss", "parameters/k"} < set(history)
        np.testing.assert_allclose(pd.DataFrame(epochs)[history.columns], history)
        assert epochs[-1]["parameters/k"] == pytest.approx(2, rel=0.01)

        summary = {key: value for row in found["summary"] for key, value in values(row.update).items()}
        assert json.loads((folder / "metrics.json").read_text()).items() <= summary.items()
        (files,) = folder.glob("wandb/offline-run-*/files")
        table = json.loads((files / last["tables/parameters.path"]).read_text())
        np.testing.assert_allclose([row[1] for row in table["data"]], [2, 0.5], rtol=0.01)
        images = [path for key, path in last.items() if key.startswith("figures/") and key.endswith(".path")]
        assert images and all((files / path).read_bytes().startswith(b"\x89PNG") for path in images)
        (model,) = (artifact for artifact in found["artifact"] if artifact.type == "model")
        assert sorted(entry.path for entry in model.manifest.contents) == [
            "model.json",
            "weights.safetensors",
        ]
    assert len(ids) == 2


def test_the_model_is_sent_only_on_request(cases, tmp_path):
    logger = {"name": "wandb", "offline": True}
    train(cases["classify"], trainer={"max_epochs": 2}, logger=logger, out=tmp_path / "run")
    found = read_back(tmp_path / "run")
    assert "model" not in {artifact.type for artifact in found["artifact"]}
    assert "val_loss" in values(found["history"][0].item)


def test_a_record_lies_in_its_run_and_shows_no_unused_column(command, tmp_path, decay):
    course = pd.DataFrame({"time": range(8), "x": 4 - 3 * np.exp(-np.arange(8) / 2), "series": "flask-7"})
    course.assign(patient="record-0012345", name="Subject 99", age=87.654).to_csv(
        tmp_path / "t.csv", index=False
    )
    options = ["task=trajectory", f"system={decay}", "data.path=t.csv", "logger=wandb", "logger.offline=true"]
    command("train", *options, "logger.log_model=true", "out=run")
    run = tmp_path / "run"

    def holding(text):
        return {path.name for path in run.rglob("*") if path.is_file() and text in path.read_bytes()}

    for private in (b"record-0012345", b"Subject 99", b"87.654"):
        assert holding(private) == {"fitted.csv"}
    assert "report.html" in holding(b"flask-7") and any(".table.json" in name for name in holding(b"flask-7"))
    assert "report.html" in holding(b"<th>name</th>")  # the names of the parameters
    entries = [entry for artifact in read_back(run)["artifact"] for entry in artifact.manifest.contents]
    files = [Path(entry.local_path) for entry in entries]
    assert files and all(file.is_file() and file.is_relative_to(run) for file in files)
    assert all(path.resolve().is_relative_to(run) for path in run.rglob("*"))
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file() and "wandb" in str(path)]


def test_a_missing_login_fails_before_any_work_or_request(command, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.delenv("WANDB_MODE")
        output = command(
            "train", "task=classify", "data.path=absent.csv", "logger=wandb", "out=run", fails=True
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "wandb login" in output and "logger.offline=true" in output and len(output.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_the_default_logger_never_imports_wandb(tmp_path, decay, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    bfgrn.train("trajectory", system=decay, out=tmp_path / "run")
    assert pd.read_csv(tmp_path / "run" / "history.csv")["parameters/d"].iloc[-1] == pytest.approx(
        0.5, rel=0.01
    )
