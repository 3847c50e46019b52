"""A circuit from model text to estimate, with AMICI and SciPy's least squares. Needs a C++ compiler."""

import tempfile

import amici
import numpy as np
import sympy
from amici.importers.antimony import antimony2amici
from amici.sim import sundials
from peers.circuits import CIRCUITS, as_array, relative_error, start_points
from peers.scipy_fits import best_fit


def compiled(circuit, states, parameters):
    x, p = sympy.symbols(f"x:{states}"), sympy.symbols(f"p:{parameters}")
    lines = [*(f"{name} = 1" for name in p), *(f"species {name} = 0" for name in x)]
    lines += [f"{name}' = {rate}" for name, rate in zip(x, circuit.rates(x, p), strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        antimony2amici("\n".join(lines).replace("**", "^"), model_name="circuit", output_dir=folder)
        model = amici.import_model_module("circuit", folder).get_model()
    assert [*model.get_state_ids(), *model.get_free_parameter_ids()] == [*map(str, x + p)]
    return model


def trajectory(circuit, path, truth, starts):
    model = compiled(CIRCUITS[circuit], as_array(path)[1].shape[2], len(truth))
    solver = model.create_solver()
    solver.set_sensitivity_order(sundials.SensitivityOrder.first)
    solver.set_relative_tolerance(1e-6)
    solver.set_absolute_tolerance(1e-8)

    def run():
        times, values = as_array(path)
        model.set_timepoints(times)
        model.set_initial_state_sensitivities(np.zeros(values.shape[2] * len(truth)))

        def one_series(start, logs):
            model.set_initial_state(start)
            result = sundials.run_simulation(model, solver)
            return np.dstack([result.x, result.sx.transpose(0, 2, 1) * np.exp(logs)])

        def solve(logs):
            model.set_free_parameters(np.exp(logs))
            return np.array([one_series(start, logs) for start in values[:, 0]])

        return relative_error(best_fit(solve, values, start_points(starts, len(truth))), truth)

    return run
