"""The paper's two PINNs in DeepXDE, with its PyTorch backend. Each returns when its error is first small enough."""

import os

import numpy as np
import pandas as pd
import torch
from peers.circuits import CIRCUITS, as_array, relative_error

os.environ.setdefault("DDE_BACKEND", "pytorch")
import deepxde as dde

CHECK_EVERY = 500


def _train(model, unknowns, truth, goal, most_steps, **options):
    """The final error. Watching the true error lets the peer stop at the earliest moment."""
    model.compile("adam", lr=1e-3, external_trainable_variables=unknowns, verbose=0, **options)
    for _ in range(most_steps // CHECK_EVERY):
        model.train(iterations=CHECK_EVERY, display_every=CHECK_EVERY, verbose=0)
        if (error := relative_error([unknown.item() for unknown in unknowns], truth)) <= goal:
            break
    return error


def trajectory(circuit, path, truth, goal, most_steps=20_000):
    """One series, with the paper's 4 × 40 network and 400 points."""

    def run():
        dde.config.set_random_seed(0)
        times, (values,) = as_array(path)
        unknowns, every = [dde.Variable(1.0) for _ in truth], list(range(values.shape[1]))

        def residuals(t, y):
            slopes = torch.cat([dde.grad.jacobian(y, t, i=index) for index in every], 1)
            return slopes - torch.stack(CIRCUITS[circuit].rates(y.unbind(1), unknowns), 1)

        parts = (slice(1), slice(1, None))
        conditions = [dde.icbc.PointSetBC(times[rows, None], values[rows], every) for rows in parts]
        problem = dde.data.PDE(dde.geometry.TimeDomain(0, times[-1]), residuals, conditions, num_domain=400)
        network = dde.nn.FNN([1, 40, 40, 40, 40, len(every)], "tanh", "Glorot normal")
        return _train(dde.Model(problem, network), unknowns, truth, goal, most_steps)

    return run


def snapshot(path, goal, most_steps=20_000):
    return lambda: _toggle(pd.read_csv(path), goal, most_steps)


def _toggle(table, goal, most_steps):
    """10 bins, weights 1-1-1000 and no normalisation term, which is the setting that DeepXDE does best in."""
    dde.config.set_random_seed(0)
    i_u, i_v = unknowns = [dde.Variable(1.0) for _ in range(2)]

    def residual(x, p):
        by_u, by_v, by_t = (dde.grad.jacobian(p, x, j=index) for index in range(3))
        u, v = x[:, :1], x[:, 1:2]
        return (
            by_t
            + by_u * (1.5 / (1 + (i_u * v) ** 3) - u / 2)
            + by_v * (1.5 / (1 + (i_v * u) ** 3) - v / 2)
            - p
        )

    def start(x):
        return np.exp(-((x[:, :1] - 1.5) ** 2 + (x[:, 1:2] - 1.5) ** 2) / 0.02) / (0.02 * np.pi)

    edges, points, densities = np.linspace(0.5, 3.5, 11), [], []
    for moment, cells in table.groupby("time"):
        densities.append(np.histogram2d(cells["u"], cells["v"], edges)[0].ravel() / len(cells) / 0.09)
        points += [(u, v, moment) for u in edges[1:] - 0.15 for v in edges[1:] - 0.15]
    domain = dde.geometry.GeometryXTime(
        dde.geometry.Rectangle([0.5, 0.5], [3.5, 3.5]), dde.geometry.TimeDomain(0, 20)
    )
    conditions = [
        dde.icbc.IC(domain, start, lambda _, is_initial: is_initial),
        dde.icbc.PointSetBC(np.array(points), np.concatenate(densities)[:, None]),
    ]
    problem = dde.data.TimePDE(domain, residual, conditions, num_domain=2500, num_initial=500)
    network = dde.nn.FNN([3, 32, 32, 32, 1], "tanh", "Glorot normal")
    network.apply_output_transform(lambda _, p: p.abs())
    return _train(dde.Model(problem, network), unknowns, 0.5, goal, most_steps, loss_weights=[1, 1, 1000])
