import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.stats import wasserstein_distance

from bfgrn.messages import BfgrnError
from bfgrn.metrics import transport
from bfgrn.metrics.transport import couple, wasserstein, wasserstein_loss

numbers = st.lists(st.floats(-100, 100), min_size=1, max_size=12)


@given(numbers, numbers)
def test_w1_on_a_line_is_the_area_between_the_distribution_functions(a, b):
    found = wasserstein(np.array(a)[:, None], np.array(b)[:, None])
    assert found == pytest.approx(wasserstein_distance(a, b), abs=1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
def test_w2_equals_the_best_assignment_in_any_unit(unit):
    a, b = np.random.default_rng(0).normal(size=(2, 40, 3))
    cost = ((a[:, None] - b) ** 2).sum(2)
    expected = np.sqrt(cost[linear_sum_assignment(cost)].mean())
    assert wasserstein(a * unit, b * unit, 2) / unit == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, 2])
def test_assignment_and_transport_agree_with_ties_and_an_outlier(order, monkeypatch):
    a, b = np.random.default_rng(0).poisson(2, (2, 120, 3)).astype(float)
    a[0] = 1e3
    plan = couple(a, b, order)
    assert plan.source.tolist() == sorted(plan.target) == list(range(120))
    monkeypatch.setattr(transport, "MOST_ASSIGNED", 0)
    assert plan.distance == pytest.approx(wasserstein(a, b, order), rel=1e-10)


def test_an_offset_costs_no_precision():
    a = (np.random.default_rng(0).normal(size=(30, 5)) + 1000).astype(np.float32)
    assert wasserstein(a, a) == wasserstein(a, a, 2) == 0


def test_a_plan_moves_every_cell_whole():
    rng = np.random.default_rng(0)
    plan = couple(rng.normal(size=(7, 2)), rng.normal(size=(11, 2)))
    np.testing.assert_allclose(np.bincount(plan.source, plan.mass), np.full(7, 1 / 7))
    np.testing.assert_allclose(np.bincount(plan.target, plan.mass), np.full(11, 1 / 11))


def test_the_loss_of_a_shift_has_its_closed_form_and_gradient():
    cells = torch.randn(20, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    shift = torch.tensor([3.0, 4.0], dtype=torch.float64, requires_grad=True)
    loss = wasserstein_loss(cells + shift, cells)
    assert loss.item() == pytest.approx(25)
    assert torch.autograd.grad(loss, shift)[0].tolist() == pytest.approx([6, 8])


def test_failures_stop(monkeypatch):
    a, b = np.random.default_rng(0).normal(size=(2, 50, 3))
    with pytest.raises(BfgrnError, match="empty or infinite"):
        wasserstein(a * np.nan, b)
    with pytest.raises(BfgrnError, match="0 and 50 cells"):
        wasserstein(a[:0], b)
    monkeypatch.setattr(transport, "MOST_ITERATIONS", 5)
    with pytest.raises(BfgrnError, match="did not converge"):
        wasserstein(a, b[1:])
