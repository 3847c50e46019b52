"""Settings of task=flow. docs/flow.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Le

from bfgrn.settings.base import (
    Count,
    Fraction,
    NonNegative,
    TaskSettings,
    TaskSpec,
    Width,
)
from bfgrn.settings.bfreg import PAPER, BFRegSettings, NetworkSettings


@dataclass(kw_only=True)
class Flow(TaskSettings):
    name: str = "flow"


@dataclass(kw_only=True)
class FlowNetwork(NetworkSettings):
    objective: Literal["matching", "wasserstein"] = "matching"
    both_ways: bool = True  # the Wasserstein loss carries cells forward too, not only back
    mean_path: bool = True  # the population's mean is interpolated, and the network moves cells around it
    learn_clock: bool = True
    keep_spread: Annotated[NonNegative, Le(1)] = 0.6  # of the variance that straight paths would lose
    noise: NonNegative | None = None  # None: from the distance between neighbouring cells
    solver_steps: Annotated[int, Ge(1), Le(100_000)] = 4  # of RK4, between two snapshots
    batch_size: Count = 128
    epoch_size: Count = 4096
    dropout: Fraction = 0.0
    epochs: ClassVar[int] = 12


@dataclass(kw_only=True)
class BFRegFlow(FlowNetwork, BFRegSettings):
    name: str = "bfreg"
    head: Width = 16
    piecewise: bool = False  # each level acts for its share of the time, not all at once


_PAPER_SIZES: dict[str, Any] = {"head": 16, "learning_rate": 2e-3}

SPEC = TaskSpec(
    question="how does the population move over time?",
    task=Flow(),
    models=[
        BFRegFlow(),
        BFRegFlow(
            **PAPER | _PAPER_SIZES,
            objective="wasserstein",
            both_ways=False,
            mean_path=False,
            learn_clock=False,
            piecewise=True,
            solver_steps=2,
        ),
        FlowNetwork(name="mlp"),
        FlowNetwork(name="mlp_s", head=16),
    ],
    module="bfgrn.bfreg.flow.task:FlowTask",
    headline_metrics=("w1", "previous_w1"),
    summary="bfgrn.bfreg.sweeps:summarise",
)
