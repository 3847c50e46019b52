"""Circuits solved and fitted with SciPy alone."""

import numpy as np
from peers.circuits import CIRCUITS, Relay, as_array, relative_error, start_points
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import fsolve, least_squares


def best_fit(solve, values, starts):
    """Least squares from each of `starts`. `solve` turns log parameters into [series, time, state, 1 + parameter].

    `values[:, 0]` is the exact initial state, and a value that was not measured is NaN.
    """
    is_measured = np.isfinite(values)
    is_measured[:, 0] = False
    last = {}

    def solved(logs):
        if last.get("logs") != logs.tobytes():
            last.update(logs=logs.tobytes(), joint=solve(logs)[is_measured])
        return last["joint"]

    def residuals(logs):
        return solved(logs)[:, 0] - values[is_measured]

    fits = [least_squares(residuals, start, lambda logs: solved(logs)[:, 1:], ftol=1e-6) for start in starts]
    return np.exp(min(fits, key=lambda fit: fit.cost).x)


def fit(circuit, times, values, starts, solver="odeint"):
    """All series are solved as one system. A dense Jacobian of it would be huge, so stiff steps use the diagonal."""
    initial = np.zeros((len(values), values.shape[2], 1 + len(starts[0])))
    initial[..., 0] = values[:, 0]

    def solve(logs):
        parameters = np.exp(logs)

        def rates(_, flat):
            return circuit.joint_rates(flat.reshape(initial.shape), parameters).ravel()

        if solver == "odeint":
            band = {"ml": 0, "mu": 0} if len(values) > 1 else {}
            joint = odeint(rates, initial.ravel(), times, rtol=1e-6, atol=1e-8, tfirst=True, **band)
        else:
            joint = solve_ivp(rates, times[[0, -1]], initial.ravel(), t_eval=times, rtol=1e-6, atol=1e-8).y.T
        return joint.reshape(len(times), *initial.shape).swapaxes(0, 1)

    return best_fit(solve, values, starts)


def trajectory(circuit, path, truth, starts, solver="odeint"):
    points = start_points(starts, len(truth))
    return lambda: relative_error(fit(CIRCUITS[circuit], *as_array(path), points, solver), truth)


def simulate_many(circuit, times, start, parameters):
    """[series, time, state] from `start` [series, state], as one vectorised system, to bfgrn's tolerance."""

    def rates(flat, _):
        return np.ravel(circuit.rates(flat.reshape(start.T.shape), parameters))

    solved = odeint(rates, start.T.ravel(), times, rtol=1e-10, atol=1e-11, ml=0, mu=0, mxstep=20_000)
    return solved.reshape(len(times), *start.T.shape).transpose(2, 0, 1)


def simulation(truth, series, end, points):
    def run():
        start = np.random.default_rng(0).uniform(0, 3, (series, len(truth) // 2))
        simulate_many(Relay, np.linspace(0, end, points), start, truth)

    return run


def steady_states(truth, starts):
    """`fsolve` from as many random starts as bfgrn's shortest search takes. The score is the states found."""

    def run():
        found = set()
        for start in np.random.default_rng(0).uniform(0, 4, (starts, len(truth) // 2)):
            state, _, status, _ = fsolve(Relay.rates, start, (truth,), Relay.jacobian, full_output=True)
            if status == 1 and state.min() > 0:
                found.add(tuple(state.round(3)))
        return len(found)

    return run
