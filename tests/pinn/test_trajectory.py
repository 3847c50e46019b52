import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bfgrn
from bfgrn import BfgrnError

EXACT = {"exact_start": True}
TIMES = np.array([0, 0.3, 0.7, 1.2, 2, 3, 4.5, 6, 8, 11])


def course(times, k=2.0, d=0.5, x0=1.0):
    return k / d + (x0 - k / d) * np.exp(-d * times)


def table(noise=0.05, seed=0):
    return pd.DataFrame(
        {"time": TIMES, "x": course(TIMES) + np.random.default_rng(seed).normal(0, noise, len(TIMES))}
    )


def fit_to(rows, system, **settings):
    return bfgrn.train("trajectory", rows, system=system, **settings)


def estimates(fit):
    return fit.parameters["estimate"].to_numpy()


def test_four_cells_without_noise():
    fit = bfgrn.train("trajectory", system="stanoev", data=EXACT)
    np.testing.assert_allclose(estimates(fit), [2.4, 3.5, 2, 1], rtol=1e-5)
    np.testing.assert_allclose(fit.pinn_parameters["pinn"], [2.4, 3.5, 2, 1], rtol=1e-3)
    assert fit.trusted and fit.metrics["network_gap"] < 1e-3


def test_estimates_and_intervals_equal_those_of_the_closed_form(decay):
    data = table()
    best, covariance = optimize.curve_fit(
        lambda t, k, d, x0: course(t, np.exp(k), np.exp(d), x0), TIMES, data["x"], [0, 0, 1]
    )
    reach = stats.t.ppf(0.975, len(TIMES) - 3) * np.sqrt(np.diag(covariance))[:2]
    fit = fit_to(data, decay, task={"noise": "normal"})
    np.testing.assert_allclose(
        fit.parameters[["low", "estimate", "high"]].T,
        np.exp(best[:2] + np.outer([-1, 0, 1], reach)),
        rtol=2e-3,
    )
    np.testing.assert_allclose(fit.fitted["x"], course(TIMES, *np.exp(best[:2]), best[2]), rtol=1e-3)


def test_units_change_nothing(decay):
    usual = estimates(fit_to(table(), decay))
    other = estimates(fit_to(table() * [3600, 1e-9], decay))
    np.testing.assert_allclose(other, usual * [1e-9 / 3600, 1 / 3600], rtol=1e-3)


def test_the_fit_reads_no_true_value_and_no_row_order(decay):
    usual = fit_to(table(), decay).parameters
    other = fit_to(table().sample(frac=1, random_state=0), decay, parameters={"k": 500, "d": 1e-3}).parameters
    pd.testing.assert_frame_equal(usual, other)


def test_hiding_genes_widens_the_intervals():
    def widths(genes):
        fit = bfgrn.train(
            "trajectory", system="stanoev", data=EXACT, simulation={"noise": 0.1, "genes": genes}
        )
        assert fit.metrics["parameter_error"] < 0.15
        return fit.parameters["high"] / fit.parameters["low"]

    assert (widths(["u"]) > widths(["u", "v", "s"])).all()


def test_uneven_series_with_gaps_and_a_noise_level_for_each_gene(system_file):
    system = system_file("equations: {x: k - d * x, y: b - d * y}\ninfer: [k, d, b]")
    random, frames = np.random.default_rng(0), []
    for series in range(12):
        times = np.sort(random.uniform(0, 10, 8 + series)) + series
        x, y = course(times - series, x0=series), course(times - series, k=30, x0=5)
        frames.append(
            pd.DataFrame(
                {"series": series, "time": times, "x": random.normal(x, 0.02), "y": random.normal(y, 3)}
            )
        )
    data = pd.concat(frames, ignore_index=True)
    data.loc[::5, "x"] = np.nan
    fit = fit_to(data, system)
    np.testing.assert_allclose(estimates(fit), [2, 0.5, 30], rtol=0.02)
    np.testing.assert_allclose(fit.noise["noise"], [0.02, 3], rtol=0.2)
    assert fit.trusted and list(fit.fitted) == list(data) and fit.fitted.notna().all(axis=None)


def test_inputs_observables_and_tiny_units():
    system, doses = "data/circuits/reporter.yaml", [0, 1e-6, 3e-6, 1e-5, 1e-4]
    design = {"series": 5, "end": 2e4, "inputs": {"dose": doses}, "exact_start": False}
    assert bfgrn.train("trajectory", system=system, simulation=design).metrics["parameter_error"] < 1e-4


def test_a_stiff_system():
    design = {"times": [0, *np.logspace(-4, 4, 25)], "exact_start": False}
    fit = bfgrn.train("trajectory", system="data/circuits/robertson.yaml", simulation=design)
    assert fit.metrics["parameter_error"] < 1e-4 and fit.metrics["pinn_parameter_error"] < 0.05


@pytest.mark.parametrize("exponent", [0.05, 0.5])
def test_a_fractional_hill_exponent_from_zero(system_file, exponent):
    text = f"""
    equations: {{x: 1 - 0.2 * x, y: "a * activate(x, n) - b * y"}}
    parameters: {{a: 2, n: {exponent}, b: 0.5}}
    infer: [a, n, b]
    initial: {{x: 0, y: 0}}
    """
    fit = bfgrn.train("trajectory", system=system_file(text), simulation={"end": 20})
    assert fit.metrics["parameter_error"] < 1e-3


