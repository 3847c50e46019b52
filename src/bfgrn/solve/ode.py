"""Solutions of a system under given conditions, and their sensitivities. `docs/solver.md` has the method."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from bfgrn.messages import BfgrnError
from bfgrn.solve import layout, machine
from bfgrn.solve.model import Model, model_of
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.system import System

ADVICE = "Check that each equation has a decay term, and the signs and sizes of the parameters."
FAILURES = {
    layout.UNDEFINED: "A rate or a state has no finite value {when}. Check for a division by 0, and the sizes of "
    "the parameters and the initial values.",
    layout.BLOWS_UP: f"The solution blows up {{when}}. {ADVICE}",
    layout.TOO_FAST: f"The solution changes too fast to follow {{when}}. {ADVICE} For a long oscillation, ask for "
    "more times.",
    layout.CHATTERS: "A switch or an event flips back and forth without end {when}. Write a threshold that a gene "
    "is held at as a steep activate() or inhibit().",
    layout.RESTLESS: "The system reaches no steady state {steady}: it oscillates, drifts or blows up. Give a finite "
    "time, or check that each equation has a decay term.",
}
FIRST_EFFORT = 100_000  # numbers times steps: about a millisecond, after which threads are worth starting


class SolverError(BfgrnError):
    """The solution does not exist, or could not be followed."""


@dataclass
class Solution:
    states: np.ndarray  # [N, T, C, G]
    slopes: np.ndarray | None  # [N, T, C, D, G]


def solve(
    system: System,
    conditions: Conditions,
    times: np.ndarray,
    start: np.ndarray,
    parameters: np.ndarray,
    scale: np.ndarray | None = None,
    tolerance: float = 1e-8,
    directions: tuple[np.ndarray, np.ndarray] | None = None,
) -> Solution:
    """The states at ascending `times`, [T] or [N, T], from `start` [N, C, G] with `parameters`, [P] or [N, P].

    Time inf gives the steady state, a time before the start the starting state, and the time of a switch or an
    event the state after it. `scale` [G] is each gene's usual size, without any offset.

    `directions` asks for derivatives. Direction d moves the start by the first array, [N, C, D, G], and for
    d < P moves parameter d by the second, [P] or [N, P].
    """
    task = _Task(model_of(system), conditions, times, start, parameters, scale, tolerance, directions)
    task.finish(_Worker(task))
    return Solution(task.arrays["states"], None if directions is None else task.arrays["slopes"])


def step_times(
    system: System,
    conditions: Conditions,
    end: float,
    start: np.ndarray,
    parameters: np.ndarray,
    scale: np.ndarray | None = None,
    tolerance: float = 1e-4,
) -> np.ndarray:
    """The starts of all series and the ends of all their steps up to `end`, sorted. Every switch is among them."""
    task = _Task(model_of(system), conditions, np.array([end]), start, parameters, scale, tolerance, None)
    worker, mesh = _Worker(task), np.empty(0)
    while worker.run.status == layout.RUNNING:
        if worker.run.mesh_count + 2 >= len(mesh):
            mesh = np.resize(mesh, 2 * len(mesh) + 1024)
            worker.run.mesh, worker.run.mesh_size = mesh.ctypes.data, len(mesh)
        worker.proceed(30)
    task.check([worker])
    return np.unique(mesh[: worker.run.mesh_count])


class _Task:
    """The arrays of one call. The compiled code trusts their shapes, so all are checked here."""

    def __init__(
        self,
        model: Model,
        conditions: Conditions,
        times: np.ndarray,
        start: np.ndarray,
        parameters: np.ndarray,
        scale: np.ndarray | None,
        tolerance: float,
        directions: tuple[np.ndarray, np.ndarray] | None,
    ) -> None:
        shape, (series, changes) = model.shape, conditions.since.shape
        cells, genes, count = shape.cells, shape.genes, np.shape(times)[-1]
        width = 0 if directions is None else directions[0].shape[-2]

        def by_series(values: np.ndarray, size: int) -> tuple[np.ndarray, int]:
            return (_dense(values, series, size), size) if np.ndim(values) > 1 else (_dense(values, size), 0)

        times, times_stride = by_series(times, count)
        if np.isnan(times).any() or (times[..., 1:] < times[..., :-1]).any():
            raise ValueError("The times must be ascending.")
        if not (np.isfinite(conditions.since[:, 0]).all() and tolerance > 0):
            raise ValueError("Each series needs a finite start, and the tolerance must be above 0.")
        self.model = model
        self.run = run = model.new_run(
            width > 0, bool(conditions.is_settled.any() or (times == np.inf).any())
        )
        run.series_count, run.changes, run.time_count, run.times_stride = series, changes, count, times_stride
        run.tolerance, run.directions = max(tolerance, 1e-14), width
        values, run.values_stride = by_series(parameters, shape.parameters)
        sizes = np.full(genes, np.inf) if scale is None else _dense(scale, genes)
        self.arrays = {
            "times": times,
            "values": values,
            "since": _dense(conditions.since, series, changes),
            "levels": _dense(conditions.inputs, series, changes, cells, shape.inputs),
            "before": _dense(conditions.before, series, cells, shape.inputs),
            "is_settled": _dense(conditions.is_settled, series),
            "start": _dense(start, series, cells, genes),
            "given_scale": np.where(sizes > 0, sizes, np.inf),
            "states": np.empty((series, count, cells, genes)),
            "slopes": np.zeros((series, count, cells, width, genes)),
            "next_series": np.zeros(1, np.int64),
        }
        if directions is not None:
            if width < shape.parameters:
                raise ValueError("Each parameter needs a direction.")
            self.arrays["start_change"] = _dense(directions[0], series, cells, width, genes)
            self.arrays["value_change"], run.change_stride = by_series(directions[1], shape.parameters)
        _point(run, self.arrays)
        self.effort = 1 + FIRST_EFFORT // (20 + shape.n * (4 + width) // 4)
        self.is_stopped = threading.Event()

    def finish(self, first: "_Worker") -> None:
        """Series are independent, so the results do not depend on which thread takes which."""
        workers = [first]
        first.proceed(1)
        if first.run.status == layout.RUNNING:
            waiting = self.run.series_count - int(self.arrays["next_series"][0])
            workers += [_Worker(self) for _ in range(min(thread_count() - 1, waiting))]
            # The threads last for this call alone, so there are none for a fork to lose.
            with ThreadPoolExecutor(len(workers)) as pool:
                try:
                    jobs = [pool.submit(worker.work) for worker in workers[1:]]
                    first.work()
                    for job in jobs:
                        job.result()
                finally:
                    self.is_stopped.set()
        self.check(workers)

    def check(self, workers: list["_Worker"]) -> None:
        if failed := [worker.run for worker in workers if worker.run.status != layout.DONE]:
            run = min(failed, key=lambda run: run.series)
            is_early = run.phase == layout.SETTLING
            when = "on the way to the steady state before the start" if is_early else f"at t = {run.now:.10g}"
            steady = "before the start" if is_early else "for time inf"
            raise SolverError(FAILURES[run.status].format(when=when, steady=steady))


class _Worker:
    """A `Run`, and the memory that it points to."""

    def __init__(self, task: _Task) -> None:
        self.model, self.effort, self.is_stopped = task.model, task.effort, task.is_stopped
        self.run, self.arrays = layout.Run.from_buffer_copy(task.run), dict(task.arrays)
        sizes = self.model.workspace(self.run.directions)
        self.memory = np.zeros(sum(sizes.values()) + 8)
        address = -(-self.memory.ctypes.data // 64) * 64
        for name, size in sizes.items():
            setattr(self.run, name, address)
            address += 8 * size

    def proceed(self, efforts: int) -> None:
        run = self.run
        machine.proceed(run, efforts * self.effort)
        if run.status == layout.NEEDS_PATTERN:  # the system has proved stiff
            run.rates, run.signals = (self.model.codes[name].table(True) for name in ("rates", "signals"))
            pattern = self.model.pattern
            more = pattern | {"factors": np.empty(2 * layout.BLOCKS * len(pattern["column"]))}
            self.arrays |= more
            _point(run, more)
            run.unknowns, run.status = len(pattern["order"]), layout.RUNNING
            self.effort = min(
                self.effort, 1 + 10 * FIRST_EFFORT * run.unknowns // len(pattern["column"]) ** 2
            )
            self.proceed(efforts)
        elif run.status >= layout.UNDEFINED:
            self.arrays["next_series"][0] = run.series_count  # no thread takes another

    def work(self) -> None:
        """In short spells, between which Python can notice Ctrl-C."""
        while self.run.status == layout.RUNNING and not self.is_stopped.is_set():
            self.proceed(10)


def _dense(values: Any, *shape: int) -> np.ndarray:
    return np.ascontiguousarray(
        values if np.shape(values) == shape else np.broadcast_to(values, shape), float
    )


def _point(run: layout.Run, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        setattr(run, name, array.ctypes.data)


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores
