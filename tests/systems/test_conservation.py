import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bfgrn.systems.conservation import conserved_totals
from bfgrn.systems.system import System


@given(st.integers(0, 10**6))
def test_totals_in_any_units_span_the_null_space_of_the_reactions(seed):
    random = np.random.default_rng(seed)
    changes, units = random.integers(-2, 3, (5, random.integers(1, 6))), 10 ** random.uniform(-9, 9, 5)
    fluxes = [f"{10 ** random.uniform(-6, 6)} * g{at} * g{(at + 1) % 5}" for at in range(changes.shape[1])]
    equations = {
        f"g{gene}": f"{units[gene]} * ({' + '.join(f'{n} * {flux}' for n, flux in zip(row, fluxes, strict=True))})"
        for gene, row in enumerate(changes)
    }
    weights = conserved_totals(System(equations))[:, 0] * units
    weights /= np.abs(weights).max(axis=1, keepdims=True)
    assert len(weights) == 5 - np.linalg.matrix_rank(changes)
    np.testing.assert_allclose(weights @ changes, 0, atol=1e-9)


def test_a_total_needs_no_values_and_a_slow_leak_ends_it():
    closed = {"A": "-2 * on * A^2 + 2 * off * D", "D": "on * A^2 - off * D", "y": "D - y"}
    assert conserved_totals(System(closed, infer=("on", "off"))).tolist() == [[[1, 2, 0]]]
    leaky = closed | {"D": "on * A^2 - off * D - 1e-10 * D"}
    assert not len(conserved_totals(System(leaky, {"on": 1, "off": 1})))
