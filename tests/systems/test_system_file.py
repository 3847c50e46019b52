import numpy as np
import pytest

from bfgrn import BfgrnError
from bfgrn.settings import plain, resolve
from bfgrn.systems.files import load_system, read_system, system_from


def test_awkward_names_and_numbers_are_ordinary(system_file):
    text = """
    equations:
      NO: lambda * S - gamma * NO
      S: E * I - NKX2-1 * S
      NKX2-1: 1e-7 - `NKX2-1`
    parameters: {lambda: 1e-7, gamma: 2, E: 3, I: 5}
    """
    system = read_system(system_file(text))
    rates = system.rates(0.0, np.array([[1.0, 2.0, 4.0]]), np.zeros(0), np.zeros(0))
    assert system.genes == ["NO", "S", "NKX2-1"]
    np.testing.assert_allclose(rates, [[2e-7 - 2, 7, 1e-7 - 4]], rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("equations:\n  x: -x\n  x: x", "appears twice"),
        ("equations: {x: -x}\nparamters: {a: 1}", "Did you mean 'parameters'"),
        ("equations: {x: -a * x}\nparameters: {a: 0,5}", "decimal points"),
        ("equations: {x: -x}\nparameters: {x: 1}", "two meanings"),
        ("equations: {x: -x}\ninitial: {y: 1}", "no gene"),
        ("equations: {x: -a * x}\ninfer: [a]\nbounds: {a: [2, 1]}", "low first"),
        ("equations: {x: -x}\ntissue: {cells: 100000}", "limit"),
        ("equations: {x: '${oc.env:HOME}'}", "not allowed"),
        ("time,x\n0,1", "no `equations"),
        ("equations:\n\tx: -x", "line 2"),
    ],
)
def test_mistakes_name_their_cause(system_file, text, cause):
    with pytest.raises(BfgrnError, match=cause):
        read_system(system_file(text))


def test_a_file_saved_on_windows_reads_the_same(tmp_path, decay):
    windows = tmp_path / "windows.yaml"
    windows.write_bytes(b"\xef\xbb\xbf" + (tmp_path / "decay.yaml").read_bytes().replace(b"\n", b"\r\n"))
    assert read_system(str(windows)) == read_system(decay)


def test_a_stored_system_reads_back():
    system = load_system(
        resolve({"system": "stanoev", "tissue": {"shape": [2, 3]}, "parameters": {"a_u": 2.2}})
    )
    assert system.parameters["a_u"] == 2.2
    assert system_from(plain(system.to_dict())) == system


@pytest.mark.parametrize(
    ("tissue", "neighbours"),
    [
        ({"cells": 3}, [{0, 1, 2}] * 3),
        ({"cells": 3, "layout": "line"}, [{0, 1}, {0, 1, 2}, {1, 2}]),
        ({"layout": "ring"}, [{3, 0, 1}, {0, 1, 2}, {1, 2, 3}, {2, 3, 0}]),
        ({"shape": [2, 3]}, [{0, 1, 3}, {0, 1, 2, 4}, {1, 2, 5}, {0, 3, 4}, {1, 3, 4, 5}, {2, 4, 5}]),
        ({"cells": 3, "layout": "grid"}, [{0, 1, 2}, {0, 1}, {0, 2}]),
        ({"cells": 3, "edges": [[0, 2]]}, [{0, 2}, {1}, {0, 2}]),
    ],
)
def test_tissues_average_over_a_cell_and_its_neighbours(tissue, neighbours):
    averaging = load_system(resolve({"system": "stanoev", "tissue": tissue})).tissue.averaging
    expected = [[(cell in near) / len(near) for cell in range(len(neighbours))] for near in neighbours]
    np.testing.assert_allclose(averaging, expected)


@pytest.mark.parametrize("header", ["", "a,b\n"])
def test_edges_come_from_a_file_beside_the_system(system_file, header):
    system_file(f"{header}0,1\n1,2\n", "edges.csv")
    system = read_system(system_file("equations: {x: -x}\ntissue: {edges: edges.csv}"))
    assert (system.cells, system.tissue.edges) == (3, ((0, 1), (1, 2)))
