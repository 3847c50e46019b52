from pathlib import Path

import pandas as pd
import pytest
import yaml
from small_cases import arguments

import bfgrn

# The SLURM preset's resources, on submitit's local executor.
PRESET = yaml.safe_load((Path(__file__).parents[2] / "conf/hydra/launcher/slurm.yaml").read_text())
SLURM_ONLY = ("defaults", "max_num_timeout", "array_parallelism")
LAUNCHERS = {
    "joblib": ["hydra.launcher.n_jobs=2"],
    "submitit_local": [
        f"hydra.launcher.{key}={value}" for key, value in PRESET.items() if key not in SLURM_ONLY
    ],
}


def test_the_slurm_preset_composes(command):
    found = yaml.safe_load(command("train", "hydra/launcher=slurm", "--cfg", "hydra"))["hydra"]["launcher"]
    assert (
        found["_target_"].endswith("SlurmLauncher") and found["max_num_timeout"] == PRESET["max_num_timeout"]
    )


@pytest.mark.parametrize("name", LAUNCHERS)
def test_each_job_has_its_own_ranks_and_a_failure_stops_no_other(command, tmp_path, cases, name):
    launcher = [f"hydra/launcher={name}", *LAUNCHERS[name]]
    options = [*arguments(cases["classify"]), "trainer.max_epochs=2", "trainer.devices=2"]
    output = command("train", "-m", *options, *launcher, "model.head=0,5", "out=sweep", fails=True)
    assert "model.head=0 is not valid" in output
    jobs = bfgrn.collect(tmp_path / "sweep").jobs.set_index("status")
    assert sorted(jobs.index) == ["failed", "finished"]
    run = tmp_path / "sweep" / jobs.loc["finished", "folder"]
    assert "All 2 ranks ended with the same weights" in (run / "report.html").read_text(encoding="utf-8")
    assert bfgrn.load(run).module.head[0].out_features == 5


def test_jobs_in_one_process_each_start_their_own_ranks(command, tmp_path, cases):
    options = [*arguments(cases["impute"]), "trainer.max_epochs=2", "trainer.devices=2"]
    assert command("train", *options, "model.head=5,6", "out=sweep", "-m").count("All 2 ranks ended") == 2
    runs = sorted(path.parent for path in (tmp_path / "sweep").glob("*/status.json"))
    assert sorted(yaml.safe_load((run / "config.yaml").read_text())["model"]["head"] for run in runs) == [
        5,
        6,
    ]
    assert all(len(pd.read_csv(run / "history.csv")) == 2 for run in runs)
