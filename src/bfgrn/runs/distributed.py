"""The processes that train one model: who they are, how they start and how they meet.

Rank 0 owns the run folder and scores the model. The other ranks read the same input and share the steps.
Lightning would start them by running the command line again, which in a sweep runs the whole sweep again.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from torch import distributed

from bfgrn.messages import BfgrnError, note
from bfgrn.runs.launcher import launched_by
from bfgrn.settings import Settings, TrainerSettings

MEETING_TIME = timedelta(minutes=10)


@dataclass
class World:
    accelerator: str  # cpu or cuda
    devices: int = 1  # on each node
    nodes: int = 1
    rank: int = 0
    address: tuple[str, int] | None = None  # of rank 0, where torchrun or srun started the processes
    _workers: list[subprocess.Popen] = field(default_factory=list)
    _has_met: bool = False

    @property
    def size(self) -> int:
        return self.devices * self.nodes

    @classmethod
    def of(cls, settings: Settings, mini_batch: bool) -> "World":
        """As `trainer.*` and the environment say. A task without mini-batches trains on rank 0 alone."""
        trainer, accelerator = settings.trainer, accelerator_of(settings.trainer)
        if launch := launched_by(trainer):
            world = cls(accelerator, launch.devices, launch.nodes, launch.rank, _first_node())
        elif trainer.num_nodes > 1:
            raise BfgrnError(
                f"trainer.num_nodes={trainer.num_nodes} needs torchrun or srun to start each node."
            )
        else:
            every = torch.cuda.device_count() if accelerator == "cuda" else 2
            world = cls(accelerator, every if trainer.devices == "auto" else trainer.devices)
        if not mini_batch:
            return cls(accelerator, rank=world.rank)
        if accelerator == "cpu" and world.devices > (most := 4 * (os.cpu_count() or 1)) and not launch:
            raise BfgrnError(
                f"trainer.devices={world.devices} is too many for this machine: the limit is {most}."
            )
        if accelerator == "cuda" and world.devices > torch.cuda.device_count():
            raise BfgrnError(
                f"{world.devices} GPUs are asked for, and torch sees {torch.cuda.device_count()}. "
                "Lower trainer.devices or, under SLURM, ask for GPUs per node and not per task."
            )
        return world

    def __enter__(self) -> "World":
        return self

    def __exit__(self, *error: object) -> None:
        if self.address and not self.rank and not self._has_met:  # the run was refused, or is finished
            with self._group(self._network_store()):
                self._tell(None)

    @contextmanager
    def leading(self, settings: Settings, source: Any, checkpoint: Path | None) -> Iterator[None]:
        """On rank 0: have the other ranks train along inside the block."""
        with ExitStack() as stack:
            if self.size > 1:
                note(f"Training on {self.size} devices ({self.accelerator}), which share each batch.")
                store = self._network_store() if self.address else self._start(stack, settings, source)
                stack.enter_context(self._group(store))
                self._tell({"checkpoint": checkpoint and checkpoint.absolute()})
            yield

    @contextmanager
    def following(self, meeting_file: str | None = None) -> Iterator[dict[str, Any] | None]:
        """On the other ranks: what rank 0 says, or None if there is nothing to train."""
        if self.size == 1:
            yield None
            return
        with self._group(self._file_store(meeting_file) if meeting_file else self._network_store()):
            yield self._tell(None)

    def _start(self, stack: ExitStack, settings: Settings, source: Any) -> Any:
        if getattr(source, "isbacked", False):
            raise BfgrnError("A backed AnnData cannot be shared between devices. Give the path of its file.")
        meeting_file = f"{stack.enter_context(tempfile.TemporaryDirectory())}/meeting"
        stack.callback(self._stop_workers)
        stack.callback(torch.set_num_threads, threads := torch.get_num_threads())
        torch.set_num_threads(threads := max(1, threads // self.devices))
        program = [sys.executable, "-P", "-m", "bfgrn.runs.worker"]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "TORCH_CPP_LOG_LEVEL": "ERROR"}
        self._workers = [
            # In a session of its own, so that Ctrl-C reaches rank 0 alone.
            subprocess.Popen(program, stdin=subprocess.PIPE, env=environment, start_new_session=True)
            for _ in range(1, self.devices)
        ]
        for rank, worker in enumerate(self._workers, 1):
            assert worker.stdin
            world = World(self.accelerator, self.devices, rank=rank)
            pickle.dump((world, meeting_file, settings, source), worker.stdin)
            worker.stdin.flush()
        return self._file_store(meeting_file)

    def _stop_workers(self) -> None:
        for worker in self._workers:
            worker.kill()
            with suppress(BrokenPipeError):
                worker.communicate()

    def _file_store(self, meeting_file: str) -> Any:
        """A file and not a port, so that the jobs of a sweep can never meet each other."""
        store = distributed.FileStore(meeting_file, self.size)
        store.set_timeout(MEETING_TIME)
        return store

    def _network_store(self) -> Any:
        assert self.address
        self._has_met = True
        url = "tcp://{}:{}".format(*self.address)
        try:
            return next(distributed.rendezvous(url, self.rank, self.size, timeout=MEETING_TIME))[0]
        except distributed.DistError as error:
            raise BfgrnError(
                f"The {self.size} processes did not meet at {url} ({str(error).splitlines()[0]}). Under SLURM, "
                "put srun before the command; MASTER_PORT chooses another port."
            ) from None

    @contextmanager
    def _group(self, store: Any) -> Iterator[None]:
        gpu = torch.device("cuda", self.rank % self.devices) if self.accelerator == "cuda" else None
        if gpu:
            torch.cuda.set_device(gpu)
        backend = "nccl" if gpu else "gloo"
        distributed.init_process_group(
            backend, store=store, rank=self.rank, world_size=self.size, device_id=gpu
        )
        try:
            yield
            distributed.barrier()  # so that no rank takes the group down while an exchange is still open
        except RuntimeError as error:
            if "by peer" not in str(error):
                raise
            raise BfgrnError(
                "Another process of this run has died, often for lack of memory. Add resume=true to continue."
            ) from None
        finally:
            distributed.destroy_process_group()

    def _tell(self, message: Any) -> Any:
        """Rank 0's `message`, on every rank."""
        messages = [message]
        distributed.broadcast_object_list(messages)
        return messages[0]


def _first_node() -> tuple[str, int]:
    """Where rank 0 listens. torchrun says so; under SLURM, the job's number keeps jobs on one node apart."""
    given = os.environ.get
    host = given("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(
        given("SLURM_NODELIST", "127.0.0.1")
    )
    return host, int(given("MASTER_PORT") or 15_000 + int(given("SLURM_JOB_ID", 0)) % 10_000)


def accelerator_of(trainer: TrainerSettings) -> str:
    if trainer.accelerator != "cpu" and torch.cuda.is_available():
        return "cuda"
    if trainer.accelerator in ("cpu", "auto"):
        return "cpu"
    raise BfgrnError(
        f"trainer.accelerator={trainer.accelerator}, but torch finds no such device. "
        "Use trainer.accelerator=cpu, or install a CUDA build of torch."
    )
