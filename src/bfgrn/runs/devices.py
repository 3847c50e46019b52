"""How Lightning is set up for the devices: its DDP strategy, and mixed precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn

from bfgrn.messages import note, warn
from bfgrn.runs.distributed import World


def trainer_options(world: World, plugins: list[Any], callbacks: list[Callback]) -> dict[str, Any]:
    """The arguments of `Trainer` that depend on the devices."""
    options = {"accelerator": world.accelerator, "devices": world.devices, "num_nodes": world.nodes}
    options |= {"plugins": [*plugins, _Environment(world)], "callbacks": callbacks}
    if world.size == 1:
        return options
    return options | {
        # The buffers are the graph, which never changes, and batch norms, which move alike on all ranks.
        "strategy": _StartedRanks(find_unused_parameters=True, broadcast_buffers=False),
        "use_distributed_sampler": False,  # it would repeat cells; the data modules take their own share
        "callbacks": [*callbacks, _RanksAgree()],
    }


@contextmanager
def dense_layers_in_bfloat16(module: nn.Module) -> Iterator[None]:
    """Only the plain dense layers: gates, norms and sums over edges need more than 8 bits of precision."""
    layers = [layer for layer in module.modules() if type(layer) is nn.Linear]
    for layer in layers:
        layer.forward = partial(_in_bfloat16, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _in_bfloat16(layer: nn.Linear, values: Tensor) -> Tensor:
    with torch.autocast(values.device.type, torch.bfloat16):
        return nn.Linear.forward(layer, values).to(values.dtype)


class _Environment(LightningEnvironment):
    """Given even to one device, or Lightning would guess at a cluster and requeue the job itself."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.world.rank % self.world.devices

    def node_rank(self) -> int:
        return self.world.rank // self.world.devices


class _StartedRanks(DDPStrategy):
    def _configure_launcher(self) -> None:
        """None is needed, and Lightning's would refuse to work in a notebook."""


class _RanksAgree(Callback):
    """Ranks with different software or hardware could drift apart without any error."""

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        own = nn.utils.parameters_to_vector(module.parameters()).detach()
        first = own.clone()
        torch.distributed.broadcast(first, 0)
        if trainer.strategy.reduce_boolean_decision(torch.equal(own, first)):
            note(f"All {trainer.world_size} ranks ended with the same weights.")
        else:
            warn("The ranks ended with different weights. Check that every node has the same software.")
