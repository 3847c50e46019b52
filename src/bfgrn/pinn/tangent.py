"""The tanh networks of Mircea et al. (Figs. 4a and 6b), with a derivative carried along."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class TangentNetwork(nn.Module):
    """N separate networks, all evaluated at once."""

    def __init__(self, count: int, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise([inputs, *[width] * depth, outputs]):
            self.weights.append(torch.randn(count, before, after) * math.sqrt(2 / (before + after)))
            self.biases.append(torch.zeros(count, 1, after))

    def forward(self, value: Tensor, tangent: Any = None) -> tuple[Tensor, Tensor]:
        """The outputs at `value` [N, Q, inputs], and their derivatives along `tangent` if there is one.

        Carried forward with the values, the derivative costs one pass where autograd takes one for each output.
        """
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            value = value.tanh() if layer else value
            if tangent is not None:
                # tanh_backward is tangent · (1 − value²) in one kernel.
                tangent = (torch.ops.aten.tanh_backward(tangent, value) if layer else tangent) @ weight
            value = torch.baddbmm(bias, value, weight)
        return value, tangent
