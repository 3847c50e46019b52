"""What a knock-down scales, and where a knockout holds a gene."""

import numpy as np
import pytest

import bfgrn
from bfgrn import BfgrnError
from bfgrn.systems.system import System

VALUES = {"s": 2.0, "d": 0.1, "kon": 1.5, "koff": 3.0, "V": 4.0}
COMPLEX = "kon * A * B - koff * B"


def after(system, gene, dose):
    analysis = {"name": "knockout", "genes": gene, "dose": dose, "end": 400}
    return bfgrn.analyze(system, analysis).knockout.set_index("gene")["after"]


@pytest.mark.parametrize(
    ("own", "other", "made"),
    [
        ("s - d*A - kon*A*B + koff*B", COMPLEX, 2),
        ("s - d*A - V*(kon*A*B - koff*B)", COMPLEX, 2),
        ("1 - 0.1*A - A*B + 0.5*B", "A*B - 0.5*B - 0.1*B", 1),
        ("s - 2*kon*A^2 + 2*koff*B", "kon*A^2 - (koff + d)*B", 2),
        ("s - kon*A + V*B/(1 + B)", "kon*A - V*B/(1 + B)", 2),
        ("s - kon*A/(d + A) + V*B/(B + d)", "kon*activate(A/d, 1) - V*activate(B/d, 1)", 2),
        ("s*B - d*A", "s - koff*B", 6),
        ("d*(s*B - A)", "s - koff*B", 0.6),
        ("d + s*(1 - inhibit(B, 2)) - A", "-koff*B", 1.9),
        ("s + V*(neighbors(A) - A) - d*A", "-B", 2),
        ("s - d*(A - 1e9)", "-B", 2),
    ],
)
def test_a_dose_scales_synthesis_alone(own, other, made):
    system = System({"A": own, "B": other}, VALUES, dosed=("A",))
    assert not system.synthesis_of("A").doubt
    full, half = (
        system.rates(0.0, np.array([[0.7, 3.0]]), np.zeros(0), np.array([[dose]]))[0] for dose in (1, 0.5)
    )
    np.testing.assert_allclose(full - half, [made / 2, 0], rtol=1e-6)


def test_a_knock_down_keeps_the_balance_of_mass(system_file):
    text = """
    equations:
      A: s - d*A - kon*A*B + koff*C
      B: 1 - d*B - kon*A*B + koff*C
      C: kon*A*B - koff*C - d*C
    parameters: {s: 1, d: 0.1, kon: 1, koff: 1}
    """
    levels = after(system_file(text), "A", 0.5)
    np.testing.assert_allclose([levels["A"] + levels["C"], levels["B"] + levels["C"]], [5, 10], rtol=1e-4)
    for dose in (0.5, 0):
        with pytest.raises(BfgrnError, match="synthesis of C"):
            after(system_file(text), "C", dose)


@pytest.mark.parametrize("other", ["1 - m", "1 - 3 * m + p", "1 - 3 * m + 0.7 * p"])
def test_a_term_that_may_be_a_conversion_is_asked_about(system_file, other):
    text = f"equations: {{p: m - p, m: {other}}}\n"
    with pytest.raises(BfgrnError, match="synthesis"):
        after(system_file(text), "p", 0.5)
    levels = after(system_file(text + "synthesis: {p: m}"), "p", 0.5)
    assert levels["p"] == pytest.approx(levels["m"] / 2, rel=1e-4)


def test_on_centred_values_off_is_the_lowest_level(system_file):
    assert after(system_file("equations: {x: 1 - 0.5 * (x + 3)}"), "x", 0)["x"] == -3
    with pytest.raises(BfgrnError, match="centred"):
        after(system_file("equations: {x: -0.5 - 0.5 * x}"), "x", 0)
