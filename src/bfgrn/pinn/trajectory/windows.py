"""A network of time made of many small ones, each serving one window of the time axis."""

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor, nn

POINTS = 4  # collocation points in a window, and so its hidden units with the skip connection
SLOPE = 0.2  # of the hidden units over a window; this gentle, they also reproduce low polynomials closely


def radau_points(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in (0, 1] and their quadrature weights. Collocation at them damps stiff modes."""
    points = np.sort(legendre.legroots([0] * (count - 1) + [-1, 1]).real)
    weights = (1 + points) / (count * legendre.legval(points, [0] * (count - 1) + [1])) ** 2
    return (points + 1) / 2, weights / 2


class WindowNetwork(nn.Module):
    """x(τ) for τ in [0, 1], with S outputs for each of N series and B independent starts.

    In a window with its own time s in [0, 1], x = c + d·s + Σ_j w_j tanh(SLOPE·(s − s_j)). The hidden layer is
    fixed. The output weights are stored in the basis in which they equal x at the window's left end and at its
    collocation points. Windows share their ends, which makes x continuous and each weight act locally.
    """

    edges: Tensor  # [K + 1]
    weights: Tensor  # [B, N, K·POINTS + 1, S]
    nodes: Tensor  # [POINTS + 1]: the inner collocation points of a window, then its left end and right end
    centres: Tensor
    quadrature: Tensor  # [POINTS]
    to_weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        points, quadrature = radau_points(POINTS)
        self.register_buffer("edges", torch.tensor([0.0, 1.0], dtype=torch.float64))
        self.register_buffer("weights", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("nodes", torch.tensor([*points[:-1], 0.0, 1.0]).double())
        self.register_buffer("centres", torch.linspace(0, 1, POINTS - 1, dtype=torch.float64))
        self.register_buffer("quadrature", torch.tensor(quadrature), persistent=False)
        self.register_buffer("to_weights", self._hidden(self.nodes)[0].inverse())

    def forward(self, time: Tensor) -> Tensor:
        """[B, N, Q, S] at `time`, which is [Q] or [N, Q]."""
        window, basis = self.locate(time)
        series = torch.arange(self.weights.shape[1], device=time.device)[:, None, None]
        return (basis[..., None] * self.weights[:, series, self.window_nodes()[window]]).sum(-2)

    def locate(self, time: Tensor) -> tuple[Tensor, Tensor]:
        """The window of each time, and the [..., POINTS + 1] factors of that window's weights."""
        window = torch.bucketize(time, self.edges[1:-1])
        return window, self.basis((time - self.edges[window]) / self.edges.diff()[window])[0]

    def basis(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """The factors of a window's weights in x and in dx/ds, each [..., POINTS + 1]."""
        hidden, slopes = self._hidden(s)
        return hidden @ self.to_weights, slopes @ self.to_weights

    def window_nodes(self) -> Tensor:
        """[K, POINTS + 1]: where each window's weights lie in `weights`, in the order of `nodes`."""
        order = self.nodes.argsort().argsort()
        return POINTS * torch.arange(len(self.edges) - 1, device=order.device)[:, None] + order

    def node_times(self, edges: Tensor | None = None) -> Tensor:
        """[K·POINTS + 1]: the time at which each weight equals x."""
        edges = self.edges if edges is None else edges
        inside = edges[:-1, None] + edges.diff()[:, None] * self.nodes.sort().values[1:]
        return torch.cat([edges[:1], inside.flatten()])

    def split(self, pieces: Tensor) -> None:
        """Cut each window into its number of equal `pieces` [K], keeping x as it is."""
        window = torch.repeat_interleave(pieces)
        rank = torch.arange(len(window), device=window.device) - (pieces.cumsum(0) - pieces)[window]
        edges = torch.cat([self.edges[window] + (self.edges.diff() / pieces)[window] * rank, self.edges[-1:]])
        self.remesh(edges)

    def remesh(self, edges: Tensor) -> None:
        self.weights, self.edges = self(self.node_times(edges)), edges

    def _hidden(self, s: Tensor) -> tuple[Tensor, Tensor]:
        s = s[..., None]
        units, one = torch.tanh(SLOPE * (s - self.centres)), torch.ones_like(s)
        return torch.cat([one, s, units], -1), torch.cat([0 * one, one, SLOPE * (1 - units**2)], -1)
