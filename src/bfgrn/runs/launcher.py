"""Whether torchrun or srun started this process as one of several."""

import os
from typing import NamedTuple

from bfgrn.messages import BfgrnError
from bfgrn.settings import TrainerSettings


class Launch(NamedTuple):
    rank: int
    devices: int  # on each node
    nodes: int


def launched_by(trainer: TrainerSettings) -> Launch | None:
    """The launcher's numbers, which `trainer.*` may leave at their defaults but must not contradict."""
    environment = os.environ
    if "LOCAL_WORLD_SIZE" in environment:
        name, rank, size = "torchrun", int(environment["RANK"]), int(environment["WORLD_SIZE"])
        nodes = size // int(environment["LOCAL_WORLD_SIZE"])
    # A batch script has these variables without srun too, so they count only if several devices are wanted.
    elif "SLURM_PROCID" in environment and (trainer.devices, trainer.num_nodes) != (1, 1):
        name, rank, size = "srun", int(environment["SLURM_PROCID"]), int(environment.get("SLURM_NTASKS", 1))
        nodes = int(environment.get("SLURM_NNODES", trainer.num_nodes))
    else:
        return None
    if size == 1:
        return None
    devices = size // nodes
    if size % nodes or trainer.devices not in (1, "auto", devices) or trainer.num_nodes not in (1, nodes):
        raise BfgrnError(
            f"{name} started {size} processes on {nodes} nodes, but trainer.devices={trainer.devices} and "
            f"trainer.num_nodes={trainer.num_nodes}. Start one process for each device, equally many on each node."
        )
    return Launch(rank, devices, nodes)
