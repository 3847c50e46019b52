import numpy as np
import pytest

from bfgrn.messages import BfgrnError
from bfgrn.systems.files import read_system


def test_an_edge_list_makes_the_documented_equations(system_file):
    system = read_system(system_file("source,target,sign\nNKX2-1,z,1\nd_z,z,+\nz,z,-1\n", "edges.csv"))
    assert system.genes == ["NKX2-1", "z", "d_z"]
    assert set(system.infer) == set(system.parameters)
    x, z, y = state = np.array([0.5, 2.0, 3.0])
    either = 1 - 1 / (1 + x**2) / (1 + y**2)
    rates = system.rates(0.0, state[None], system.values(), np.zeros(0))[0]
    np.testing.assert_allclose(rates, [3 - x, 0.05 + 3 * either / (1 + z**2) - z, 3 - y])


def test_an_unsigned_edge_is_refused(system_file):
    with pytest.raises(BfgrnError, match="no sign, or both: b → c"):
        read_system(system_file("a\tb\t1\nb\tc\t1\nb\tc\t-1\n", "edges.tsv"))


def test_a_system_file_may_be_saved_as_text(system_file):
    assert read_system(system_file("equations: {x: 1 - x}", "circuit.txt")).genes == ["x"]
