"""Batch norm over the cells of all processes. Torch's own `SyncBatchNorm` refuses to run on a CPU."""

from typing import Any

import torch
from torch import Tensor, distributed, nn


class BatchNorm(nn.BatchNorm1d):
    """On [nodes, width, cells]. If `is_synced`, it equals `BatchNorm1d` on the cells of all ranks side by side."""

    is_synced = False

    def forward(self, hidden: Tensor) -> Tensor:
        if not (self.training and self.is_synced):
            return super().forward(hidden)
        variance, mean = (part.double() for part in torch.var_mean(hidden, (0, 2), correction=0))
        own = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * hidden[:, 0].numel()
        count, first, second = _SumOverRanks.apply(own)
        mean = first / count
        variance = (second / count - mean**2).clamp(min=0)
        self._remember(mean.detach(), (variance * count / (count - 1)).detach())
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul((self.bias - gain * mean).to(hidden)[:, None], gain.to(hidden)[:, None], hidden)

    def _remember(self, mean: Tensor, variance: Tensor) -> None:
        for name, value in (("running_mean", mean), ("running_var", variance)):
            running = self.get_buffer(name)
            running.lerp_(value.to(running), self.momentum or 0.0)
        self.get_buffer("num_batches_tracked").add_(1)


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so its gradient is a sum over ranks too."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient)
