import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from small_cases import arguments, train

import bfgrn
from bfgrn import BfgrnError, keys
from bfgrn.runs.launcher import launched_by
from bfgrn.settings import TrainerSettings

# Without noise, and with classes that weigh the same, two half batches give the whole batch's gradient.
PLAIN = {"epoch_size": 256, "dropout": 0.0, "masking": 0.0, "noise": 0.0, "balance": 0.0}
SHORT = {"max_epochs": 3}


@pytest.fixture(scope="module")
def plain(cases):
    """The command's arguments, and the fit of one process."""
    case = cases["classify"] | {"model": PLAIN, "trainer": SHORT}
    return arguments(case), train(case)


def assert_trained_like(folder, alone):
    weights = bfgrn.load(folder).module.state_dict()
    assert "backbone.graphs.0.norm.running_var" in weights
    torch.testing.assert_close(weights, alone.module.state_dict(), rtol=1e-3, atol=1e-3)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def test_two_processes_train_the_model_of_one(command, tmp_path, cases, plain):
    options, alone = plain
    output = command("train", *options, "trainer=ddp", "trainer.accelerator=cpu")
    assert "All 2 ranks ended with the same weights" in output and output.count("Read 301 rows") == 1
    (run,) = (tmp_path / "runs").iterdir()
    assert_trained_like(run, alone)

    given = pd.read_csv(cases["classify"]["data"]["path"])
    saved, again = anndata.read_h5ad(run / "predictions.h5ad"), bfgrn.load(run).predict(given)
    assert saved.obs["kind"].tolist() == given["kind"].tolist()
    np.testing.assert_allclose(saved.obsm[keys.PROBABILITIES], again.obsm[keys.PROBABILITIES], atol=1e-6)
    is_right = again.obs[keys.LABEL].to_numpy() == given["kind"].to_numpy()
    accuracy = is_right[saved.obs[keys.SPLIT] == "test"].mean()
    assert json.loads((run / "metrics.json").read_text())["accuracy"] == pytest.approx(accuracy)


def test_torchrun(tmp_path, plain):
    options, alone = plain
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    subprocess.run(
        [*torchrun, *address, "-m", "bfgrn", "train", *options], cwd=tmp_path, check=True, timeout=300
    )
    (run,) = (tmp_path / "runs").iterdir()  # although each rank reads the clock for its own default
    assert_trained_like(run, alone)


def test_two_nodes_under_slurm(tmp_path, plain):
    options, alone = plain
    program = [Path(sys.executable).with_name("bfgrn"), "train", *options, "trainer.num_nodes=2", "out=run"]
    slurm = {
        "SLURM_NTASKS": "2",
        "SLURM_NNODES": "2",
        "SLURM_NODELIST": "127.0.0.1",
        "MASTER_PORT": free_port(),
    }
    ranks = [
        subprocess.Popen(program, cwd=tmp_path, env=os.environ | slurm | {"SLURM_PROCID": rank})
        for rank in "01"
    ]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    assert_trained_like(tmp_path / "run", alone)


def test_python_shares_data_in_memory_with_a_task_that_draws_its_own_batches(cases):
    table = pd.read_csv(cases["flow"]["data"]["path"]).drop(columns="kind")
    fit = bfgrn.train("flow", table, model={"epoch_size": 256}, trainer=SHORT | {"devices": 2})
    assert any("All 2 ranks ended with the same weights" in finding.text for finding in fit.findings)
    assert fit.module.options.batch_size == fit.module.settings.model.batch_size / 2


def test_a_small_fit_says_that_it_uses_one_device(decay):
    fit = bfgrn.train("trajectory", system=decay, trainer={"devices": 2, "precision": "bf16-mixed"})
    assert any("uses one device and full precision" in finding.text for finding in fit.findings)
    np.testing.assert_allclose(fit.parameters["estimate"], [2, 0.5], rtol=1e-4)


def test_mixed_precision_stays_close(cases, plain):
    full = plain[1].predictions.obsm[keys.PROBABILITIES]
    fit = train(cases["classify"], model=PLAIN, trainer=SHORT | {"precision": "bf16-mixed"})
    assert 0 < np.abs(fit.predictions.obsm[keys.PROBABILITIES] - full).max() < 0.05


def test_a_batch_script_without_srun_trains_alone(monkeypatch, decay):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_NNODES": "1"}.items():
        monkeypatch.setenv(name, value)
    assert bfgrn.train("trajectory", system=decay).metrics["converged"] == 1
    assert launched_by(TrainerSettings(devices="auto")) == (0, 4, 1)
    with pytest.raises(BfgrnError, match=r"srun started 4 processes on 1 nodes, but trainer.devices=2"):
        launched_by(TrainerSettings(devices=2))


def test_devices_that_are_not_there(cases):
    with pytest.raises(BfgrnError, match="needs torchrun or srun"):
        train(cases["classify"], trainer={"num_nodes": 2})
    with pytest.raises(BfgrnError, match=r"no such device|99 GPUs are asked for"):
        train(cases["classify"], trainer={"accelerator": "gpu", "devices": 99})
