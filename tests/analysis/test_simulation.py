import numpy as np
import pytest
from scipy.integrate import solve_ivp

import bfgrn
from bfgrn.solve.rk4 import rk4
from bfgrn.systems.files import read_system

NO_INPUTS = np.zeros((1, 1, 0))


def test_fixed_steps_converge_at_fourth_order(decay):
    def error(steps):
        end = rk4(read_system(decay), [0, 4], [steps], np.ones((1, 1)), np.array([2, 0.5]), NO_INPUTS[0])[-1]
        return abs(end.item() - (4 - 3 * np.exp(-2)))

    assert np.log2(error(16) / error(32)) == pytest.approx(4, abs=0.15)


def test_simulated_cells_follow_the_papers_equations():
    def rates(_, flat):
        u, v, s = flat.reshape(4, 3).T
        return np.c_[
            2.4 / (1 + v**2) + 1 / (1 + s.mean() ** 2) - u, 3.5 / (1 + u**2) - v, 2 * u**2 / (1 + u**2) - s
        ].ravel()

    adata = bfgrn.simulate("stanoev", simulation={"series": 3}, seed=1)
    for series in adata.X.reshape(3, 4, 25, 3).swapaxes(1, 2).reshape(3, 25, 12):
        oracle = solve_ivp(rates, (0, 50), series[0], t_eval=np.linspace(0, 50, 25), rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(series, oracle.y.T, atol=1e-6)


def test_noise_hidden_genes_and_end_points():
    design = {"series": 200, "end_points_only": True, "genes": ["u"]}
    clean, noisy = (bfgrn.simulate("stanoev", simulation=design | {"noise": noise}) for noise in (0, 0.1))
    is_first = (clean.obs["time"] == 0).to_numpy()
    assert sorted(set(clean.obs["time"])) == [0, 50]
    np.testing.assert_array_equal(noisy.X[is_first], clean.X[is_first])
    assert np.isfinite(noisy.X[is_first]).all() and np.isnan(noisy.X[~is_first, 1:]).all()
    assert np.std(noisy.X[~is_first, 0] - clean.X[~is_first, 0]) == pytest.approx(0.1, rel=0.1)


def test_intrinsic_noise_gives_the_ornstein_uhlenbeck_variance(decay):
    design = {"snapshot_cells": 20_000, "times": [1, 20], "initial_normal": [4, 0], "intrinsic_noise": 0.3}
    adata = bfgrn.simulate(decay, simulation=design)
    variances = adata.to_df().groupby(adata.obs["time"]).var()["x"]
    np.testing.assert_allclose(variances, 0.09 * (1 - np.exp(-np.array([1, 20]))), rtol=0.03)


def test_a_stiff_system_keeps_its_total():
    end = bfgrn.simulate("data/circuits/robertson.yaml", simulation={"times": [0, 40]}).X[1, :3]
    np.testing.assert_allclose(end, [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-5)


def test_a_system_that_blows_up_says_so(system_file):
    with pytest.raises(bfgrn.BfgrnError, match="blows up"):
        bfgrn.simulate(system_file("equations: {x: 1 + x^2}"))
