"""Fixed-step integration of many cells at once, with or without intrinsic noise, in NumPy or torch.

Unlike the adaptive solver, its result is a smooth function of the parameters, and torch can differentiate it.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from bfgrn.systems.kernels import Array, namespace
from bfgrn.systems.system import System

STEP_RATE = 0.7  # a step, in units of the fastest time constant
MOST_STEPS = 2000


class Flow(Protocol):
    """A `System`, or anything else with its rates(time, state, parameters, inputs)."""

    @property
    def rates(self) -> Callable[..., Array]: ...


def rk4(
    system: Flow,
    times: Sequence[float],
    steps: Sequence[int],
    start: Array,
    parameters: Array,
    inputs: Array,
    kicks: Callable[[int], Array] | None = None,
) -> Array:
    """The states [T, ..., C, G] at `times`, from `start` at the first, by `steps[i]` Runge-Kutta steps in gap i.

    For dx = f dt + σ dW, `kicks(n)` gives σ times the standard normal draws of step n. They act as a constant
    force through the step, which is right to second order in the distribution.
    """
    xp, rates = namespace(start), system.rates
    origin = xp.zeros_like(start[(0,) * start.ndim])
    states, state, done = [start], start, 0
    for (begin, end), count in zip(pairwise(times), steps, strict=True):
        h = (end - begin) / max(count, 1)
        for step in range(count if h else 0):
            now = origin + (begin + step * h)
            hair = 1e-7 * h  # an input may switch at either end of the step
            half_push = kicks(done + step) * (h**0.5 / 2) if kicks else None
            middle = state if half_push is None else state + half_push
            last = state if half_push is None else middle + half_push
            k1 = rates(now + hair, state, parameters, inputs)
            k2 = rates(now + h / 2, middle + h / 2 * k1, parameters, inputs)
            k3 = rates(now + h / 2, middle + h / 2 * k2, parameters, inputs)
            k4 = rates(now + h - hair, last + h * k3, parameters, inputs)
            state = last + h / 6 * (k1 + k4 + 2 * (k2 + k3))
        states.append(state)
        done += count
    return xp.stack(states)


def fastest_rate(system: System, time: Array, states: Array, parameters: Array, inputs: Array) -> float:
    """About the largest |eigenvalue| of the Jacobian that any but the rarest of `states` [..., C, G] meet."""
    xp = namespace(states)
    jacobians = xp.nan_to_num(
        abs(system.rates.linearise(time, states, parameters, inputs).by_state()), posinf=0.0
    )
    # Two-step loops stand in for the eigenvalues: unlike a norm, they do not depend on the genes' units.
    rates = xp.amax((jacobians * jacobians.swapaxes(-1, -2)).sum(-1), -1) ** 0.5
    return 1.5 * float(xp.quantile(rates.reshape(-1), 0.98))


def step_counts(times: Sequence[float], rate: float) -> list[int]:
    """The steps for each gap between `times` that follow a system with this fastest `rate`."""
    gaps = np.diff(times)
    per_time = np.clip(
        np.nan_to_num(rate / STEP_RATE), 16 / (gaps.sum() or 1), MOST_STEPS / (gaps.sum() or 1)
    )
    return np.ceil(gaps * per_time).astype(int).tolist()
