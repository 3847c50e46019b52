"""Cells with intrinsic noise, dx = f dt + σ dW.

The noise is a force that is constant through each short step, which is right to second order in the distribution.
The solver takes it as one more input, so pulses, events and stiffness need nothing of their own here.
"""

import numpy as np

from bfgrn.messages import BfgrnError
from bfgrn.solve.ode import solve
from bfgrn.solve.rk4 import fastest_rate, step_counts
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.system import System

TOLERANCE = 1e-4
CHUNK_VALUES = 2_000_000


def solve_noisily(
    system: System,
    conditions: Conditions,
    times: np.ndarray,
    start: np.ndarray,
    parameters: np.ndarray,
    intrinsic_noise: np.ndarray | float,
    random: np.random.Generator,
) -> np.ndarray:
    """The states [N, T, C, G] at `times` [T], for series that start at one time. `parameters` is [N, P]."""
    if np.isinf(times[-1]):
        raise BfgrnError("With intrinsic noise no cell comes to rest. Ask for a late time in place of inf.")
    origin, few = conditions.origin[0], slice(None, None, -(-len(start) // 32))
    marks = np.unique(np.r_[origin, times, conditions.since.ravel()].clip(origin, max(origin, times[-1])))
    # The steps are sized from a few noise-free courses.
    probes = np.linspace(origin, marks[-1], 50)
    calm = solve(system, conditions[few], probes, start[few], parameters[few], tolerance=TOLERANCE).states
    inputs = conditions[few].at(np.tile(probes, (len(calm), 1)))
    rate = fastest_rate(system, probes[:, None], calm, parameters[few, None, None], inputs)
    steps = np.r_[0, 3 * np.cumsum(step_counts(marks.tolist(), rate))]
    grid = np.interp(np.arange(steps[-1] + 1), steps, marks)
    size = intrinsic_noise / np.sqrt(np.r_[np.diff(grid), np.inf])[:, None, None]
    wander = intrinsic_noise * np.sqrt(marks[-1] - origin)
    scale = np.ptp(calm, axis=(0, 1, 2)) + wander + 1e-9 * np.abs(calm).max(axis=(0, 1, 2)) + 1e-30

    shaken, parts = system.replace(is_shaken=True), []
    for rows in np.array_split(
        np.arange(len(start)), min(len(start), 1 + start.size * len(grid) // CHUNK_VALUES)
    ):
        own, since = conditions[rows], np.tile(grid, (len(rows), 1))
        force = size * random.normal(size=(*since.shape, *start.shape[1:]))
        before = np.concatenate([own.before, 0 * start[rows]], axis=-1)
        forced = Conditions(since, np.concatenate([own.at(since), force], axis=-1), before, own.is_settled)
        parts.append(solve(shaken, forced, times, start[rows], parameters[rows], scale, TOLERANCE).states)
    return np.concatenate(parts)
