import numpy as np
import pandas as pd
import pytest

import bfgrn
from bfgrn import BfgrnError


@pytest.mark.parametrize("dose", [0, 0.3, 2])
def test_a_dose_multiplies_production(system_file, dose):
    system = system_file("equations: {x: 0.5 * (4 - x), y: 3 * x - y, z: 1 - z}")
    effects = bfgrn.analyze(system, {"name": "knockout", "genes": ["x"], "dose": dose}).knockout
    np.testing.assert_allclose(
        effects[["before", "after"]].T, [[4, 12, 1], [4 * dose, 12 * dose, 1]], atol=1e-4
    )


def test_a_knockout_decides_the_fate():
    fates = bfgrn.analyze("toggle", {"name": "knockout", "genes": ["v"]}).fates.set_index(
        ["condition", "fate"]
    )["fraction"]
    assert fates["before", "u-high"] == pytest.approx(0.5, abs=0.1) and fates["after", "u-high"] == 1


def test_bands_come_from_the_fit(decay):
    fit = bfgrn.train("trajectory", system=decay, simulation={"noise": 0.2, "end": 20})
    change = bfgrn.analyze(fit, {"name": "knockout", "genes": ["x"]}).knockout.iloc[0]
    # The level k/d is about a mean over the 19 late times.
    assert change["low"] < -4 < change["high"]
    assert change["high"] - change["low"] == pytest.approx(4 * 0.2 / 19**0.5, rel=0.4)


def test_design_finds_the_time_constant(system_file):
    system = system_file(
        "equations: {x: -d * x, idle: 0}\nparameters: {d: 0.1}\ninfer: [d]\ninitial: {x: 1, idle: 1}"
    )
    result = bfgrn.analyze(system, "design", simulation={"points": 51})
    # dx/d(log d) = -d t exp(-d t) is largest at t = 1/d.
    first, noise = result.design.iloc[0], 0.1 * np.sqrt(np.mean(np.exp(-0.2 * np.arange(51))))
    assert (first["gene"], first["time"]) == ("x", 10)
    assert first["d"] == pytest.approx(noise * np.e, rel=1e-3)
    assert list(result.design_genes["genes"][:2]) == ["x", "idle"]


def test_each_pick_of_a_design_is_the_best_by_the_closed_form(system_file):
    system = system_file(
        "equations: {x: k - d * x}\nparameters: {k: 2, d: 0.5}\ninfer: [k, d]\ninitial: {x: 0}"
    )
    plan = bfgrn.analyze(system, {"name": "design", "picks": 4}, simulation={"end": 10, "points": 11}).design
    t = np.arange(11)
    x = 4 * (1 - np.exp(-t / 2))
    slopes = np.column_stack([x, 2 * t * np.exp(-t / 2) - x]) / (0.1 * np.sqrt(np.mean(x**2)))
    known, left = np.eye(2) / 100, list(t[1:])
    for row in plan.itertuples():
        errors = {
            k: np.sqrt(np.linalg.inv(known + np.outer(slopes[k], slopes[k])).diagonal()).mean() for k in left
        }
        best = min(errors, key=errors.get)
        assert (row.time, row.mean_error) == pytest.approx((best, errors[best]), rel=1e-3)
        known = known + np.outer(slopes[best], slopes[best])
        left.remove(best)


@pytest.mark.parametrize(
    ("text", "analysis", "cause"),
    [
        ("equations: {x: -x}", {"name": "knockout", "genes": ["y"]}, "no gene of the system"),
        ("equations: {x: 1 + x^2}", {"name": "knockout", "genes": ["x"]}, "blows up"),
    ],
)
def test_bad_input_names_its_cause(system_file, text, analysis, cause):
    with pytest.raises(BfgrnError, match=cause):
        bfgrn.analyze(system_file(text), analysis)


DOSED = "equations: {x: k * (1 + dose) - x, y: x - y}\ninputs: [dose]\ninfer: [k]"


def test_a_fit_is_studied_at_its_lowest_inputs_and_predicts_at_others(system_file):
    times = np.tile(np.arange(8.0), 2)
    doses = np.repeat([3, 0], 8)  # the series whose name comes first is the treated one
    table = pd.DataFrame({"series": np.repeat(["a", "b"], 8), "dose": doses, "time": times})
    table["x"] = 2 * (1 + doses) * (1 - np.exp(-times))
    table["y"] = table["x"] - 2 * (1 + doses) * times * np.exp(-times)
    fit = bfgrn.train("trajectory", table, system=system_file(DOSED))

    states = bfgrn.analyze(fit, "steady_states")
    assert (
        states.steady_states["x"][0] == pytest.approx(2) and "dose = 0, from 1 of the 2" in states.verdict[-1]
    )
    without = bfgrn.analyze(fit, "steady_states", simulation={"knockout": ["y"], "inputs": {"dose": 1}})
    assert without.steady_states.loc[0, ["x", "y"]].tolist() == pytest.approx([4, 0])

    np.testing.assert_allclose(fit.predict(times=[30], simulation={"inputs": {"dose": 4}}).X, 10, rtol=1e-4)
    np.testing.assert_allclose(fit.predict(times=[30], simulation={"knockout": ["x"]}).X, 0, atol=1e-6)
    with pytest.raises(BfgrnError, match="come from its columns"):
        fit.predict(table, simulation={"inputs": {"dose": 4}})


def test_intact_cells_have_the_same_fates_whichever_gene_is_knocked_out(system_file):
    system = system_file("""
        equations:
          x: 4 * inhibit(y, 3) - x
          y: 4 * inhibit(x, 3) - y
          z: x + 20 * inhibit(w, 2) - z
          w: 3 - w
    """)
    fates = [bfgrn.analyze(system, {"name": "knockout", "genes": [gene]}).fates for gene in "yw"]
    first, second = (
        table.query("condition == 'before' and fraction > 0")["fate"].tolist() for table in fates
    )
    assert first == second == ["x, z high", "y high"]
