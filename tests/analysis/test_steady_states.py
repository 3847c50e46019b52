import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import bfgrn
from bfgrn import BfgrnError
from bfgrn.solve.balance import Balance
from bfgrn.solve.continuation import Continuation
from bfgrn.solve.enclosure import Enclosure
from bfgrn.solve.equilibria import find_equilibria
from bfgrn.systems.system import System

SEEDS = st.integers(0, 10**6)
BINDING = """
    equations: {C: kon * A * B - C, A: C - kon * A * B, B: C - kon * A * B}
    parameters: {kon: 2, total: 3}
    initial: {A: total, B: 5, C: 0}
"""


def balance(system, start=1, span=None):
    """With a guess at the genes' sizes that knows nothing of their units."""
    ones = np.ones(len(system.genes))
    return Balance(system, np.zeros((1, 0)), start * ones[None, None], ones, span)


def states_of(system, start=1):
    (found,) = find_equilibria(Enclosure(balance(system, start)), 512, 0)
    assert found.is_complete
    order = found.points[:, 0].argsort()
    return found.points[order, :-1], found.is_stable[order]


def special_points(system, parameter, span, **settings):
    table = bfgrn.analyze(
        system, {"name": "bifurcation", "parameter": parameter, "range": span}, **settings
    ).bifurcations
    return list(table["kind"]), table["value"].to_numpy()


@pytest.mark.parametrize(("cells", "states", "stable"), [(1, 1, 1), (2, 3, 2), (4, 27, 10)])
def test_counts_of_steady_states(cells, states, stable):
    result = bfgrn.analyze("stanoev", "steady_states", tissue={"cells": cells})
    assert result.metrics == {"states": states, "stable": stable, "complete": 1}


def test_values_and_labels_of_steady_states():
    alone = bfgrn.analyze("stanoev", "steady_states", tissue={"cells": 1}).steady_states.iloc[0]
    np.testing.assert_allclose(
        list(alone[["u", "v", "s", "leading_eigenvalue"]]), [1.20971, 1.42080, 1.18811, -0.1523], atol=1e-4
    )
    assert alone["label"] == "mlp"
    stable = bfgrn.analyze("stanoev", "steady_states").steady_states.query("stable")
    assert stable["label"].value_counts().to_dict() == {"2 u-high, 2 v-high": 6, "1 u-high, 3 v-high": 4}
    assert set(stable["u_0"].round(4)) == {0.8919, 2.0166, 1.0444, 2.1218}


def test_steady_states_in_tiny_units_and_at_zero(system_file):
    system = system_file("equations:\n  x: 2.5e-9 * activate(x / 1e-9, 2) - x")
    table = bfgrn.analyze(
        system, "steady_states", simulation={"initial_range": [0, 3e-9]}
    ).steady_states.sort_values("x")
    np.testing.assert_allclose(table["x"], [0, 0.5e-9, 2e-9], atol=1e-15)
    assert list(table["stable"]) == [True, False, True]


def test_a_gene_may_be_named_like_a_column(system_file):
    table = bfgrn.analyze(system_file("equations: {stable: 2 - stable}"), "steady_states").steady_states
    assert table["stable"].item() and table["stable_gene"].item() == pytest.approx(2)


def test_folds_of_a_cubic(system_file):
    kinds, values = special_points(
        system_file("equations: {x: r + x - x^3}\nparameters: {r: 0}"), "r", [-1, 1]
    )
    assert kinds == ["fold", "fold"]
    np.testing.assert_allclose(values, np.array([-2, 2]) / 27**0.5, atol=1e-6)


def test_a_closed_branch_and_an_input_as_the_parameter(system_file):
    system = system_file("equations: {x: 1 - (x - 3)^2 - (dose - 2)^2}\ninputs: [dose]\ninitial: {x: 3}")
    kinds, values = special_points(system, "dose", [0, 4], simulation={"inputs": {"dose": 2}})
    assert kinds == ["fold", "fold"]
    np.testing.assert_allclose(values, [1, 3], atol=1e-6)


def test_two_cells_along_a_u():
    kinds, values = special_points("stanoev", "a_u", [2, 3], tissue={"cells": 2})
    assert kinds == ["fold", "branch", "branch", "fold"]
    np.testing.assert_allclose(values, [2.3286, 2.3560, 2.5304, 2.6912], atol=1e-4)


def test_the_hopf_point_of_the_repressilator():
    # The loop gain 3 x³ / (1 + x³) reaches 2 at x³ = 2, where a = x (1 + x³).
    kinds, values = special_points("data/circuits/repressilator.yaml", "a", [1, 10])
    assert kinds == ["hopf"] and values[0] == pytest.approx(3 * 2 ** (1 / 3), abs=1e-5)


