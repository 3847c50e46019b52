"""The paper's two PINNs in DeepXDE, with its PyTorch backend. Each returns when its error is first small enough."""

import os
import time

import numpy as np
import torch

os.environ.setdefault("DDE_BACKEND", "pytorch")
import deepxde as dde

CHECK_EVERY = 500


def _train(model, unknowns, truth, goal, most_steps, **options):
    """The error and the CPU seconds. Watching the true error lets the peer stop at the earliest moment."""
    model.compile("adam", lr=1e-3, external_trainable_variables=unknowns, verbose=0, **options)
    began = time.process_time()
    for _ in range(most_steps // CHECK_EVERY):
        model.train(iterations=CHECK_EVERY, display_every=CHECK_EVERY, verbose=0)
        error = np.mean(np.abs(np.array([unknown.item() for unknown in unknowns]) / truth - 1))
        if error <= goal:
            break
    return error, time.process_time() - began


def four_cells(times, values, goal, most_steps=60_000):
    """`values` is [time, gene, cell], and `values[0]` the exact initial state."""
    dde.config.set_random_seed(0)
    a_u, a_v, a_s, a_us = unknowns = [dde.Variable(1.0) for _ in range(4)]

    def residuals(t, y):
        slopes = torch.cat([dde.grad.jacobian(y, t, i=index) for index in range(12)], 1)
        u, v, s = y.split(4, 1)
        signal = s.mean(1, keepdim=True)
        rates = [
            a_u / (1 + v**2) + a_us / (1 + signal**2) - u,
            a_v / (1 + u**2) - v,
            a_s * u**2 / (1 + u**2) - s,
        ]
        return slopes - torch.cat(rates, 1)

    flat, every = values.reshape(len(times), 12), list(range(12))
    conditions = [
        dde.icbc.PointSetBC(times[rows, None], flat[rows], every) for rows in (slice(1), slice(1, None))
    ]
    problem = dde.data.PDE(dde.geometry.TimeDomain(0, times[-1]), residuals, conditions, num_domain=400)
    network = dde.nn.FNN([1, 40, 40, 40, 40, 12], "tanh", "Glorot normal")
    return _train(dde.Model(problem, network), unknowns, np.array([2.4, 3.5, 2, 1]), goal, most_steps)


def toggle(adata, goal, most_steps=20_000):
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
    for moment, cells in adata.to_df().groupby(adata.obs["time"]):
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
