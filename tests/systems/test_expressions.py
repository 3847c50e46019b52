import math

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

from bfgrn import BfgrnError
from bfgrn.systems.expressions import parse
from bfgrn.systems.system import System
from bfgrn.systems.tissue import Tissue

NONE = np.zeros(0)
X, Y = 0.7, 1.9


def value_of(text):
    return System({"x": text, "y": "0"}).rates(0.0, np.array([[X, Y]]), NONE, NONE)[0, 0]


def combine(parts):
    """Texts with the values that they stand for, computed independently."""
    rules = [
        ("({} + {})", lambda a, b: a + b),
        ("({}*{})", lambda a, b: a * b),
        ("({} / {})", lambda a, b: a / b),
        ("min({}, {})", min),
        ("max({},{})", max),
        ("sqrt({}) ^ activate({}, 2)", lambda a, b: math.sqrt(a) ** (b**2 / (1 + b**2))),
        ("inhibit({}, 3) * exp(-1 / (1 + {}))", lambda a, b: math.exp(-1 / (1 + b)) / (1 + a**3)),
        ("log(2 + {} ** 1.5 + {})", lambda a, b: math.log(2 + a**1.5 + b)),
    ]
    return st.builds(
        lambda rule, a, b: (f"({rule[0].format(a[0], b[0])})", rule[1](a[1], b[1])),
        st.sampled_from(rules),
        parts,
        parts,
    )


LEAVES = st.sampled_from([("x", X), ("y", Y), ("2", 2.0), ("1e-1", 0.1), (".5", 0.5), ("1", 1.0)])


@given(st.recursive(LEAVES, combine, max_leaves=6))
def test_random_expressions_have_their_value(case):
    assert value_of(case[0]) == pytest.approx(case[1], rel=1e-10)


