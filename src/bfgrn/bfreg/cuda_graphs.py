"""CUDA graphs for BFReg-NN. Its step is some hundred tiny kernels, which take longer to launch than to run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from bfgrn.bfreg.network.backbone import Backbone


@contextmanager
def cuda_graphs(model: nn.Module) -> Iterator[None]:
    """Inside the block, a GPU trains the embedding and the graph levels of each backbone from recordings."""
    backbones = [module for module in model.modules() if isinstance(module, Backbone)]
    parts = [part for backbone in backbones for part in (backbone.embedding, backbone.graphs)]
    parts = [part for part in parts if any(weight.requires_grad for weight in part.parameters())]
    for part in parts:
        part.forward = _Graphed(part)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for part in parts:
            del part.forward


class _Graphed:
    """Stands in for a module's `forward`, with one recording for each shape of input."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.recordings: dict[tuple, Callable[..., Tensor]] = {}
        # A recording has one set of buffers, so further calls before the backward pass run as usual.
        self.is_busy = False

    def __call__(self, values: Tensor) -> Tensor:
        if self.is_busy or not (values.is_cuda and self.module.training and torch.is_grad_enabled()):
            return type(self.module).forward(self.module, values)
        self.is_busy = True
        if (key := (values.shape, values.requires_grad)) not in self.recordings:
            self.recordings[key] = self._record(values)
        result = self.recordings[key](values, *self.module.parameters())
        result.register_hook(self._release)
        return result

    def _release(self, gradient: Tensor) -> None:
        self.is_busy = False

    def _record(self, values: Tensor) -> Any:
        names, weights = zip(*self.module.named_parameters(), strict=True)

        def forward(values: Tensor, *weights: Tensor) -> Tensor:
            return torch.func.functional_call(self.module, dict(zip(names, weights, strict=True)), values)

        # The same memory as the weights, but outside any step's autograd graph.
        inputs = tuple(x.detach().requires_grad_(x.requires_grad) for x in (values.clone(), *weights))
        before = [buffer.clone() for buffer in self.module.buffers()]
        recording = torch.cuda.make_graphed_callables(forward, inputs, allow_unused_input=True)
        for buffer, value in zip(self.module.buffers(), before, strict=True):
            buffer.data.copy_(value)  # the trial runs have moved the batch norms
        return recording
