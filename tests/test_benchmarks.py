"""The peers must solve the problem that bfgrn is given, or the comparison means nothing."""

import numpy as np
import pytest
from peers import scipy_fits
from suite import inputs, jobs


def test_the_peers_recover_the_parameters_that_bfgrn_simulated(tmp_path):
    system, truth = inputs.relay(tmp_path, 4)
    relay = inputs.simulated(tmp_path, system, series=2, **jobs.COURSE)[1]
    assert scipy_fits.trajectory("relay", relay, np.array(list(truth.values())), starts=1)() < 1e-4
    cells = inputs.simulated(tmp_path, "stanoev")[1]
    assert scipy_fits.trajectory("four_cells", cells, np.array([2.4, 3.5, 2, 1]), starts=1)() < 1e-4


@pytest.mark.parametrize(("name", "states", "parameters"), [("four_cells", 12, 4), ("relay", 5, 10)])
def test_the_hand_written_sensitivities_equal_finite_differences(name, states, parameters):
    circuit, random = scipy_fits.CIRCUITS[name], np.random.default_rng(0)
    joint, values = random.random((1, states, 1 + parameters)), 1 + random.random(parameters)
    expected = [circuit.rates(joint[0, :, 0], values)]
    for index, step in enumerate(1e-7 * np.eye(parameters), 1):
        moved = circuit.rates(joint[0, :, 0] + 1e-7 * joint[0, :, index], values * np.exp(step))
        expected.append(np.subtract(moved, expected[0]) / 1e-7)
    np.testing.assert_allclose(circuit.joint_rates(joint, values).reshape(states, -1).T, expected, atol=1e-5)