def test_neutral_cycles_give_no_hopf_points(system_file):
    system = system_file(
        "equations: {x: a * x - 0.4 * x * y, y: 0.1 * x * y - 0.4 * y}\nparameters: {a: 1.1}"
    )
    assert special_points(system, "a", [0.5, 1.5], simulation={"initial_range": [1, 5]})[0] == []


def test_cells_differentiate_only_if_they_communicate():
    sizes = bfgrn.analyze(
        "stanoev", {"name": "bifurcation", "parameter": "cells", "range": [1, 2], "starts": 64}
    ).tissue_sizes
    assert sizes.groupby("communication")["stable"].agg(list).to_dict() == {False: [1, 1], True: [1, 2]}


def test_lone_cells_combine_their_states_as_a_search_finds_them():
    # The toggle has no signal, so communication changes nothing.
    sizes = bfgrn.analyze(
        "toggle", {"name": "bifurcation", "parameter": "cells", "range": [1, 3]}
    ).tissue_sizes
    for _, rows in sizes.groupby("communication"):
        assert list(rows["states"]) == [3, 9, 27] and list(rows["stable"]) == [2, 4, 8]


def test_a_knocked_out_gene_rests_at_zero(system_file):
    system = system_file("equations: {x: 2 * y, y: 3 + neighbors(x) - 4 * y}\ntissue: {cells: 2}")
    (state,) = bfgrn.analyze(
        system, "steady_states", simulation={"knockout": ["x"]}
    ).steady_states.itertuples()
    assert state.stable and (state.x_0, state.y_1) == pytest.approx((0, 0.75))


def test_a_branch_is_followed_through_a_kink(system_file):
    system = system_file("equations: {x: a - x, y: 'min(x, 2) - y'}\nparameters: {a: 2}")
    result = bfgrn.analyze(system, {"name": "bifurcation", "parameter": "a", "range": [1, 3]})
    assert result.trusted and result.branches["branch"].nunique() == 1
    np.testing.assert_allclose(result.branches["y"], np.minimum(result.branches["x"], 2), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "analysis", "cause"),
    [
        ("equations: {x: 1 / K - x}\nparameters: {K: 0}\ninfer: [K]", "steady_states", "divides by"),
        ("equations: {x: t - x}", "steady_states", "depend on t"),
        ("equations: {x: y - x, y: x - y}", "steady_states", "total of x, y.*`initial`"),
        ("equations: {s: -s * i, i: s * i - i}", {"name": "steady_states", "starts": 64}, "continuum"),
        (
            "equations: {A: v * B - A, B: A / v - B}\nparameters: {v: 2}\ninitial: {A: 1, B: 0}",
            {"name": "bifurcation", "parameter": "v"},
            "v changes the weights",
        ),
        (
            "equations: {x: -ab * x}\nparameters: {ab: 1}",
            {"name": "bifurcation", "parameter": "abc"},
            "Did you mean 'ab'",
        ),
    ],
)
def test_bad_input_names_its_cause(system_file, text, analysis, cause):
    with pytest.raises(BfgrnError, match=cause):
        bfgrn.analyze(system_file(text), analysis)


@given(SEEDS)
def test_rings_in_any_units_have_the_states_of_their_return_map(seed):
    random = np.random.default_rng(seed)
    genes = random.integers(1, 6)
    units, speeds = 10 ** random.uniform(-9, 9, genes), 10 ** random.uniform(-4, 4, genes)
    is_up, powers = random.random(genes) < 0.6, random.choice([1, 1.5, 2, 3, 8], genes)
    tops, leaks = 10 ** random.uniform(0, 2, genes), random.choice([0, 1e-5, 0.1], genes)
    equations = {}
    for i, j in enumerate(np.roll(range(genes), 1)):
        term = f"{'activate' if is_up[i] else 'inhibit'}(g{j} / {units[j]}, {powers[i]})"
        equations[f"g{i}"] = f"{speeds[i]} * ({units[i]} * ({leaks[i]} + {tops[i]} * {term}) - g{i})"

    def excess(first):
        level = first
        for i in np.roll(range(genes), -1):
            level = leaks[i] + tops[i] * level ** (powers[i] * is_up[i]) / (1 + level ** powers[i])
        return level - first

    grid = np.geomspace(1e-25, 200, 50_000)
    roots = [
        brentq(excess, *grid[at : at + 2], xtol=1e-99) for at in np.flatnonzero(np.diff(excess(grid) > 0))
    ]
    roots = [0] * int(excess(0.0) == 0 or excess(grid[0]) < 0) + roots
    np.testing.assert_allclose(states_of(System(equations))[0][:, 0] / units[0], roots, rtol=1e-8, atol=1e-25)


