import numpy as np
import pytest
import torch
from scipy.linalg import expm

from bfgrn.bfreg.flow import fields
from bfgrn.bfreg.network.backbone import Backbone
from bfgrn.io.priors import Prior
from bfgrn.settings.bfreg import BFRegSettings

MATRIX = torch.tensor([[-0.5, 1.0], [-0.3, 0.2]])


def linear(cells, stage, phase):
    return cells @ MATRIX.T


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("phases", [(0, 1), (0.9, 0.2)])
def test_a_linear_flow_and_its_density_have_their_closed_forms(phases):
    cells, span = torch.randn(5, 2), phases[1] - phases[0]
    state = torch.column_stack([cells, torch.zeros(5)])
    moved = fields.advance(fields.with_log_density(linear), state, 0, phases, steps=8)
    np.testing.assert_allclose(moved[:, :2], cells.numpy() @ expm(span * MATRIX.numpy()).T, atol=1e-4)
    np.testing.assert_allclose(moved[:, 2], -span * MATRIX.trace(), atol=1e-6)


@pytest.mark.parametrize(("phases", "distance"), [((0, 1), 1.0), ((1, 0.5), -1 / 6 - 2 / 3)])
def test_no_step_crosses_from_one_piece_to_the_next(phases, distance):
    def jumping(cells, stage, phase):
        return (3 * phase[:, None]).floor()

    assert fields.advance(jumping, torch.zeros(1, 1), 0, phases, 1, pieces=3).item() == pytest.approx(
        distance
    )


def test_each_level_acts_in_its_own_piece_of_time():
    edges = np.array([[0], [1]])
    prior = Prior(grn=edges, ppi=edges + 1)
    backbone = Backbone(3, prior, BFRegSettings(edges="basic"), normalise=False)
    cells = torch.randn(1, 3).expand(3, -1)
    states = fields.piecewise_states(backbone, cells, torch.tensor([0.1, 0.5, 0.9]))
    for piece in range(3):
        expected = backbone.graphs[: piece + 1](backbone.embedding(cells))
        torch.testing.assert_close(states[..., piece], expected[..., piece])


def test_the_bridge_keeps_the_spread_and_its_velocity_is_its_derivative():
    start, end = torch.randn(2, 4000, 1, dtype=torch.float64)
    start, end = start - start.mean(), 2 * (end - end.mean())
    moments = torch.stack([start.std(correction=0), end.std(correction=0), (start * end).mean()])[
        None, :, None
    ]

    def at(phase, keep=1.0):
        return fields.bridge(start, end, torch.tensor([[phase]], dtype=torch.float64), moments, keep)

    assert at(0.5)[0].std().item() == pytest.approx(moments[0, :2].mean().item(), rel=0.01)
    assert at(0.5, keep=0)[0].std().item() == pytest.approx(5**0.5 / 2, rel=0.03)
    torch.testing.assert_close(at(0.0)[0], start)
    torch.testing.assert_close(at(1.0)[0], end)
    torch.testing.assert_close(at(0.3)[1], (at(0.3 + 1e-6)[0] - at(0.3 - 1e-6)[0]) / 2e-6)


@pytest.mark.parametrize(("kind", "interacts"), [(fields.SeparateField, False), (fields.MlpField, True)])
def test_genes_interact_in_the_mlp_and_not_in_mlp_s(kind, interacts):
    field = kind(3, 1, 4)
    for parameter in field.parameters():
        torch.nn.init.normal_(parameter)
    time = torch.zeros(1, dtype=torch.long), torch.ones(1)
    jacobian = torch.autograd.functional.jacobian(lambda x: field(x[None], *time)[0], torch.randn(3))
    assert jacobian.diagonal().all()
    assert bool(jacobian.fill_diagonal_(0).any()) == interacts