def test_knockouts_and_an_initial_value_that_is_a_parameter(system_file):
    system = system_file("equations: {a: -a, x: k + a - d * x}\ninfer: [k, d, x0]\ninitial: {a: 1, x: x0}")
    late = TIMES[1:]
    intact = course(late) + 2 * (np.exp(-0.5 * late) - np.exp(-late))
    data = pd.DataFrame(
        {"time": [*late, *late], "lost": ["WT"] * 9 + ["a"] * 9, "x": [*intact, *course(late)]}
    )
    fit = fit_to(data, system, data={"series_key": "lost", "knockout_key": "lost"})
    np.testing.assert_allclose(estimates(fit), [2, 0.5, 1], rtol=1e-4)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_product_of_parameters_is_not_identified(system_file, noise):
    fit = fit_to(table(noise), system_file("equations: {x: a * b - d * x}\ninfer: [a, b, d]"))
    assert list(fit.parameters["identified"]) == [False, False, True]
    assert list(fit.parameters["high"] == np.inf) == [True, True, False]
    assert not fit.trusted


def test_two_equally_good_answers_are_not_identified(system_file):
    fit = fit_to(table(), system_file("equations: {x: 2 * a^2 - d * x}\ninfer: [a, d]\nbounds: {a: [-3, 3]}"))
    assert list(fit.parameters["identified"]) == [False, True]
    assert fit.parameters["low"][0] < -0.9 < 0.9 < fit.parameters["high"][0]


def test_an_estimate_at_its_bound_is_not_identified(system_file):
    fit = fit_to(table(), system_file("equations: {x: k - d * x}\ninfer: [k, d]\nbounds: {d: [0.55, 3]}"))
    assert estimates(fit)[1] == pytest.approx(0.55) and not fit.parameters["identified"][1]


def test_a_wrong_model_leads_the_verdict(decay):
    times = np.linspace(0, 12, 40)
    fit = fit_to(pd.DataFrame({"time": times, "x": 3 + np.sin(times)}), decay)
    assert not fit.metrics["fits_data"]
    assert "does not fit" in fit.verdict[0] and "does not hold" in fit.verdict[0]
    for derived in (fit.predict(times=[20], full_result=True), bfgrn.analyze(fit, "steady_states")):
        assert not derived.trusted and "does not fit" in derived.verdict[0]


def test_too_few_observations_unless_the_noise_is_given(decay):
    few = table().iloc[[0, 3, 9]]
    fit = fit_to(few, decay)
    assert "too few observations" in fit.verdict[0] and not fit.parameters["identified"].any()
    assert fit_to(few, decay, task={"noise": 0.05}).parameters["identified"].all()


def test_held_out_times_do_not_reach_the_fit(decay):
    spoilt = table().assign(x=lambda rows: rows["x"] + 100 * (rows["time"] == 3))
    fit = fit_to(spoilt, decay, data={"holdout_times": [3]})
    np.testing.assert_allclose(
        estimates(fit), estimates(fit_to(table().query("time != 3"), decay)), rtol=1e-3
    )
    assert fit.metrics["holdout_rmse"] == pytest.approx(100, rel=0.01)


def test_prediction_at_new_times_and_from_new_starts(decay):
    fit = fit_to(table(noise=0), decay)
    np.testing.assert_allclose(fit.predict(times=[5, 30]).X.ravel(), course(np.array([5, 30])), rtol=1e-5)
    np.testing.assert_allclose(
        fit.predict(times=[5], parameters={"k": 7}).X.item(), course(5, k=7), rtol=1e-5
    )
    query = pd.DataFrame({"time": [2, 0], "x": [np.nan, 9]})
    np.testing.assert_allclose(fit.predict(query).X.ravel(), [course(2, x0=9), 9], rtol=1e-5)


def test_the_papers_network_converges_by_itself(decay):
    model = {"name": "paper", "width": 16, "depth": 2, "collocation_points": 50, "learning_rate": 0.02}
    fit = fit_to(table(noise=0), decay, model=model, trainer={"max_epochs": 3}, task={"polish": False})
    np.testing.assert_allclose(estimates(fit), [2, 0.5], rtol=0.01)


def test_an_unfinished_fit_says_so(decay):
    fit = fit_to(
        table(), decay, model={"name": "paper", "steps": 2}, trainer={"max_epochs": 1}, task={"polish": False}
    )
    assert not fit.metrics["converged"] and any("did not converge" in line for line in fit.verdict)


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (lambda rows: rows.head(1), {}, "at least two times"),
        (lambda rows: rows.assign(z=1.5), {}, "z, which the system lacks"),
        (lambda rows: pd.concat([rows, rows]), {}, "two rows"),
        (lambda rows: rows.assign(x=rows["x"].shift()), {"data": EXACT}, "needs every gene"),
        (lambda rows: rows, {"tissue": {"cells": 2}}, "no cell column"),
        (lambda rows: rows.assign(cell=2), {"tissue": {"cells": 2}}, "numbered 0 to 1"),
    ],
)
def test_bad_input_names_its_cause(decay, change, settings, cause):
    with pytest.raises(BfgrnError, match=cause):
        bfgrn.check("trajectory", change(table()), system=decay, **settings)


def test_an_exact_start_must_not_clash_with_the_system(system_file):
    with pytest.raises(BfgrnError, match="starts x at 0"):
        fit_to(table(), system_file("equations: {x: k - x}\ninfer: [k]\ninitial: {x: 0}"), data=EXACT)


def test_measured_irma_course(public_data):
    from irma import irma_table

    fit = fit_to(irma_table(), "data/circuits/irma.yaml")
    assert fit.metrics["rmse_geometric_mean"] <= 0.0069
    assert not fit.parameters.set_index("name").loc[["K_swi5", "d_gal4"], "identified"].any()
