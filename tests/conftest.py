import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run in parallel workers, and small models are fastest on one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["WANDB_MODE"] = "offline"

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def command(tmp_path):
    """Run the installed `bfgrn` command in an empty folder and check its exit status."""

    def run(*arguments, fails=False):
        program = Path(sys.executable).with_name("bfgrn")
        done = subprocess.run([program, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
        output = done.stdout + done.stderr
        assert (done.returncode != 0) == fails, output
        assert "Traceback" not in output, output
        return output

    return run


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. Tests never download them."""
    if "BFGRN_DATA" not in os.environ:
        pytest.skip("needs the public data sets: set BFGRN_DATA to the folder that holds them")
    return Path(os.environ["BFGRN_DATA"]).expanduser().resolve()


@pytest.fixture
def system_file(tmp_path):
    """Write the text of a system file, and return its path."""

    def write(text, name="system.yaml"):
        (tmp_path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return str(tmp_path / name)

    return write


@pytest.fixture
def decay(system_file):
    """A gene whose course has the closed form k/d + (x0 - k/d) exp(-d t)."""
    return system_file("equations: {x: k - d * x}\nparameters: {k: 2, d: 0.5}\ninfer: [k, d]", "decay.yaml")
