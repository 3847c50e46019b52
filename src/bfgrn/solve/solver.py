"""Solutions of a system and their sensitivities, for a batch of series at once, by SciPy's LSODA."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.integrate import ODEintWarning, odeint

from bfgrn.data.matrices import is_far
from bfgrn.messages import BfgrnError
from bfgrn.systems.expressions import TIME
from bfgrn.systems.system import System

TOLERANCE = 1e-8
SENSITIVITY_TOLERANCE = 1e-5
MOST_STEPS = 20_000  # between two output times


class SolverError(BfgrnError):
    """The solution does not exist, or could not be followed."""


def solve(
    system: System,
    times: np.ndarray,
    start: np.ndarray,
    parameters: np.ndarray,
    inputs: np.ndarray,
    scale: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
) -> np.ndarray:
    """The states [N, T, C, G] at ascending `times` [T], from `start` [N, C, G] at `times[0]`.

    `parameters` is [P], or [N, 1, P] for values that differ by series; `inputs` is [N, C, I]. `scale` [G] is
    the usual size of each gene, which sets the absolute tolerance; for one with an offset, its size without that.
    """

    def rate(time: float, flat: np.ndarray) -> np.ndarray:
        return system.rates(time, flat.reshape(start.shape), parameters, inputs).ravel()

    def own_jacobian(time: float, flat: np.ndarray) -> np.ndarray:
        return system.rates.linearise(time, flat.reshape(start.shape), parameters, inputs).by_gene

    return _integrate(system, rate, own_jacobian, start, times, scale, np.array(tolerance))


def solve_with_sensitivities(
    system: System,
    times: np.ndarray,
    start: np.ndarray,
    parameters: np.ndarray,
    inputs: np.ndarray,
    scale: np.ndarray,
    start_change: np.ndarray,
    parameter_change: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The states as in `solve`, and their derivatives Z [N, T, C, D, G] along D directions.

    Direction d moves the initial state by `start_change` [N, C, D, G]; the first P also move one parameter
    each, by `parameter_change` [P]. Z follows dZ/dt = (∂f/∂x) Z + ∂f/∂θ.
    """
    joint = np.concatenate([start[:, :, None], start_change], axis=2)
    by_parameter = slice(1, 1 + len(parameter_change))

    def rate(time: float, flat: np.ndarray) -> np.ndarray:
        current = flat.reshape(joint.shape)
        linear = system.rates.linearise(time, current[:, :, 0], parameters, inputs)
        change = linear.push(current)
        change[:, :, 0] = linear.value
        change[:, :, by_parameter] += (linear.by_parameter * parameter_change).swapaxes(-1, -2)
        return change.ravel()

    def own_jacobian(time: float, flat: np.ndarray) -> np.ndarray:
        linear = system.rates.linearise(time, flat.reshape(joint.shape)[:, :, 0], parameters, inputs)
        return linear.by_gene[:, :, None]

    tolerance = np.array([TOLERANCE] + [SENSITIVITY_TOLERANCE] * start_change.shape[2])[:, None]
    solution = _integrate(system, rate, own_jacobian, joint, times, scale, tolerance)
    return solution[:, :, :, 0], solution[:, :, :, 1:]


def _integrate(
    system: System,
    rate: Callable[[float, np.ndarray], np.ndarray],
    own_jacobian: Callable[[float, np.ndarray], np.ndarray],
    start: np.ndarray,
    times: np.ndarray,
    scale: np.ndarray | None,
    tolerance: np.ndarray,
) -> np.ndarray:
    """LSODA bounds the largest error, not the mean, so a series is as exact in a batch as alone."""
    genes = start.shape[-1]
    times, position = np.unique(times, return_inverse=True)
    rows, columns = np.indices((genes, genes))
    # Tolerances are shares of a value, so the clock and any gene with an offset are counted from their starts.
    origin = np.where(scale is not None and is_far(start, scale), start, 0).ravel()
    least = np.broadcast_to(0.1 * tolerance * (1.0 if scale is None else scale), start.shape).ravel()

    def band(time: float, flat: np.ndarray) -> np.ndarray:
        # Stiff steps use only each cell's own block, which keeps their cost linear in cells and series.
        packed = np.zeros((*start.shape, 2 * genes - 1))
        packed[..., columns, rows - columns + genes - 1] = own_jacobian(time, flat)
        return np.nan_to_num(packed.reshape(-1, 2 * genes - 1).T)

    # Long steps could pass over a short pulse in an equation that depends on time.
    is_forced = any(expression.has(TIME) for expression in system.rates.expressions)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("error", ODEintWarning)
        try:
            solution = odeint(
                lambda elapsed, flat: rate(times[0] + elapsed, origin + flat),
                start.ravel() - origin,
                times - times[0],
                Dfun=lambda elapsed, flat: band(times[0] + elapsed, origin + flat),
                ml=genes - 1,
                mu=genes - 1,
                rtol=np.broadcast_to(tolerance, start.shape).ravel(),
                atol=np.maximum(least, 0.1 * np.spacing(np.abs(origin))),
                hmax=(times[-1] - times[0]) / 200 if is_forced else 0.0,
                mxstep=MOST_STEPS,
                tfirst=True,
            )
        except (ODEintWarning, ArithmeticError):
            solution = np.array(np.nan)
    if not np.isfinite(solution).all():
        raise SolverError(
            f"The solution blows up, or changes too fast to follow, between t = {times[0]:g} and {times[-1]:g}. "
            "Check that each equation has a decay term, and the signs and sizes of the parameters."
        )
    return np.moveaxis((origin + solution).reshape(len(times), *start.shape)[position], 0, 1)


def by_time_grid(times: np.ndarray) -> list[np.ndarray]:
    """The series that share each distinct row of `times` [N, T], and so can be solved as one batch."""
    group = np.unique(times, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)


def solve_each(
    system: System,
    times: np.ndarray,
    start: np.ndarray,
    parameters: np.ndarray,
    inputs: np.ndarray,
    scale: np.ndarray,
    tolerance: float = TOLERANCE,
) -> np.ndarray:
    """`solve` for series with times of their own, [N, T]."""
    states = np.empty((*times.shape, *start.shape[1:]))
    for batch in by_time_grid(times):
        states[batch] = solve(
            system, times[batch[0]], start[batch], parameters, inputs[batch], scale, tolerance
        )
    return states