@given(st.recursive(LEAVES, combine, max_leaves=6))
def test_machine_code_has_the_derivatives_of_autograd(case):
    rates = System({"x": f"exp(x) * {case[0]}", "y": "0"}).rates
    state = torch.tensor([[X, Y]], dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(rates(0.0, state, torch.zeros(0), torch.zeros(0))[0, 0], state)
    found = rates.linearise(0.0, np.array([[X, Y]]), NONE, NONE).by_gene[:, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-12)


@given(st.text(alphabet="xy+-*/^(), .1e`_[]'\\:é", max_size=12))
def test_any_text_is_read_or_refused_with_a_message(text):
    try:
        assert np.ndim(value_of(text)) == 0
    except BfgrnError as error:
        assert "the equation of x" in str(error)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("-x^2", -(X**2)), ("2^3^2", 512), ("x – y − 1", X - Y - 1), ("x / y * 2", 2 * X / Y), ("2^-1", 0.5)],
)
def test_precedence(text, expected):
    assert value_of(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("k * x", "'k' is not known"),
        ("activat(x, 2)", "Did you mean 'activate'"),
        ("activate(x)", "takes 2"),
        ("2 x", "syntax error"),
        ("piecewise(x, x > 1)", "the value otherwise"),
        ("x / 0", "divides by zero"),
        ("9^9^9^9", "no finite value"),
        ("x.real", "not allowed"),
        ("open('file')", "not allowed"),
        ("neighbors(neighbors(x))", "inside"),
        ("exp(" * 30 + "x" + ")" * 30, "nested"),
        ("x+" * 20_000 + "x", "limit"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_name_their_cause(text, cause):
    with pytest.raises(BfgrnError, match=cause):
        value_of(text)


def test_derivatives_equal_autograd_in_a_tissue():
    system = System(
        {
            "u": "a * inhibit(neighbors(b * v^2), n) - min(u, 0.6) * t",
            "v": "activate(u / b, 1) * neighbors(u) - sqrt(v)",
        },
        infer=("a", "b", "n"),
        tissue=Tissue(3, ((0, 1), (1, 2))),
    )
    state = torch.rand(3, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 0.1
    parameters, time, none = (
        torch.tensor([1.3, 0.8, 2.4]).double(),
        torch.tensor(0.4).double(),
        torch.zeros(0),
    )
    by_state, by_parameter = torch.autograd.functional.jacobian(
        lambda x, p: system.rates(time, x, p, none), (state, parameters)
    )
    direction = np.arange(6.0).reshape(3, 1, 2)
    linear = system.rates.linearise(0.4, state.numpy(), parameters.numpy(), NONE)
    np.testing.assert_allclose(linear.by_state(), by_state.reshape(6, 6), atol=1e-12)
    in_torch = system.rates.linearise(time, state.clone().requires_grad_(), parameters, none)
    np.testing.assert_allclose(in_torch.by_state().detach(), linear.by_state(), atol=1e-12)
    np.testing.assert_allclose(linear.by_parameter, by_parameter, atol=1e-12)
    np.testing.assert_allclose(
        linear.push(direction).ravel(), by_state.reshape(6, 6).numpy() @ direction.ravel()
    )


def test_a_fractional_hill_term_is_finite_at_and_below_zero():
    system = System({"x": "activate(x, n)"}, infer=("n",))
    linear = system.rates.linearise(0.0, np.array([[[0.0]], [[-1e-9]]]), np.array([0.5]), NONE)
    for part in (linear.value, linear.by_gene, linear.by_parameter):
        np.testing.assert_allclose(part, 0, atol=1e-40)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("step(x - 0.7) + 2 * step(x - y)", 1),
        ("(x < 0.7) + 2 * (x <= 0.7) + 4 * (x > 0.7) + 8 * (x ≥ 0.7)", 10),
        ("(x == 0.7) + 2 * (x != 0.7) + 4 * (x == y)", 1),
        ("(0 <= x < y) + 2 * (0 < y < x)", 1),
        ("(x > 1 or y > 1) + 2 * (x > 1 and y > 1) + 4 * (not x > 1)", 5),
        ("piecewise(0.1, x > 1, 0.2, y > 1, 0.3)", 0.2),
        ("piecewise(x, x - y, y^2)", Y**2),
        ("piecewise(1 / (x - 0.7), x > 0.7, x * y)", X * Y),
        ("abs(x - y) * sin(pi * x)", (Y - X) * math.sin(math.pi * X)),
        ("cos(x) * tanh(y) + log10(x) + log10(100)", math.cos(X) * math.tanh(Y) + math.log10(X) + 2),
    ],
)
def test_switches_and_functions_agree_in_machine_code_and_torch(text, expected):
    assert value_of(text) == pytest.approx(expected, rel=1e-14)
    rates = System({"x": f"x * ({text})", "y": "0"}).rates
    state, none = torch.tensor([[X, Y]], dtype=torch.float64, requires_grad=True), torch.zeros(0)
    value = rates(0.0, state, none, none)[0, 0]
    assert value.item() == pytest.approx(X * expected, rel=1e-14)
    found = rates.linearise(0.0, np.array([[X, Y]]), NONE, NONE).by_gene[:, 0]
    np.testing.assert_allclose(torch.autograd.grad(value, state)[0], found, atol=1e-14)
    np.testing.assert_allclose(rates.linearise(0.0, state, none, none).by_gene[:, 0].detach(), found)


def test_the_users_names_come_before_pi_and_logic():
    rates = System({"or": "pi * or + step"}, {"pi": 2.0, "step": 1.0}).rates
    assert rates(0.0, np.array([[3.0]]), NONE, NONE) == 7


def test_literals_are_kept_apart_but_exponents_are_not():
    x, two, three = sympy.symbols("x 2.0 3.0")
    found = parse("2 * x^2 - 3 * x^2 + inhibit(x / 2, 4)", {"x": x}, "a test", literals=True)
    assert found == two * x**2 - three * x**2 + 1 / (1 + (x / two) ** 4)
