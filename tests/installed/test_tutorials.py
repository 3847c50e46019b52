"""The demo and the tutorials as a user runs them: from an empty folder, in the environment at $BFGRN_ENV."""

import json
import os
import re
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from public_data import registry

ROOT = Path(__file__).parents[2]
HOST = "https://raw.githubusercontent.com"

pytestmark = pytest.mark.installed


@pytest.fixture
def run(tmp_path):
    programs = Path(os.environ["BFGRN_ENV"]) / "bin"
    environment = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
    }

    def run(language, code):
        program = {"sh": ["bash", "-euc"], "python": ["python", "-c"]}[language]
        done = subprocess.run([*program, code], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def mirror(public_data):
    """A loopback server that answers the registry's URLs from the folder of public data."""
    rows = [row for files in registry().values() for row in files.values()]
    files = {row["url"].removeprefix(HOST): public_data / row["set"] / row["file"] for row in rows}

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(files.get(path, public_data / "not in the registry"))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def follow(run, page, mirror="no server"):
    text = (ROOT / "docs" / "tutorials" / f"{page}.md").read_text(encoding="utf-8").replace(HOST, mirror)
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        assert "https:" not in code
        run(language, code)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_the_demo(run, tmp_path):
    assert not Path(run("python", "import bfgrn; print(bfgrn.__file__)").strip()).is_relative_to(ROOT)
    for line in re.findall(r"\$\(BIN\)/(bfgrn .*)", (ROOT / "Makefile").read_text(encoding="utf-8")):
        run("sh", line)
    assert metrics(tmp_path / "runs/demo/pinn")["parameter_error"] < 0.05
    assert metrics(tmp_path / "runs/demo/classify")["accuracy"] > 0.75


def test_intervals_widen_as_genes_are_hidden(run, tmp_path):
    follow(run, "parameters")
    every, one, bare = (
        pd.read_csv(tmp_path / "runs" / name / "parameters.csv") for name in ("all", "u", "bare")
    )
    np.testing.assert_allclose(every["estimate"], [2.4, 3.5, 2, 1], rtol=0.05)
    widening = (one["high"] - one["low"]) / (every["high"] - every["low"])
    assert (widening > [1, 1, 4, 4]).all()
    assert bare["identified"].tolist() == [True, True, False, False]


def test_a_circuit_of_ones_own(run, tmp_path):
    follow(run, "own-circuit")
    runs = tmp_path / "runs"
    np.testing.assert_allclose(
        pd.read_csv(runs / "fit/parameters.csv")["estimate"], [20, 16, 40, 0.2], rtol=0.05
    )
    assert set(pd.read_csv(runs / "states/steady_states.csv").query("stable")["label"]) == {
        "Gata1-high",
        "Spi1-high",
    }
    assert pd.read_csv(runs / "folds/bifurcations.csv")["kind"].tolist() == ["fold", "fold"]
    after = pd.read_csv(runs / "knockout/knockout.csv", index_col="gene")["after"]
    assert after.to_dict() == pytest.approx({"Gata1": 0, "Spi1": 80}, rel=0.02)


def test_an_atlas_labels_a_second_data_set(run, tmp_path, mirror):
    follow(run, "cell-types", mirror)
    atlas, query = (
        anndata.read_h5ad(tmp_path / "runs" / name / "predictions.h5ad").obs for name in ("types", "query")
    )
    assert (atlas.groupby("donor", observed=True)["bfgrn_split"].nunique() == 1).all()
    for published, label in (("B", "CD19+ B"), ("NK", "CD56+ NK")):
        assert (query["bfgrn_label"][query["published"] == published] == label).mean() > 0.6


def test_a_time_that_was_left_out(run, tmp_path, mirror):
    follow(run, "time-points", mirror)
    scores, jobs = metrics(tmp_path / "runs/flow"), pd.read_csv(tmp_path / "sweeps/transfer/summary/jobs.csv")
    assert scores["w1"] < 0.9 * scores["previous_w1"]
    assert jobs["w1"].tolist() == pytest.approx([scores["w1"]] * 2, rel=0.05)


def test_stable_edges_and_a_knockout(run, tmp_path, mirror):
    follow(run, "stable-edges", mirror)
    shortlist = pd.read_csv(tmp_path / "shortlist.tsv", sep="\t")
    assert shortlist["frequency"].tolist() == [1] * 10
    assert metrics(tmp_path / "runs/semrau")["fits_data"] == 1
    effects = pd.read_csv(tmp_path / "runs/semrau_knockout/knockout.csv", index_col="gene")
    assert effects["after"]["Esrrb"] == 0
    assert effects["change"].drop("Esrrb").min() < -0.05
