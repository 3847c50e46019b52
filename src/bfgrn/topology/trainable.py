"""The parameters of a circuit with a fixed wiring, in the units and bounds in which they are fitted."""

import torch
from torch import Tensor, nn

from bfgrn.topology.sigmoid import THRESHOLD, SigmoidCircuit, hill

LARGEST_WEIGHT = 20.0
WEIGHT_UNIT = 4.0  # weights and biases are stored in this unit, so that one learning rate suits all


class TrainableCircuit(nn.Module):
    """Each edge keeps the sign in `signs` [G + I, G] or falls to 0. Any gene may also activate itself."""

    signs: Tensor
    known_decay: Tensor

    def __init__(
        self, signs: Tensor, means: Tensor, decay: Tensor, known_decay: Tensor, fastest: float
    ) -> None:
        """`means` [G + I] are the typical levels, and `known_decay` [G] is NaN where a rate is to be fitted."""
        super().__init__()
        genes = signs.shape[1]
        self.register_buffer("signs", signs + torch.eye(*signs.shape))
        self.register_buffer("known_decay", known_decay)
        # Terms are centred while fitting, so that a weight can grow without the bias having to follow.
        self.centres = hill(means)
        self.strength = nn.Parameter(0.5 * signs.abs())
        self.level = nn.Parameter(means[:genes].logit(0.05) / WEIGHT_UNIT)
        self.log_threshold = nn.Parameter(torch.zeros(genes))
        self.log_top = nn.Parameter(torch.zeros(genes))
        self.log_decay = nn.Parameter(decay.clamp(max=fastest).log())
        self.log_fastest = float(torch.tensor(fastest).log())

    def forward(self) -> SigmoidCircuit:
        weights = WEIGHT_UNIT * self.strength * self.signs
        bias = WEIGHT_UNIT * self.level - self.centres @ weights
        decay = torch.where(self.known_decay.isnan(), self.log_decay.exp(), self.known_decay)
        return SigmoidCircuit(weights, bias, THRESHOLD * self.log_threshold.exp(), self.log_top.exp(), decay)

    @torch.no_grad()
    def constrain(self) -> None:
        self.strength.clamp_(0, LARGEST_WEIGHT / WEIGHT_UNIT)
        self.log_threshold.clamp_(-1.2, 0.7)
        self.log_top.clamp_(-1.5, 0.7)
        self.log_decay.clamp_(max=self.log_fastest)
