import numpy as np
import pytest

import bfgrn
from bfgrn import BfgrnError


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
        ("equations: {x: t - x}", "steady_states", "depend on t"),
        ("equations: {x: y - x, y: x - y}", "steady_states", "continuum"),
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