@given(st.floats(-9, 9), st.floats(-5, 0), st.sampled_from([0, -2.5, 7]))
def test_two_roots_of_a_cubic_that_nearly_meet(unit, gap, third):
    roots, x = np.sort([1, 1 + 10**gap, third]), f"(x / {10**unit})"
    _, b, c, d = np.poly(roots)
    states, is_stable = states_of(System({"x": f"-({x}^3 + {b} * {x}^2 + {c} * {x} + {d})"}), start=-1)
    np.testing.assert_allclose(states[:, 0] / 10**unit, roots, rtol=1e-8)
    assert list(is_stable) == [True, False, True]


def test_a_switch_far_above_where_cells_start(system_file):
    result = bfgrn.analyze(
        system_file("equations: {x: '0.02 + 900 * activate(x / 3e3, 4) - 0.1 * x'}"), "steady_states"
    )
    roots = np.roots([-0.1, 900.02, 0, 0, -0.1 * 3e3**4, 0.02 * 3e3**4])
    np.testing.assert_allclose(np.sort(result.steady_states["x"]), np.sort(roots[roots.imag == 0].real))
    assert result.trusted and result.metrics == {"states": 3, "stable": 2, "complete": 1}


@pytest.mark.parametrize(
    ("rate", "roots"),
    [
        ("2.5 * activate(max(x - 1e9, 0), 2) - (x - 1e9)", 1e9 + np.array([0, 0.5, 2])),
        ("sqrt(x) - x", [0, 1]),
        ("-x^2", [0]),
        ("1", []),
        ("1 - abs(x - 3)", [2, 4]),
        ("2 - log10(x)", [100]),
        ("tanh(x) / tanh(2) - x / 2", [0, 2]),
        ("sin(x) / sin(2) - x / 2", [0, 2]),
        ("cos(x) / cos(1) - x", [1]),
        ("piecewise(3, x > 1, 2) - x", [3]),
        ("1 / (x - 1) - x", [(1 - 5**0.5) / 2, (1 + 5**0.5) / 2]),
    ],
)
def test_roots_in_closed_form(rate, roots):
    np.testing.assert_allclose(states_of(System({"x": rate}))[0][:, 0], roots, rtol=1e-13)


def test_fast_binding_is_bounded_by_slow_decay():
    bound = "1e4 * A * B - 999 * C"
    states, _ = states_of(System({"C": f"{bound} - C", "A": f"2 - A - ({bound})", "B": f"3 - B - ({bound})"}))
    complex_ = np.roots([10, -51, 60]).min()  # 10 (2 − C) (3 − C) = C
    np.testing.assert_allclose(states, [[complex_, 2 - complex_, 3 - complex_]])


@pytest.mark.parametrize(
    ("rate", "listed", "words"),
    [
        ("2 * step(1 - x) - x", [], "jump across 0 near (x = 1)"),
        ("step(x - 1) - x", [0], "jump across 0 near (x = 1)"),
        ("2 * step(x - 1) - x", [0, 2], "jump across 0 near (x = 1)"),
        ("2 * x - x^2 - 1", [1], "within rounding of a fold"),
        ("1 - x / (1 + x)", [], "no bound"),
    ],
)
def test_what_cannot_be_settled_is_said(system_file, rate, listed, words):
    result = bfgrn.analyze(system_file(f"equations: {{x: {rate}}}"), {"name": "steady_states", "starts": 32})
    assert not result.trusted and not result.metrics["complete"] and words in str(result)
    np.testing.assert_allclose(result.steady_states["x"], listed, rtol=1e-6)


def test_evidence_is_not_called_complete():
    search = {"name": "steady_states", "starts": 128}
    result = bfgrn.analyze("stanoev", search, tissue={"cells": 7, "layout": "ring"})
    assert not result.metrics["complete"] and result.trusted and "not proof" in str(result)


@pytest.mark.parametrize("seed", range(12))
def test_folds_in_any_units_and_over_many_decades(seed):
    random = np.random.default_rng(seed)
    (x, y, p), n, leak = 10 ** random.uniform(-9, 9, 3), random.integers(2, 6), 10 ** random.uniform(-3, -1.3)
    offset = 1e6 * x * (seed % 3 == 2)
    rates = {"x": f"{leak * x} + p * {x / p} * activate(y / {y}, {n}) - (x - {offset})"}
    system = System(rates | {"y": f"(x - {offset}) * {y / x} - y"}, {"p": p}, ("p",))
    # p = (x − leak) (1 + xⁿ) / xⁿ turns where x (1 + xⁿ) = n (x − leak).
    turns = np.roots(np.polyadd(np.eye(n + 2)[0], [1 - n, n * leak]))
    turns = turns[(turns.imag == 0) & (turns.real > leak)].real
    diagram = Continuation(balance(system, span=(seed % 2 * 1e-6 * p, (1e5 if offset else 1e13) * p)), 256, 0)
    assert diagram.is_complete and {point.kind for point in diagram.special} == {"fold"}
    folds, expected = sorted(each.point[-1] for each in diagram.special), p * (turns - leak) * (1 + turns**-n)
    np.testing.assert_allclose(folds, np.sort(expected[expected < diagram.high]), rtol=1e-6)


