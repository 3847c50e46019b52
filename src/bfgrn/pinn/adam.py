"""How the paper's PINNs are trained: Adam on a weighted sum of losses, for the network and the parameters."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from bfgrn.estimate.scales import ParameterSpace
from bfgrn.training.circuit import CircuitTask


class AdamSteps(CircuitTask):
    resumable = True
    z: Tensor  # [P], a Parameter

    @abstractmethod
    def weighted_losses(self, problem: Any) -> dict[str, tuple[float, Tensor]]:
        """Each term of the loss by name, after its weight."""

    @abstractmethod
    def space_of(self, problem: Any) -> ParameterSpace:
        """The space that `z` lives in."""

    def best_z(self) -> Tensor:
        return self.z

    def configure_optimizers(self) -> Any:
        rate = self.settings.model.learning_rate
        optimiser = torch.optim.Adam(self.parameters(), rate, betas=(0.9, 0.99), fused=True)
        steps = self.settings.trainer.max_epochs * self.settings.model.steps
        return [optimiser], [torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, rate / 1000)]

    def training_step(self, problem: Any, index: int) -> None:
        terms, optimiser = self.weighted_losses(problem), self.trainer.optimizers[0]
        optimiser.zero_grad()
        self.manual_backward(torch.stack([weight * term for weight, term in terms.values()]).sum())
        optimiser.step()
        self.lr_scheduler_step(self.trainer.lr_scheduler_configs[0].scheduler, None)
        self.z.data.copy_(self.space_of(problem).clip(self.z.data))
        self.track(**{name: term for name, (_, term) in terms.items()})
