"""AdamW and its schedule, for the tasks built on BFReg-NN."""

import math
from typing import Any

import torch
from torch import nn

from bfgrn.bfreg.network.layers import Mix
from bfgrn.settings.bfreg import NetworkSettings

WARM_UP_STEPS = 10
NARROW = 100  # inputs; a wider layer learns more slowly, or each step would move its output too far


def make_optimiser(
    model: nn.Module, options: NetworkSettings, samples: int, decay_all: bool
) -> torch.optim.Optimizer:
    """Only dense layers decay, unless `decay_all`. Like a prior, the decay counts for less as data grows."""
    rate, decay = options.learning_rate, options.weight_decay * 1000 / max(samples, 300)
    dense = [m for m in model.modules() if isinstance(m, nn.Linear) and not isinstance(m, Mix)]
    groups: list[dict[str, Any]] = []
    for layer in dense:
        pace = min(1, NARROW / layer.in_features) ** 0.5 if options.optimiser == "scaled" else 1
        groups.append({"params": [layer.weight], "lr": rate * pace, "weight_decay": decay})
    decayed = {id(layer.weight) for layer in dense}
    groups.append({"params": [p for p in model.parameters() if id(p) not in decayed]})
    return torch.optim.AdamW(groups, lr=rate, weight_decay=decay if decay_all else 0, fused=True)


def warm_up_and_decay(optimiser: torch.optim.Optimizer, steps: float) -> torch.optim.lr_scheduler.LRScheduler:
    return torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / WARM_UP_STEPS, (1 + math.cos(math.pi * step / steps)) / 2)
    )
