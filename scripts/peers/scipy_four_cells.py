"""The four-cell circuit fitted with SciPy alone: least squares on forward sensitivities written by hand."""

import numpy as np
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import least_squares

TRUTH = np.array([2.4, 3.5, 2.0, 1.0])


def _rates_and_sensitivities(flat, _, parameters):
    """`flat` holds [gene, cell, 1 + parameter]: each state, then its derivatives by the log parameters."""
    a_u, a_v, a_s, a_us = parameters
    joint = flat.reshape(3, 4, 5)
    u, v, s = joint
    signal = s.mean(axis=0)
    free_of_u, free_of_v, free_of_signal = (
        1 / (1 + u[:, :1] ** 2),
        1 / (1 + v[:, :1] ** 2),
        1 / (1 + signal[0] ** 2),
    )
    slope_u = -2 * u[:, :1] * free_of_u**2 * u
    change = np.empty_like(joint)
    change[0] = -2 * a_u * v[:, :1] * free_of_v**2 * v - 2 * a_us * signal[0] * free_of_signal**2 * signal
    change[1], change[2] = a_v * slope_u, -a_s * slope_u
    own, made_v, made_s = a_u * free_of_v[:, 0], a_v * free_of_u[:, 0], a_s * (1 - free_of_u[:, 0])
    change[0, :, 0], change[1, :, 0], change[2, :, 0] = own + a_us * free_of_signal, made_v, made_s
    change[0, :, 1] += own
    change[1, :, 2] += made_v
    change[2, :, 3] += made_s
    change[0, :, 4] += a_us * free_of_signal
    return (change - joint).ravel()


def fit(times, values, start, solver="odeint"):
    """`values` is [time, gene, cell], NaN where not measured, and `values[0]` the exact initial state."""
    is_measured = np.isfinite(values)
    is_measured[0] = False
    initial = np.zeros((3, 4, 5))
    initial[..., 0] = values[0]
    last = {}

    def solved(logs):
        if last.get("logs") != logs.tobytes():
            last.update(logs=logs.tobytes(), joint=SOLVERS[solver](initial.ravel(), times, np.exp(logs)))
        return last["joint"].reshape(-1, 3, 4, 5)[is_measured]

    found = least_squares(
        lambda logs: solved(logs)[:, 0] - values[is_measured],
        np.log(start),
        lambda logs: solved(logs)[:, 1:],
        ftol=1e-6,
    )
    return np.exp(found.x)


def _odeint(initial, times, parameters):
    return odeint(_rates_and_sensitivities, initial, times, (parameters,), rtol=1e-6, atol=1e-8)


def _solve_ivp(initial, times, parameters):
    def rates(time, flat):
        return _rates_and_sensitivities(flat, time, parameters)

    return solve_ivp(rates, times[[0, -1]], initial, t_eval=times, rtol=1e-8, atol=1e-10).y.T


SOLVERS = {"odeint": _odeint, "solve_ivp": _solve_ivp}


def as_array(adata):
    """The times and the [time, gene, cell] values of one simulated series."""
    times = np.unique(adata.obs["time"])
    return times, adata[:, ["u", "v", "s"]].X.reshape(4, len(times), 3).transpose(1, 2, 0).copy()
