"""A system's solution and sensitivities from AMICI. Needs a C++ compiler."""

import hashlib
import tempfile
from pathlib import Path

import amici
import numpy as np
import sympy
from amici.importers.antimony import antimony2amici
from amici.sim import sundials

from bfgrn.systems.expressions import TIME, choose, neighbors


def antimony_text(system):
    """With the states cell by cell, and without the guards against negative values, which would slow a peer."""
    arguments, averaging = system.rates.arguments, system.tissue.averaging if system.tissue else np.eye(1)
    states = np.reshape(sympy.symbols(f"x:{system.cells * len(system.genes)}"), (system.cells, -1))
    parameters = sympy.symbols(f"p:{len(system.infer)}")
    names = dict(zip(arguments.parameters, parameters, strict=True)) | {TIME: sympy.Symbol("time")}
    cells = [names | dict(zip(arguments.genes, own, strict=True)) for own in states]
    lines = [*(f"{name} = 1" for name in parameters), *(f"species {name} = 0" for name in states.flat)]
    for own, weights, cell in zip(states, averaging, cells, strict=True):
        for state, rate in zip(own, system.rates.expressions, strict=True):
            means = {
                call: sum(w * call.args[0].xreplace(other) for w, other in zip(weights, cells, strict=True))
                for call in rate.atoms(neighbors)
            }
            plain = rate.xreplace(means | cell).replace(choose, lambda a, b, x, y: x)
            lines.append(f"{state}' = {plain}".replace("**", "^"))
    return "\n".join(lines)


def solver_for(system, times, start, values):
    """A function from a tolerance to the states [T, n] and their derivatives by log parameters [T, P, n]."""
    text = antimony_text(system)
    name = f"circuit_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    folder = Path(tempfile.gettempdir()) / "amici_circuits" / name
    if not list(folder.glob("*/*.so")):
        antimony2amici(text, model_name=name, output_dir=folder)
    model = amici.import_model_module(name, folder).get_model()
    model.set_timepoints(times)
    model.set_free_parameters(values)
    model.set_parameter_scale(sundials.ParameterScaling.ln)
    model.set_initial_state(start.ravel())
    model.set_initial_state_sensitivities(np.zeros(start.size * len(values)))
    solver = model.create_solver()
    solver.set_sensitivity_order(sundials.SensitivityOrder.first)
    solver.set_max_steps(1_000_000)

    def run(tolerance, least):
        solver.set_relative_tolerance(tolerance)
        solver.set_absolute_tolerance(tolerance * least)
        result = sundials.run_simulation(model, solver)
        return result.x, result.sx

    return run
