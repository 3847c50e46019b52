import numpy as np
import pandas as pd
import pytest
from benchmark_intervals import DESIGNS, coverage
from scipy import optimize, stats

import bfgrn

TIMES = np.linspace(0, 8, 40)
DECAY = "equations: {m: -d * m}\ninfer: [d, m0]\ninitial: {m: m0}\n"
TWO = "equations: {a: -d * a, b: -d * b}\ninfer: [d]\ninitial: {a: 100, b: 3}\n"


def fit_to(rows, system, **settings):
    return bfgrn.train("trajectory", rows, system=system, model="shooting", **settings)


def test_log_normal_noise_is_found_and_gives_the_regression_on_logarithms(system_file):
    values = 100 * np.exp(-0.6 * TIMES + np.random.default_rng(0).normal(0, 0.2, len(TIMES)))
    fit = fit_to(pd.DataFrame({"time": TIMES, "m": values}), system_file(DECAY))
    line = stats.linregress(TIMES, np.log(values))
    assert "log-normal" in " ".join(fit.verdict) and list(fit.noise["kind"]) == ["lognormal"]
    np.testing.assert_allclose(fit.parameters["estimate"], [-line.slope, np.exp(line.intercept)], rtol=1e-3)
    fit = fit_to(pd.DataFrame({"time": TIMES, "m": values}), system_file(DECAY + "noise: lognormal"))
    reach = stats.t.ppf(0.975, len(TIMES) - 2) * line.intercept_stderr
    assert np.log(fit.parameters["high"][1]) == pytest.approx(line.intercept + reach, abs=2e-3)
    middle = np.exp(line.intercept + line.slope * TIMES)
    density = stats.lognorm.logpdf(values, np.std(np.log(values / middle)), scale=middle).sum()
    assert fit.metrics["log_likelihood"] == pytest.approx(density, abs=0.01)


def test_both_parts_of_the_noise_are_measured(system_file):
    times, random = np.linspace(0, 12, 600), np.random.default_rng(0)
    values = 100 * np.exp(-0.6 * times + random.normal(0, 0.1, 600)) + random.normal(0, 0.5, 600)
    noise = fit_to(pd.DataFrame({"time": times, "m": values}), system_file(DECAY)).noise
    assert list(noise["kind"]) == ["both"]
    np.testing.assert_allclose(noise[["noise", "relative_noise"]], [[0.5, 0.1]], rtol=0.3)


def test_outputs_may_have_kinds_of_their_own(system_file):
    random, fade = np.random.default_rng(0), np.exp(-0.6 * TIMES)
    rows = pd.DataFrame(
        {"time": TIMES, "a": 100 * fade * random.lognormal(0, 0.1, 40), "b": random.normal(3 * fade, 0.1)}
    )
    assert list(fit_to(rows, system_file(TWO)).noise["kind"]) == ["lognormal", "normal"]
    assert list(fit_to(rows, system_file(TWO), task={"noise": "normal"}).noise["kind"]) == ["normal"] * 2


def test_a_shared_level_is_that_of_all_its_residuals(system_file):
    random, fade = np.random.default_rng(0), np.exp(-0.6 * TIMES)
    rows = pd.DataFrame(
        {"time": TIMES, "a": random.normal(100 * fade, 0.3), "b": random.normal(3 * fade, 0.1)}
    )
    fit = fit_to(rows, system_file(TWO + "noise: normal\nshared_noise: [a, b]"))
    squares = np.square(fit.fitted[["a", "b"]] - rows[["a", "b"]]).to_numpy().sum()
    np.testing.assert_allclose(fit.noise["noise"], np.sqrt(squares / 79), rtol=1e-3)


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_standard_errors_give_weighted_least_squares(system_file, layout):
    errors = np.random.default_rng(1).uniform(0.2, 5, len(TIMES))
    values = np.random.default_rng(0).normal(100 * np.exp(-0.6 * TIMES), 0.8 * errors)
    rows = pd.DataFrame({"time": TIMES, "m": values, "m_SE": errors})
    rows = rows if layout == "wide" else rows.set_axis(["time", "value", "sem"], axis=1).assign(gene="m")
    best, covariance = optimize.curve_fit(
        lambda t, d, m0: np.exp(m0 - np.exp(d) * t), TIMES, values, [0, 4], errors, absolute_sigma=True
    )
    fit = fit_to(rows, system_file(DECAY))
    np.testing.assert_allclose(
        np.log(fit.parameters["high"]), best + 1.96 * np.sqrt(np.diag(covariance)), atol=1e-3
    )
    density = stats.norm.logpdf(values, fit.fitted["m"], errors).sum()
    assert fit.trusted and fit.metrics["log_likelihood"] == pytest.approx(density)


def test_errors_far_below_the_misses_are_not_believed(system_file):
    values = np.random.default_rng(0).normal(100 * np.exp(-0.6 * TIMES), 2)
    assert not fit_to(pd.DataFrame({"time": TIMES, "m": values, "m_se": 0.2}), system_file(DECAY)).trusted


def test_a_start_that_was_normalised_to_is_no_measurement(system_file):
    values = np.exp(-0.6 * TIMES + np.random.default_rng(0).normal(0, 0.1, 40) * (TIMES > 0))
    text = "equations: {m: -d * m}\ninfer: [d]\ninitial: {m: 1}"
    assert fit_to(pd.DataFrame({"time": TIMES, "m": values}), system_file(text)).noise["values"].item() == 39


def test_simulated_noise_is_of_the_systems_kind(system_file):
    text = "equations: {x: 0 * x}\ninitial: {x: 50}\n"
    for extra, design in (("noise: lognormal", {"noise": 0.2}), ("", {"relative_noise": 0.2})):
        values = bfgrn.simulate(system_file(text + extra), simulation=design | {"points": 2000}).X
        assert np.std(np.log(values)) == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize("kind", ["normal", "lognormal", "both"])
def test_intervals_cover_the_truth(kind, tmp_path):
    assert coverage(DESIGNS["decay, 3 replicates of 7 times"], kind, range(30), tmp_path)["covered"] >= 0.85


@pytest.mark.parametrize("seed", range(3))
def test_no_kind_of_noise_makes_a_rate_out_of_no_signal(decay, seed):
    values = np.random.default_rng(seed).lognormal(2, 0.5, len(TIMES))
    assert not bfgrn.train("trajectory", pd.DataFrame({"time": TIMES, "x": values}), system=decay).trusted


def test_no_kind_of_noise_excuses_a_wrong_model(system_file):
    values = (90 * np.exp(-2 * TIMES) + 10 * np.exp(-0.3 * TIMES)) * np.random.default_rng(0).lognormal(
        0, 0.1, 40
    )
    assert not fit_to(pd.DataFrame({"time": TIMES, "m": values}), system_file(DECAY)).metrics["fits_data"]
