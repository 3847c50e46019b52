import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from bfgrn.topology.sparse_hill import HUBER, Regression, sparse_path


def problem(weights, kept, gaps, count=300, noise=0.0):
    """Transitions that the model itself makes."""
    generator = torch.Generator().manual_seed(0)
    draw = {"generator": generator, "dtype": torch.float64}
    features = torch.randn(count, len(weights), **draw)
    features[:, -1] = 1
    before = torch.rand(count, len(kept), **draw)
    after = kept**gaps * before + (1 - kept**gaps) * (features @ weights).sigmoid()
    after += noise * torch.randn(after.shape, **draw)
    return Regression(features, gaps, before, after, torch.full_like(after, 1 / count), after.std(0))


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


WEIGHTS = tensor([2, 0], [0, -1.5], [0, 0], [0, 0], [0.3, -0.2])
KEPT = tensor(0.4, 0.6)
GAPS = torch.linspace(0.5, 2, 300, dtype=torch.float64)[:, None]


def test_a_transition_solves_the_ode():
    regression = problem(WEIGHTS, KEPT, GAPS)
    production = (regression.features[7] @ WEIGHTS).sigmoid().numpy()
    rate = -np.log(KEPT.numpy())
    solved = solve_ivp(
        lambda _, x: rate * (production - x), (0, GAPS[7, 0].item()), regression.before[7], rtol=1e-9
    )
    residual = regression._replace(after=torch.tensor(solved.y[:, -1]).expand(300, 2)).forward(WEIGHTS, KEPT)[
        0
    ]
    assert residual[7].abs().max() < 1e-5


def test_the_gradients_are_those_of_the_huber_loss():
    regression = problem(WEIGHTS, KEPT, GAPS, noise=0.1)
    weights, kept = (-WEIGHTS).requires_grad_(), tensor(0.3, 0.2).requires_grad_()
    predicted = kept**GAPS * regression.before + (1 - kept**GAPS) * (regression.features @ weights).sigmoid()
    scaled = predicted / regression.spread, regression.after / regression.spread
    assert (scaled[0] - scaled[1]).abs().max() > HUBER
    loss = torch.nn.functional.huber_loss(*scaled, reduction="none", delta=HUBER).mean(0)
    expected = torch.autograd.grad(loss.sum(), [weights, kept])
    with torch.no_grad():
        torch.testing.assert_close(regression.loss(weights, kept), loss)
        torch.testing.assert_close(regression.gradients(weights, kept)[:2], expected)


@pytest.mark.parametrize("gaps", [GAPS.repeat(9, 1), GAPS[:1]])
def test_a_large_problem_is_solved_in_batches_whose_gradients_average_to_its_own(gaps):
    weights = torch.cat([WEIGHTS.new_zeros(70, 2), WEIGHTS])
    regression = problem(weights, KEPT, gaps, count=2700, noise=0.02)
    gradients = torch.stack([batch.gradients(-weights, KEPT)[0] for batch in regression.batches()])
    assert len(gradients) == 3
    torch.testing.assert_close(gradients.mean(0), regression.gradients(-weights, KEPT)[0])
    costs = torch.ones_like(weights).index_fill(0, torch.tensor(74), 0)
    *_, found = sparse_path(regression, [0.01, 0.02, 0.03], costs.expand(2, -1, -1), KEPT)
    assert torch.equal(found.weights[:-1].sign(), weights[:-1].sign())


def test_the_path_finds_the_support_and_obeys_costs_and_known_decay():
    regression, costs = problem(WEIGHTS, KEPT, GAPS, noise=0.02), torch.ones_like(WEIGHTS)
    costs[-1] = 0
    *_, found = sparse_path(regression, [0.01, 0.02, 0.03], costs.expand(2, -1, -1), tensor(np.nan, 0.6))
    assert torch.equal(found.weights[:-1].sign(), WEIGHTS[:-1].sign())
    assert found.kept[1] == 0.6
    assert found.kept[0] == pytest.approx(0.4, abs=0.05)

    (activators,) = sparse_path(regression, [0.02], torch.stack([costs, 1e6 * costs]), KEPT)
    assert activators.weights[0, 0] > 1
    assert activators.weights[:-1].min() == 0