def test_a_small_closed_branch_between_the_first_values(system_file):
    system = system_file(
        "equations: {x: (1 - (x - 3)^2 - (1e3 * (a - 4.2))^2) * (x - 1)}\nparameters: {a: 5}"
    )
    kinds, values = special_points(system, "a", [0, 10])
    assert kinds == ["fold", "fold"]
    np.testing.assert_allclose(values, [4.199, 4.201], rtol=1e-9)


def test_folds_beside_a_decay_rate_of_zero(system_file):
    system = system_file("equations: {x: '0.01 + activate(x, 2) - d * x'}\nparameters: {d: 1}")
    result = bfgrn.analyze(system, {"name": "bifurcation", "parameter": "d", "range": [0, 1e9]})
    turns = np.roots([1.01, 0, -0.98, 0, 0.01])  # where the slope of 0.01 / x + x / (1 + x²) is 0
    turns = turns[turns > 0]
    np.testing.assert_allclose(result.bifurcations["value"], np.sort(0.01 / turns + turns / (1 + turns**2)))
    assert result.metrics == {"branches": 1, "special_points": 2, "complete": 1}


def test_a_step_between_two_points_of_a_branch_is_noticed(system_file):
    system = system_file("equations: {x: 1 + (1 < a < 1.0001) - x}\nparameters: {a: 1}")
    result = bfgrn.analyze(system, {"name": "bifurcation", "parameter": "a", "range": [0, 3]})
    assert not result.trusted and not result.metrics["complete"]


def test_a_large_tissue_says_what_it_left_out():
    along = {"name": "bifurcation", "parameter": "a_u", "starts": 16}
    result = bfgrn.analyze("stanoev", along, tissue={"cells": 12, "layout": "ring"})
    assert not result.trusted and not result.metrics["complete"] and "mirror images" in str(result)
    first = result.branches.query("branch == 0")
    np.testing.assert_allclose(first["u_0"], first["u_7"], rtol=1e-4)


def test_binding_rests_where_its_totals_put_it(system_file):
    result = bfgrn.analyze(system_file(BINDING), "steady_states")
    # 2 (3 − C) (5 − C) = C, and C relaxes at the rate 2 (A + B) + 1.
    (state,) = result.steady_states[["A", "B", "C", "leading_eigenvalue"]].to_numpy()
    np.testing.assert_allclose(state, [0.5, 2.5, 2.5, -7])
    assert result.metrics == {"states": 1, "stable": 1, "complete": 1} and "C + B = 5, C + A = 3" in str(
        result
    )


def test_a_total_as_the_parameter(system_file):
    result = bfgrn.analyze(
        system_file(BINDING), {"name": "bifurcation", "parameter": "total", "range": [0, 10]}
    )
    a, b, c, total = result.branches[["A", "B", "C", "value"]].to_numpy().T
    np.testing.assert_allclose([a + c, b + c, 2 * a * b], [total, 5 + 0 * c, c], atol=1e-9)
    assert result.metrics["complete"] and result.branches["stable"].all() and np.ptp(total) > 9.7


def test_a_fold_along_a_total(system_file):
    system = system_file("""
        equations: {A: Ap - A * Ap^2, Ap: A * Ap^2 - Ap}
        parameters: {total: 3}
        initial: {A: total, Ap: 0}
    """)
    kinds, values = special_points(system, "total", [1, 5])
    assert kinds == ["fold"] and values[0] == pytest.approx(2)  # total = Ap + 1 / Ap


def test_a_total_across_a_tissue(system_file):
    system = system_file("""
        equations: {x: neighbors(x) - x + y - 3 * x, y: 3 * x - y}
        initial: {x: 8, y: 0}
        tissue: {cells: 3, layout: line}
    """)
    table = bfgrn.analyze(system, "steady_states").steady_states
    np.testing.assert_allclose(table.filter(regex="^[xy]_"), [[2, 2, 2, 6, 6, 6]])
    assert table["stable"].item()


def test_a_knocked_out_gene_is_held_where_it_starts():
    system = System({"x": "1 - x", "y": "x^2 - y"}, dosed=("x",))
    held = Balance(system, np.zeros((1, 1)), np.array([[[-2.0, 1]]]), np.ones(2))
    (found,) = find_equilibria(Enclosure(held), 64, 0)
    np.testing.assert_allclose(found.points[:, :-1], [[-2, 4]])
    assert found.is_complete and found.is_stable.all()
