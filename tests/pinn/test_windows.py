import numpy as np
import pytest
import torch

import bfgrn
from bfgrn.io.reading import read_data
from bfgrn.pinn.tangent import TangentNetwork
from bfgrn.pinn.trajectory.block_solver import solve_chain
from bfgrn.pinn.trajectory.task import TrajectoryTask
from bfgrn.pinn.trajectory.window_loss import WindowLoss
from bfgrn.pinn.trajectory.windows import POINTS, WindowNetwork, radau_points
from bfgrn.settings import resolve
from bfgrn.systems.files import read_system
from bfgrn.training.full_batch import as_tensors

SYSTEM = """
equations:
  u: a * inhibit(neighbors(v), 2) - u
  v: b * u - 30 * v
observables: {seen: c * u + v^2}
parameters: {a: 2, b: 20, c: 1.5}
infer: [a, b, c]
initial: {u: a / 3}
tissue: {cells: 2}
"""


def test_radau_points_integrate_polynomials_exactly():
    points, weights = radau_points(POINTS)
    for degree in range(2 * POINTS - 1):
        assert weights @ points**degree == pytest.approx(1 / (degree + 1))


def test_the_network_gains_accuracy_as_its_windows_are_split():
    network, times, errors = WindowNetwork(), torch.linspace(0, 1, 200).double(), []
    network.weights = torch.zeros(1, 1, POINTS + 1, 1).double()
    for pieces in (8, 2):
        network.split(torch.full((len(network.edges) - 1,), pieces))
        network.weights = torch.sin(9 * network.node_times()).view(1, 1, -1, 1)
        errors.append((network(times).flatten() - torch.sin(9 * times)).abs().max())
    assert errors[0] < 1e-2 and errors[1] < errors[0] / 20


def test_the_carried_derivative_equals_autograd():
    network, points, along = (
        TangentNetwork(2, 3, 4, width=8, depth=2),
        torch.rand(2, 5, 3),
        torch.rand(2, 5, 3),
    )
    expected = torch.autograd.functional.jvp(lambda x: network(x)[0], points, along)[1]
    torch.testing.assert_close(network(points, along)[1], expected)


@pytest.mark.parametrize("varies", [False, True])
def test_the_chain_takes_the_dense_gauss_newton_step(system_file, varies):
    """The oracle differentiates the residuals of the loss with autograd, and solves the dense normal equations."""
    text = SYSTEM + f"\nvaries_by: {{{read_system(system_file(SYSTEM)).infer[1]}: series}}" * varies
    settings = resolve({"task": "trajectory", "system": system_file(text), "model": {"starts": 1}})
    adata = bfgrn.simulate(
        settings.system, simulation={"series": 2, "times": [0, 0.1, 0.15, 2, 5], "exact_start": False}
    )
    adata.X[3] = np.nan
    data, blueprint = TrajectoryTask.prepare(read_data(adata, settings.data), settings)
    task = TrajectoryTask.build(settings, blueprint)
    problem = as_tensors(data.batch, torch.device("cpu"))
    search = task.new_search(data, problem)
    noise = torch.randn(task.network.weights.shape, generator=torch.Generator().manual_seed(0))
    weights, z = task.network.weights + noise, search.z
    loss = WindowLoss(problem, task.network, z, 0.1, search.output_weights)
    damping, count = torch.tensor([0.01]).double(), z.shape[1]
    forms = loss.initial_form(weights, z), loss.window_forms(weights, z)
    step = torch.cat(
        [part.flatten() for part in solve_chain(*forms, damping, damping.repeat(1, count), problem.places)]
    )

    def residuals(flat):
        return torch.cat(
            [
                part.flatten()
                for part in loss.residuals(flat[:-count].view(weights.shape), flat[None, -count:])
            ]
        )

    point = torch.cat([weights.flatten(), z[0]])
    jacobian = torch.autograd.functional.jacobian(residuals, point, vectorize=True)
    expected = -torch.linalg.solve(
        jacobian.T @ jacobian + damping * torch.eye(len(point)), jacobian.T @ residuals(point)
    )
    torch.testing.assert_close(step, expected, rtol=1e-6, atol=1e-8)
