"""The compiled solver as a program: batches, threads, interruption and its cache."""

import _thread
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bfgrn.solve import machine, ode
from bfgrn.solve.model import model_of
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.system import System
from bfgrn.systems.tissue import Tissue

SYSTEM = System(
    {"x": "u + 3 * inhibit(y, 2) * (t < delay) - x", "y": "k * (x^2 - y)"},
    infer=("k", "delay", "gain"),
    inputs=("u",),
    observables={"signal": "gain * y"},
)


def batch(count):
    """Series that differ in all they can, some of them stiff."""
    random = np.random.default_rng(0)
    since = np.cumsum(random.random((count, 3)), axis=1)
    since[::2, 2] = np.inf
    levels = random.random((count, 4, 1, 1))
    conditions = Conditions(since, levels[:, 1:], levels[:, 0], random.random(count) < 0.5)
    times = np.c_[np.sort(5 * random.random((count, 4))), np.full(count, np.inf)]
    values = np.c_[10 ** random.uniform(-1, 5, count), 3 * random.random((count, 2))]
    moves = random.random((count, 1, 7, 2)) * (random.random((count, 1, 7, 1)) < 0.5)
    moves[:, :, :3] = 0
    return conditions, times, random.random((count, 1, 2)), values, moves


def solved(conditions, times, start, values, moves):
    return ode.solve(SYSTEM, conditions, times, start, values, directions=(moves, values))


def test_a_series_is_the_same_alone_and_on_any_thread(monkeypatch):
    parts = batch(60)
    alone = [solved(*(part[n : n + 1] for part in parts)) for n in range(60)]
    monkeypatch.setattr(ode, "thread_count", lambda: 3)
    with ThreadPoolExecutor(3) as pool:
        for together in pool.map(lambda _: solved(*parts), range(3)):
            np.testing.assert_array_equal(together.states, [each.states[0] for each in alone])
            np.testing.assert_array_equal(together.slopes, [each.slopes[0] for each in alone])
    assert not together.slopes[:, :, :, 2].any()


def test_the_first_series_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(ode, "thread_count", lambda: 3)
    start = np.r_[np.full(500, 0.1), 2, 4, 8].reshape(-1, 1, 1)
    with pytest.raises(ode.SolverError, match=r"blows up at t = 0\.5"):
        ode.solve(System({"x": "x^2"}), Conditions.constant(start[..., :0]), np.ones(1), start, np.zeros(0))


def test_no_series_and_no_times():
    conditions, times, start, values, moves = parts = batch(2)
    assert solved(*(part[:0] for part in parts)).slopes.shape == (0, 5, 1, 7, 2)
    assert solved(conditions, times[:, :0], start, values, moves).states.shape == (2, 0, 1, 2)


@pytest.mark.parametrize(
    ("index", "spoil"),
    [(1, np.fliplr), (1, lambda times: times * np.nan), *((i, lambda part: part[:2]) for i in range(1, 5))],
)
def test_arrays_that_do_not_fit_are_refused(index, spoil):
    parts = list(batch(3))
    parts[index] = spoil(parts[index])
    with pytest.raises(ValueError, match=r"ascending|broadcast"):
        solved(*parts)


def test_copies_of_a_system_share_their_machine_code():
    assert model_of(SYSTEM.with_values(np.ones(3))) is model_of(SYSTEM)


@pytest.mark.parametrize("density", [None, 0.02, 0.5])
def test_stiff_tissues_of_any_shape(density):
    random = np.random.default_rng(0)
    pairs = np.argwhere(np.triu(random.random((60, 60)) < (density or 0), 1)).tolist()
    tissue = Tissue(60, density and tuple(map(tuple, pairs)))
    system, start = System({"x": "1e6 * (neighbors(x) - x) - x"}, tissue=tissue), random.random((1, 60, 1))
    found = ode.solve(system, Conditions.constant(start[..., :0]), np.ones(1), start, np.zeros(0)).states
    mixed = np.linalg.matrix_power(tissue.averaging, 2**20) @ start[0]
    np.testing.assert_allclose(found[0, 0], mixed / np.e, rtol=1e-6)


def test_ctrl_c_ends_a_long_call(monkeypatch, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    monkeypatch.setattr(ode, "thread_count", lambda: 2)
    system, start = System({"x": "y", "y": "-x"}, tissue=Tissue(1000)), np.ones((2, 1000, 2))
    problem = system, Conditions.constant(start[..., :0]), np.arange(100) * 1e3, start, np.zeros(0)
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        (timer := threading.Timer(0.2, _thread.interrupt_main)).start()
        ode.solve(*problem)  # would take minutes
    timer.join()
    assert threading.active_count() <= threads


def test_a_later_process_needs_no_compiler_and_may_fork():
    solved(*batch(1))
    script = """
import logging, os, sys
import numpy as np
from bfgrn.solve.ode import Conditions, System, solve
logging.basicConfig(level="INFO")
start = np.ones((5000, 1, 1))
def run():
    return solve(System({"x": "-x"}), Conditions.constant(start[..., :0]), np.ones(1), start, np.zeros(0)).states
loaded = set(sys.modules)
first = run()
assert "numba" not in sys.modules.keys() - loaded
if hasattr(os, "fork"):
    if not os.fork():
        os._exit(int((run() != first).any()))
    assert os.wait()[1] == 0
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert (done.returncode, done.stderr) == (0, "")


def test_damaged_code_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("BFGRN_CACHE_DIR", str(tmp_path))
    machine._write("solver.bin", b"machine code")
    assert machine._read("solver.bin") == b"machine code"
    (stored,) = tmp_path.iterdir()
    stored.write_bytes(stored.read_bytes()[:-1])
    assert machine._read("solver.bin") is None


@pytest.mark.skipif(sys.platform == "win32", reason="has no shared temporary folder")
def test_without_a_home_the_code_is_kept_in_a_private_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("BFGRN_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(machine.tempfile, "tempdir", str(tmp_path))
    machine._write("solver.bin", b"machine code")
    assert machine._read("solver.bin") == b"machine code"
    next(tmp_path.glob("bfgrn-*")).chmod(0o777)
    assert machine._read("solver.bin") is None
