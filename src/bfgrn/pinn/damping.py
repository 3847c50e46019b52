"""Which Levenberg-Marquardt steps to keep, for a batch of independent starts."""

from typing import NamedTuple

import torch
from torch import Tensor

HORIZON = 20  # steps


class Iterate(NamedTuple):
    weights: Tensor  # [B, ...]
    z: Tensor  # [B, P]
    terms: Tensor  # [B, terms of the loss]

    @property
    def loss(self) -> Tensor:
        return self.terms.sum(1).nan_to_num(torch.inf)

    def unless(self, mask: Tensor, other: "Iterate") -> "Iterate":
        """`other` for the starts in `mask`, and this point for the rest."""
        pairs = zip(other, self, strict=True)
        return Iterate(*(torch.where(mask.view(-1, *[1] * (new.ndim - 1)), new, old) for new, old in pairs))


class Marquardt:
    """A heavy ODE loss makes a narrow, curved valley. A long step along it lands on its wall, and looks worse
    although the next step would come down further on. So a few uphill steps are allowed before going back."""

    def __init__(
        self, start: Iterate, strength: float, most_uphill: int = 2, tolerance: float = 3e-3
    ) -> None:
        """A start has settled when a full step changes its loss by less than the share `tolerance`."""
        self.tolerance = tolerance
        self.most_uphill = most_uphill
        self.best = self.current = start
        self.strength = torch.full_like(start.loss, strength)
        self.uphill = torch.zeros_like(start.loss)
        self.pace = torch.full_like(start.loss, 0.3)  # the share of the loss that a step has lately gained
        self.is_settled = torch.zeros_like(start.loss, dtype=torch.bool)

    @property
    def damping(self) -> Tensor:
        """[B]. In proportion to the loss, so it fades as a noise-free fit closes in. On the wall it is
        higher, so that the step leads down and not onward."""
        return self.strength * self.best.loss * 30**self.uphill

    @property
    def is_hopeless(self) -> Tensor:
        """[B]: at its pace, the start cannot catch up with the best."""
        return self.best.loss * (1 - self.pace) ** HORIZON > self.best.loss.min()

    @property
    def is_done(self) -> Tensor:
        """Whether each start has settled, crawls or is hopeless."""
        return (self.is_settled | self.is_hopeless | (self.pace < self.tolerance / 2)).all()

    def consider(self, trial: Iterate) -> None:
        gain = (1 - trial.loss / self.best.loss).nan_to_num(-1.0)
        is_better = gain > 0
        gives_up = ~is_better & ((self.uphill >= self.most_uphill) | ~trial.loss.isfinite())
        is_full_step = (self.uphill == 0) & (self.strength <= 1)
        self.is_settled |= (
            (is_full_step & (gain.abs() < self.tolerance)) | (self.strength > 1e3) | (self.best.loss < 1e-13)
        )
        self.pace = 0.6 * self.pace + 0.4 * torch.where(is_better, gain, 0)
        self.best = self.best.unless(is_better, trial)
        self.current = trial.unless(gives_up, self.best)
        self.strength = torch.where(gives_up, self.strength.clamp(min=1e-2) * 10, self.strength)
        self.strength = torch.where(
            is_better, self.strength / torch.where(self.uphill == 0, 4, 1.5), self.strength
        ).clamp(1e-6, 1e6)
        self.uphill = torch.where(is_better | gives_up, 0, self.uphill + 1)
