"""How often 95% intervals hold the truth under each kind of noise. The data comes from closed forms and SciPy.

usage: python scripts/benchmark_intervals.py [DATA_SETS [FIRST_SEED]]
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import bfgrn


def relaxation(times, start):
    rows = pd.DataFrame({"time": times, "x": 4 + (start - 4) * np.exp(-0.5 * times)})
    return "equations: {x: k - d * x}", {"k": 2, "d": 0.5}, rows


def decay():
    times = np.tile([0, 0.5, 1, 2, 4, 6, 8], 3)
    rows = pd.DataFrame({"series": np.repeat([0, 1, 2], 7), "time": times, "m": 100 * np.exp(-0.6 * times)})
    return "equations: {m: -d * m}\ninitial: {m: m0}", {"d": 0.6, "m0": 100}, rows


def washout():
    def rates(t, x):
        return [0.2 + 6 * (2 <= t < 6) - 0.8 * x[0], 30 * x[0] - 0.3 * x[1]]

    times = np.array([0, 1, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24])
    m, p = solve_ivp(rates, (0, 24), [0.25, 25], t_eval=times, rtol=1e-10, max_step=0.01).y
    rows = pd.DataFrame({"time": times, "dex": 1.0 * ((times >= 2) & (times < 6)), "m": m, "p": p})
    text = "equations: {m: b + k * dex - d * m, p: s * m - e * p}\ninputs: [dex]\nsteady_start: {dex: 0}"
    return text, {"b": 0.2, "k": 6, "d": 0.8, "s": 30, "e": 0.3}, rows


def dose_response():
    dose = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 3)
    rows = pd.DataFrame({"dose": dose, "x": 5 + 100 * dose**1.5 / (4**1.5 + dose**1.5)})
    text = 'equations: {x: "b + a * activate(dose / K, n) - x"}\ninputs: [dose]'
    return text, {"b": 5, "a": 100, "K": 4, "n": 1.5}, rows


DESIGNS = {
    "fall from 200 to 4, 20 times": lambda: relaxation(np.linspace(0, 10, 20), 200),
    "rise from 1 to 4, 10 times": lambda: relaxation(np.array([0, 0.3, 0.7, 1.2, 2, 3, 4.5, 6, 8, 11]), 1),
    "decay, 3 replicates of 7 times": decay,
    "wash-out, 2 genes at 14 times": washout,
    "dose response, 3 replicates of 8 doses": dose_response,
}
# The standard deviation of the logarithm, and that of added noise as a share of the mean value.
KINDS = {"normal": (0, 0.05), "lognormal": (0.15, 0), "both": (0.12, 0.02)}


def noisy(rows, kind, seed):
    (relative, added), random = KINDS[kind], np.random.default_rng(seed)
    exact = rows[rows.columns.intersection(["x", "m", "p"])]
    values = exact * random.lognormal(0, relative, exact.shape)
    return rows.assign(**values + random.normal(0, added, exact.shape) * exact.mean().to_numpy())


def coverage(design, kind, seeds, folder):
    text, truth, rows = design()
    (system := Path(folder) / "system.yaml").write_text(f"{text}\ninfer: [{', '.join(truth)}]")
    records, true = [], np.array([*truth.values()])
    for seed in seeds:
        fit = bfgrn.train("trajectory", noisy(rows, kind, seed), system=system)
        table = fit.parameters
        records.append(
            {
                "covered": np.mean((table["low"] <= true) & (true <= table["high"])),
                "kind found": np.mean(fit.noise["kind"] == kind),
                "false misfit": 1 - fit.metrics["fits_data"],
            }
        )
    return pd.DataFrame(records).mean()


if __name__ == "__main__":
    logging.getLogger("bfgrn").setLevel("ERROR")
    count, first = [*map(int, sys.argv[1:]), *[100, 1000][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        results = {
            (kind, name): coverage(design, kind, range(first, first + count), folder)
            for kind in KINDS
            for name, design in DESIGNS.items()
        }
    table = pd.DataFrame(results).T
    print(table.round(3).to_string(), table.groupby(level=0).mean().round(3).to_string(), sep="\n\n")
