"""The trajectory network of Mircea et al. (Fig. 4a): time in, every state out."""

import math

import torch
from torch import Tensor, nn

WARP = 20.0  # courses change fastest at their start, so the input is log(1 + WARP·τ)


class TimeNetwork(nn.Module):
    """One tanh network for each of N series, all evaluated at once."""

    def __init__(self, series: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        sizes = [1, *[width] * depth, outputs]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in zip(sizes, sizes[1:], strict=False):
            self.weights.append(torch.randn(series, before, after) * math.sqrt(2 / (before + after)))
            self.biases.append(torch.zeros(series, 1, after))

    def forward(self, time: Tensor) -> tuple[Tensor, Tensor]:
        """x and dx/dτ, each [N, Q, S], at `time` [N, Q] in [0, 1].

        The derivative is carried forward with the values, which costs one pass where autograd takes S.
        """
        time = time[..., None]
        value = 4 * torch.log1p(WARP * time) / math.log1p(WARP) - 2
        slope = 4 * WARP / (1 + WARP * time) / math.log1p(WARP)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:
                value = value.tanh()
                slope = torch.ops.aten.tanh_backward(slope, value)  # slope · (1 − value²) in one kernel
            value, slope = torch.baddbmm(bias, value, weight), slope @ weight
        return value, slope


def spread_points(count: int) -> Tensor:
    """Collocation points in [0, 1], evenly spaced as the network sees them."""
    return torch.expm1(torch.linspace(0, math.log1p(WARP), count)) / WARP
