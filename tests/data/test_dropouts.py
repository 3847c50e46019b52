import numpy as np

from bfgrn.data.dropouts import fill_gaps, has_dropouts

RANDOM = np.random.default_rng(0)
CLOCK = np.linspace(0, 1, 400)
TRUTH = np.abs(1 + np.sin(6 * CLOCK[:, None] + np.arange(6)) + RANDOM.normal(0, 0.05, (400, 6)))
IS_LOST = RANDOM.random(TRUTH.shape) < 0.3


def test_dropouts_are_told_from_shallow_counts():
    assert has_dropouts(TRUTH * ~IS_LOST)
    assert not has_dropouts(TRUTH)
    assert not has_dropouts(np.random.default_rng(0).poisson(TRUTH).astype(float))


def test_zeros_of_deep_counts_are_dropouts_only_in_excess():
    counts = np.random.default_rng(0).poisson(40 * TRUTH**1.5).astype(float)
    assert (counts == 0).mean() > 0.05 and not has_dropouts(counts)
    assert has_dropouts(counts * ~IS_LOST)


def test_gaps_and_zeros_are_restored_and_measurements_kept():
    for values, zeros in ((TRUTH * ~IS_LOST, True), (np.where(IS_LOST, np.nan, TRUTH), False)):
        filled = fill_gaps(values, CLOCK, zeros)
        np.testing.assert_array_equal(filled[~IS_LOST], TRUTH[~IS_LOST])
        assert np.abs(filled - TRUTH)[IS_LOST].mean() < 0.1
