"""Experiments through simulate, train, predict and analyze. All data is from closed forms or SciPy."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import bfgrn
from bfgrn import BfgrnError
from bfgrn.systems.conditions import Conditions, Schedule

TIMES = np.array([0, 1, 2, 2.5, 3, 4, 6, 6.5, 7, 9, 12])
INDUCED = """
equations: {m: b + k * dex - d * m}
parameters: {b: 1, k: 3, d: 0.5}
infer: [b, k, d]
inputs: [dex]
"""
NAMED = """
conditions:
  off: {dex: 0}
  washout: {dex: {2: 1, 6: 0}}
steady_start: off
"""


def induced(times, on=2, off=6, dose=1.0):
    """From the steady state without inducer."""
    rise, fall = (1 - np.exp(-0.5 * np.maximum(times - moment, 0)) for moment in (on, off))
    return 2 + 6 * dose * (rise - fall)


def washout_rows():
    return pd.DataFrame({"time": TIMES, "dex": 1.0 * ((TIMES >= 2) & (TIMES < 6)), "m": induced(TIMES)})


def fit_to(rows, system, **settings):
    return bfgrn.train("trajectory", rows, system=system, **settings)


def recovers(fit, truth, rtol=1e-4):
    estimates = fit.parameters.set_index("name")["estimate"]
    np.testing.assert_allclose(estimates[list(truth)], list(truth.values()), rtol=rtol)


@given(
    st.dictionaries(st.integers(-3, 8), st.integers(0, 2), max_size=4),
    st.dictionaries(st.integers(-3, 8), st.integers(0, 2), max_size=4),
)
def test_inputs_hold_from_each_change_to_the_next(first, second):
    conditions = Conditions.constant(np.full((2, 1, 2), 7.0), np.array([0.0, 2.0]))
    conditions = conditions.with_schedule(Schedule.of(0, first, np.array([True, True]), 1))
    conditions = conditions.with_schedule(Schedule.of(1, second, np.array([False, True]), 1))
    times = np.arange(2, 10, 0.5)
    levels = conditions.at(np.tile(times, (2, 1)))[:, :, 0]
    for schedule, found in ((first, levels[0, :, 0]), (first, levels[1, :, 0]), (second, levels[1, :, 1])):
        assert list(found) == [
            schedule[max(past)] if (past := [t for t in schedule if t <= time]) else 0 for time in times
        ]
    assert (levels[0, :, 1] == 7).all()


@pytest.mark.parametrize("model", ["gauss_newton", "shooting"])
def test_an_input_that_changes_in_the_table(system_file, model):
    fit = fit_to(washout_rows(), system_file(INDUCED), model=model)
    recovers(fit, {"b": 1, "k": 3, "d": 0.5})
    if model != "shooting":
        np.testing.assert_allclose(fit.pinn_parameters["pinn"], [1, 3, 0.5], rtol=5e-3)
    later = fit.predict(times=[5, 8], simulation={"inputs": {"dex": {1: 2, 7: 0}}})
    np.testing.assert_allclose(later.X.ravel(), induced(np.array([5, 8]), 1, 7, 2), rtol=1e-4)
    assert list(later.obs["dex"]) == [2, 0]


def test_a_row_may_hold_only_a_change_and_later_ones_may_be_empty(system_file):
    rows = washout_rows()
    rows.loc[rows["time"].isin([2, 6]), "m"] = np.nan
    rows.loc[~rows["time"].isin([0, 2, 6]), "dex"] = np.nan
    recovers(fit_to(rows, system_file(INDUCED)), {"b": 1, "k": 3, "d": 0.5})


def test_named_conditions_from_the_command_line(system_file, command, tmp_path):
    system = system_file(INDUCED + NAMED)
    command("simulate", f"system={system}", "simulation.times=[-1,0,2,3,5,7,9,inf]", "out=sim")
    rows = pd.read_csv(tmp_path / "sim/data.csv").set_index("condition")
    np.testing.assert_allclose(rows.loc["washout", "m"], induced(rows.loc["washout", "time"]), rtol=1e-6)
    np.testing.assert_allclose(rows.loc["off", "m"], 2, rtol=1e-6)
    rows.drop(columns=["dex", "series", "cell"]).to_csv(tmp_path / "plain.csv")
    for path in ("sim/data.csv", "plain.csv"):
        fit = fit_to(tmp_path / path, system, out=tmp_path / "fit", overwrite=True)
        recovers(fit, {"b": 1, "k": 3, "d": 0.5})
    command("predict", "run=fit", "times=[4,inf]", "simulation.inputs.dex={1:2}", "out=later")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "later/predictions.csv")["m"][:2], [induced(4, 1, 9, 2), 14], rtol=1e-4
    )
    halved = {"name": "knockout", "genes": "m", "dose": 0.5, "end": 5}
    effect = bfgrn.analyze(tmp_path / "fit", halved, simulation={"conditions": "washout"}).knockout
    np.testing.assert_allclose(effect[["before", "after"]], [[induced(5), induced(5) / 2]], rtol=1e-4)


@pytest.mark.parametrize("task", ["trajectory", "snapshot", "topology"])
def test_fitted_equations_are_used_without_torch(task, tmp_path):
    model = f"tests/runs/models/v2_{task}"
    calls = (
        f"bfgrn.predict({model!r}, times=[1]); bfgrn.analyze({model!r}, 'design'); bfgrn.simulate('toggle')"
    )
    code = f"import sys, bfgrn; {calls}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_boluses_and_a_fitted_delay(system_file):
    text = """
    equations: {drug: -e * drug}
    infer: [e, lag, F]
    bounds: {lag: [0, 2]}
    initial: {drug: 0}
    inputs: [dose]
    events: [{at: [lag, 6 + lag], add: {drug: F * dose}}]
    """
    times = np.array([0, 1, 2, 3, 5, 7, 8, 10])
    drug = sum(8 * np.exp(-0.3 * (times - at)) * (times > at) for at in (0.5, 6.5))
    rows = pd.DataFrame({"time": times, "dose": 10, "drug": drug})
    fit = fit_to(rows, system_file(text))
    # Only the product F·exp(e·lag) shows in samples that are all after the dose.
    assert list(fit.parameters["identified"]) == [True, False, False] and "events" in " ".join(fit.verdict)
    recovers(
        fit_to(rows, system_file(text.replace("F * dose", "0.8 * dose").replace(", F]", "]"))),
        {"e": 0.3, "lag": 0.5},
    )


def test_a_bolus_takes_the_dose_of_its_own_row(system_file):
    text = "equations: {drug: -e * drug}\ninfer: [e]\ninitial: {drug: 0}\ninputs: [dose]\n"
    rows = pd.DataFrame({"time": [0, 5, 12, 15, 24, 30], "dose": [1, 0, 10, 0, 100, 0]})
    rows["drug"] = sum(
        dose * np.exp(-0.3 * (rows["time"] - at)) * (rows["time"] >= at) for at, dose in rows.to_numpy()
    )
    recovers(fit_to(rows, system_file(text + "events: {at: [0, 12, 24], add: {drug: dose}}")), {"e": 0.3})


def test_a_pretreatment_follows_the_steady_start(system_file):
    text = INDUCED.replace("k * dex", "k * dex + 2 * other").replace("[dex]", "[dex, other]")
    system, times = system_file(text + "steady_start: {dex: 0, other: 0}"), np.array([-3, -2, -1, 0, 1, 2, 5])
    exact = induced(times, -2, 99) + 4 * (1 - np.exp(-0.5 * times.clip(0)))
    design = {"times": times, "inputs": {"dex": {-2: 1}, "other": 1}}
    np.testing.assert_allclose(bfgrn.simulate(system, simulation=design).X.ravel(), exact, rtol=1e-6)
    fit = fit_to(pd.DataFrame({"time": times, "dex": 1.0 * (times >= -2), "other": 1, "m": exact}), system)
    recovers(fit, {"b": 1, "k": 3, "d": 0.5})
    again = fit.predict(times=times, simulation={"inputs": {"other": 1}})
    np.testing.assert_allclose(again.X.ravel(), exact, rtol=1e-4)
    with pytest.raises(BfgrnError, match="begins at t = -2"):
        bfgrn.simulate(system_file(text + "initial: {m: 2}"), simulation=design)


def test_a_simulated_table_tells_of_changes_between_its_samples(system_file):
    design = {"times": [0, 1, 3, 5, 7, 9, 12], "inputs": {"dex": {2: 1, 6: 0}}}
    recovers(fit_to(None, system_file(INDUCED), simulation=design), {"b": 1, "k": 3, "d": 0.5})


def test_steady_states_without_an_input_are_saved_and_drawn(system_file, tmp_path):
    rows = pd.DataFrame({"time": np.inf, "m": [2.9, 3.1, 3.0, 3.2, 2.8]})
    recovers(
        fit_to(rows, system_file("equations: {m: k - m}\ninfer: [k]"), out=tmp_path / "fit"), {"k": 3}, 1e-2
    )


def test_a_triggered_event_and_its_threshold(system_file):
    text = """
    equations: {x: g * x, y: -0.4 * y}
    parameters: {g: 0.3, K: 2}
    infer: [g, K]
    initial: {x: 1, y: 0}
    events: {when: x >= K, add: {y: 5}}
    """
    times, moment = np.array([0, 1, 4, 5, 6]), np.log(2) / 0.3
    rows = pd.DataFrame(
        {"x": np.exp(0.3 * times), "y": 5 * np.exp(-0.4 * (times - moment)) * (times > moment)}
    )
    np.testing.assert_allclose(
        bfgrn.simulate(system_file(text), simulation={"times": times}).X, rows, rtol=1e-6
    )
    recovers(fit_to(rows.assign(time=times), system_file(text)), {"g": 0.3, "K": 2})


def test_a_dose_response_with_a_conserved_total(system_file):
    text = """
    equations: {R: -kon * L * R + C, C: kon * L * R - C}
    infer: [kon, total]
    inputs: [L]
    initial: {R: total, C: 0}
    """
    doses = np.repeat([0.01, 0.1, 1, 3, 10, 100], 2)
    rows = pd.DataFrame({"L": doses, "C": 50 * 0.4 * doses / (1 + 0.4 * doses)})
    for table in (rows, rows.assign(time="steady state", series=[0, 1] * 6), rows.assign(time=np.inf)):
        recovers(fit := fit_to(table, system_file(text)), {"kon": 0.4, "total": 50})
    np.testing.assert_allclose(fit.fitted["R"], 50 - rows["C"], rtol=1e-4)
    asked = pd.DataFrame({"L": [2.5, 10], "C": np.nan})
    for curve in (fit.predict(asked), fit.predict(times=["inf"], simulation={"inputs": {"L": [2.5, 10]}})):
        np.testing.assert_allclose(curve.to_df()["C"], [25, 40], rtol=1e-4)
    assert not fit.predict(times=["inf"], simulation={"knockout": ["R"]}).X.any()
    with pytest.raises(BfgrnError, match="conserved"):
        bfgrn.check("trajectory", rows, system=system_file(text.replace("R: total, ", "")))


def test_a_wrong_dose_response_is_caught(system_file):
    doses = np.repeat(np.geomspace(0.1, 100, 10), 3)
    rows = pd.DataFrame(
        {"L": doses, "x": 10 / (1 + (3 / doses) ** 3) + np.random.default_rng(0).normal(0, 0.2, 30)}
    )
    fit = fit_to(rows, system_file("equations: {x: a * L / (K + L) - x}\ninfer: [a, K]\ninputs: [L]"))
    assert not fit.metrics["fits_data"] and not fit.trusted


def test_a_steady_start_moves_with_parameters_and_knockouts(system_file):
    text = """
    equations: {x: "a * inhibit(y, 2) * u - x", y: x - 0.5 * y}
    parameters: {a: 4}
    inputs: [u]
    steady_start: {u: 1}
    """
    for a in (4, 9):
        first = bfgrn.simulate(system_file(text), parameters={"a": a}, simulation={"inputs": {"u": 0}}).X[0]
        x = brentq(lambda x, a=a: a / (1 + 4 * x**2) - x, 0, 10)
        np.testing.assert_allclose(first, [x, 2 * x], rtol=1e-6)
    lacking = bfgrn.simulate(system_file(text), simulation={"inputs": {"u": 0}, "knockout": ["y"]})
    np.testing.assert_allclose(lacking.X[0], [4, 0], rtol=1e-6)


@pytest.mark.parametrize("model", ["gauss_newton", "shooting"])
def test_a_gain_for_each_blot_and_a_rate_for_each_strain(system_file, model, tmp_path):
    text = """
    equations: {x: -d * x}
    observables: {y: gain * x}
    initial: {x: 1}
    infer: [d, gain]
    varies_by: {gain: blot, d: strain}
    """
    gains, rates = {"A": 10, "B": 30, "C": 4}, {"wt": 0.2, "mutant": 0.6}
    rows = pd.MultiIndex.from_product([gains, rates, TIMES], names=["blot", "strain", "time"]).to_frame(
        index=False
    )
    rows["y"] = rows["blot"].map(gains) * np.exp(-rows["strain"].map(rates) * rows["time"])
    fit = fit_to(rows[rows["blot"] != "C"], system_file(text), model=model, out=tmp_path / "fit")
    recovers(fit, {"d[wt]": 0.2, "d[mutant]": 0.6, "gain[A]": 10, "gain[B]": 30})
    new = rows[rows["blot"] == "C"]
    predicted = bfgrn.predict(
        tmp_path / "fit", new.assign(y=new["y"].where(new["time"] < 3)), full_result=True
    )
    np.testing.assert_allclose(predicted.predictions.to_df()["y"], new["y"], rtol=1e-3)
    assert "gain[C]" in " ".join(predicted.verdict)
    wild = fit.predict(times=[1], simulation={"conditions": "wt"})
    np.testing.assert_allclose(wild.to_df()["x"], [np.exp(-0.2)] * 2, rtol=1e-4)
    named = system_file(
        text.replace(", d: strain", "") + '\n    parameters: {d: 1, "gain[A]": 2, "gain[B]": 5}'
    )
    simulated = bfgrn.simulate(named, simulation={"series": 2, "times": [0, 1]})
    assert list(simulated.obs["blot"][::2]) == ["A", "B"] and list(simulated.to_df()["y"][::2]) == [2, 5]
    assert np.allclose(fit.predict(times=[0], parameters={"gain": 2}).to_df()["y"], 2)


def test_replicates_are_solved_once(system_file, monkeypatch):
    from bfgrn.estimate import problem

    solve, counts = problem.solve, set()
    monkeypatch.setattr(
        problem,
        "solve",
        lambda system, conditions, *rest: counts.add(len(conditions)) or solve(system, conditions, *rest),
    )
    text = "equations: {x: -d * x}\nobservables: {y: gain * x}\ninitial: {x: 1}\ninfer: [d, gain]"
    text += "\nvaries_by: {gain: series}"
    rows = pd.concat(
        pd.DataFrame({"series": n, "time": TIMES[n:], "y": n * np.exp(-TIMES[n:] / 4)}) for n in (1, 2, 3)
    )
    recovers(fit_to(rows, system_file(text)), {"d": 0.25, "gain[3]": 3})
    assert counts == {1}


def test_a_baseline_sample_does_not_move_the_treatment(system_file):
    text = "equations: {drug: -drug, m: k * drug - d * m}\ninfer: [k, d]\ninitial: {drug: 1, m: 0}"
    times = np.array([-0.5, 1, 2, 4, 8])
    fit = fit_to(
        pd.DataFrame({"time": times, "m": (20 * (np.exp(-0.3 * times) - np.exp(-times))).clip(0)}),
        system_file(text),
    )
    recovers(fit, {"k": 14, "d": 0.3})
    np.testing.assert_allclose(fit.predict(times=[-2]).X, [[1, 0]])
    rows = pd.DataFrame({"time": times, "dex": 1.0 * (times > 0), "m": induced(times, 0, 99)})
    recovers(fit_to(rows, system_file(INDUCED)), {"b": 1, "k": 3, "d": 0.5})
    recovers(fit_to(rows.assign(dex=1), system_file(INDUCED.replace("[b, k", "[k"))), {"k": 3, "d": 0.5})


def test_a_transform_is_applied_to_the_model_too(system_file):
    system = system_file("equations: {m: -d * m}\ninfer: [d, m0]\ninitial: {m: m0}")
    rows = pd.DataFrame({"time": TIMES, "m": 100 * np.exp(-0.6 * TIMES)})
    recovers(fit := fit_to(rows, system, data={"transform": "log1p"}), {"d": 0.6, "m0": 100})
    for values in (fit.fitted["m"], fit.predict(times=TIMES).X.ravel(), fit.predict(rows).X.ravel()):
        np.testing.assert_allclose(values, np.log1p(rows["m"]), rtol=1e-4)
    on_logs = system_file("equations: {m: -d * m}\ninfer: [d]\ntransform: log1p")
    recovers(
        fit_to(rows.assign(m=np.expm1(rows["m"] / 20)), on_logs, data={"transform": "log1p"}), {"d": 0.6}
    )


@pytest.mark.parametrize("transform", ["none", "log1p"])
def test_snapshots_with_a_short_pulse_and_a_baseline(system_file, transform):
    text = "equations: {u: k * (10 <= t < 10.2) - d * u}\ninfer: [k, d]\ninitial: {u: 0}"
    times, random = np.repeat([-1, 12, 24, 48], 200), np.random.default_rng(0)
    exact = 2000 * (1 - np.exp(-0.01)) * np.exp(-0.05 * (times - 10.2)) * (times > 10)
    noise = random.normal(0, 0.1, len(times))
    values = exact + noise if transform == "none" else np.expm1(np.log1p(exact) + noise)
    rows = pd.DataFrame({"time": times, "u": values})[lambda rows: (rows["time"] > 0) | (transform == "none")]
    fit = bfgrn.train("snapshot", rows, system=system_file(text), data={"transform": transform})
    recovers(fit, {"k": 100, "d": 0.05}, rtol=0.03)


@pytest.mark.parametrize("noise", [0, 1e-6])
@pytest.mark.parametrize("last", [24, 72, 2400])
def test_a_pulse_does_not_depend_on_the_last_time(system_file, noise, last):
    text = "equations: {u: 10 * exp(-((t - 10) / 0.1)^2) - 0.05 * u}\ninitial: {u: 0}"
    found = bfgrn.simulate(
        system_file(text), simulation={"times": [0, 12, last], "intrinsic_noise": noise}
    ).X[1, 0]
    assert found == pytest.approx(np.sqrt(np.pi) * np.exp(-0.1 + 0.05**2 * 0.1**2 / 4), rel=1e-3)


@pytest.mark.parametrize(
    ("extra", "change", "settings", "cause"),
    [
        (NAMED, lambda rows: rows.assign(condition="wash"), {}, "Did you mean 'washout'"),
        (NAMED, lambda rows: rows.assign(condition="off"), {}, "differs from what the system file sets"),
        (NAMED, lambda rows: rows.drop(columns="dex"), {}, "no column 'condition'"),
        (
            "",
            lambda rows: rows.assign(dex=rows["dex"].where(rows["time"] > 0)),
            {},
            "no number at the first time",
        ),
        ("", lambda rows: rows.drop(columns="dex"), {}, "input 'dex' is not a column"),
        ("", lambda rows: rows.rename(columns={"time": "hours"}), {}, "data.time_key"),
        ("varies_by: {k: blot}", lambda rows: rows, {}, "no such column"),
        ("steady_start: untreated", lambda rows: rows, {}, "not under conditions"),
        ("steady_start: true", lambda rows: rows, {"model": "paper"}, "no PINN is trained on steady states"),
        ("steady_start: true", lambda rows: rows, {"data": {"exact_start": True}}, "does not go with"),
        (
            "initial: {m: 0}\nobservables: {y: m / (m + dex)}",
            lambda rows: rows.assign(y=1.0),
            {},
            "divides by 0",
        ),
        ("", lambda rows: rows.assign(dex=1.0 * (rows["time"] > 0)), {}, "If it was given at 0"),
        (
            "",
            lambda rows: rows.assign(dex=rows["dex"].where(rows["time"] == 2)),
            {},
            "no number at the first time",
        ),
        ("", lambda rows: rows.assign(dex="10 nM"), {}, "plain numbers"),
        ("", lambda rows: rows.assign(knockout="m"), {}, "data.knockout_key"),
        ("steady_start: true", lambda rows: rows.assign(dex=1), {}, "no course would move"),
        ("events: [{when: t == 2, add: {m: 1}}]", lambda rows: rows, {}, "for an instant"),
        ("events: [{at: 0, add: {m: 1}}]", lambda rows: rows, {"data": {"exact_start": True}}, "a bolus"),
        ("events: [{at: 2}]", lambda rows: rows, {}, "`add` or `set`"),
        ("events: [{at: 2, add: {M: 1}}]", lambda rows: rows, {}, "Did you mean 'm'"),
        ("conditions: {a: {dex: {2h: 1}}}", lambda rows: rows, {}, "no units"),
        ("noise: lognormal", lambda rows: rows.assign(m=rows["m"] - 3), {}, "values of 0 or less"),
    ],
)
def test_a_mistake_in_an_experiment_names_its_cause(system_file, extra, change, settings, cause):
    with pytest.raises(BfgrnError, match=cause):
        bfgrn.check("trajectory", change(washout_rows()), system=system_file(INDUCED + extra), **settings)


@pytest.mark.parametrize("task", ["trajectory", "snapshot", "topology"])
def test_no_times_are_refused(task):
    with pytest.raises(BfgrnError, match="empty entry, or none"):
        bfgrn.predict(f"tests/runs/models/v2_{task}", times=[])
