"""The windows that the default PINN starts with, and the memory that they take."""

from contextlib import suppress

import numpy as np

from bfgrn.estimate.problem import Problem
from bfgrn.pinn.trajectory.windows import POINTS
from bfgrn.solve.ode import SolverError, step_times

MOST_TURNS = 64


def first_edges(problem: Problem) -> np.ndarray:
    """About three measured times to a window, and finer ones at the start, where transients lie."""
    measured = np.isfinite(problem.values).any(axis=(2, 3))
    count = int(np.clip((measured.sum(axis=1).max()) // 3, 6, 48))
    by_data = np.unique(np.quantile(np.r_[0, problem.fractions[measured], 1], np.linspace(0, 1, count + 1)))
    pieces = np.ceil(np.diff(by_data) * count / 1.5).astype(int)  # long gaps get windows too
    edges = np.interp(np.arange(pieces.sum() + 1), np.r_[0, pieces.cumsum()], by_data)
    edges = np.r_[0, edges[1] / 8, edges[1] / 3, edges[1:]]
    turns = _turns(problem)
    return np.sort(
        np.r_[0, turns, 1, [edge for edge in edges[1:-1] if not np.isclose(edge, turns, rtol=1e-3).any()]]
    )


def _turns(problem: Problem) -> np.ndarray:
    """Where an input changes, and where the solver steps through a signal that is written in t."""
    conditions, start = problem.conditions, problem.conditions.since[:, :1]
    times = conditions.since
    if problem.system.is_forced:
        parameters = problem.space.values(problem.space.clip(problem.space.centre))[problem.places]
        state = problem.initial_state(parameters, problem.first_guess(start)[:, 0])[0]
        with suppress(SolverError):
            steps = step_times(
                problem.system,
                conditions[:1],
                problem.times[0, -1],
                state[:1],
                parameters[:1],
                problem.gene_scale,
                1e-2,
            )
            times = np.hstack([times, np.tile(steps, (len(times), 1))])
    with np.errstate(all="ignore"):
        turns = np.unique(((times - start) / problem.spans).round(12))
    turns = turns[(turns > 1e-6) & (turns < 1 - 1e-6)]
    return turns[:: 1 + len(turns) // MOST_TURNS]


def bytes_per_start(problem: Problem) -> int:
    """What a Levenberg-Marquardt step keeps for one start, once the windows have about tripled."""
    states = problem.system.cells * len(problem.gene_scale)
    per_window = POINTS * states * (2 * states + len(problem.system.infer))
    return 8 * len(problem.times) * 3 * len(first_edges(problem)) * per_window
