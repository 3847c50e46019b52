"""The four-cell circuit from model text to estimate with AMICI and SciPy. Needs a C++ compiler and `antimony`.

python scripts/peers/amici_four_cells.py DATA.csv
"""

import sys
import tempfile
import time

import amici
import numpy as np
import pandas as pd
from amici.importers.antimony import antimony2amici
from amici.sim import sundials
from scipy.optimize import least_squares


def model_text():
    lines = ["a_u = 1; a_v = 1; a_s = 1; a_us = 1", "signal := (s0 + s1 + s2 + s3) / 4"]
    for i in range(4):
        lines += [
            f"species u{i} = 0, v{i} = 0, s{i} = 0",
            f"u{i}' = a_u / (1 + v{i}^2) + a_us / (1 + signal^2) - u{i}",
            f"v{i}' = a_v / (1 + u{i}^2) - v{i}",
            f"s{i}' = a_s * u{i}^2 / (1 + u{i}^2) - s{i}",
        ]
    return "\n".join(lines)


def fit(model, table):
    wide = table.pivot(index="time", columns="cell", values=["u", "v", "s"])
    values = wide.set_axis([f"{gene}{cell}" for gene, cell in wide.columns], axis=1)[
        list(model.get_state_ids())
    ].to_numpy()
    model.set_timepoints(wide.index.to_numpy())
    model.set_initial_state(values[0])
    model.set_initial_state_sensitivities(np.zeros(48))
    solver = model.create_solver()
    solver.set_sensitivity_order(sundials.SensitivityOrder.first)
    solver.set_relative_tolerance(1e-6)
    solver.set_absolute_tolerance(1e-8)
    last = {}

    def run(logs):
        if last.get("logs") != logs.tobytes():
            model.set_free_parameters(np.exp(logs))
            last.update(logs=logs.tobytes(), result=sundials.run_simulation(model, solver))
        return last["result"]

    found = least_squares(
        lambda logs: (run(logs).x - values)[1:].ravel(),
        np.zeros(4),
        lambda logs: run(logs).sx[1:].transpose(0, 2, 1).reshape(-1, 4) * np.exp(logs),
        ftol=1e-6,
    )
    return np.exp(found.x)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        antimony2amici(model_text(), model_name="four_cells", output_dir=folder)
        model = amici.import_model_module("four_cells", folder).get_model()
        table = pd.read_csv(sys.argv[1])
        began = time.process_time()
        estimate = fit(model, table)
        print(f"AMICI: {estimate.round(4)}; the fit alone took {time.process_time() - began:.3f} s")
