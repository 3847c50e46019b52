"""Settings of task=regress. The defaults are those of Mircea et al., section 2.1.4."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from bfgrn.settings.base import (
    MOST,
    Count,
    Depth,
    Fraction,
    ModelSettings,
    Positive,
    TaskSettings,
    TaskSpec,
    Width,
)


@dataclass(kw_only=True)
class Regress(TaskSettings):
    name: str = "regress"
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # the parameters to learn
    test_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # by default the same
    simulations: Annotated[int, Ge(50), Le(MOST)] = 1000


@dataclass(kw_only=True)
class FeedForward(ModelSettings):
    name: str = "paper"
    width: Width = 32
    depth: Depth = 4
    dropout: Fraction = 0.2
    learning_rate: Positive = 3e-3
    batch_size: Count = 125
    epochs: ClassVar[int] = 1000


SPEC = TaskSpec(
    question="which parameters produced this time course, as learned from many simulations?",
    task=Regress(),
    models=[FeedForward()],
    module="bfgrn.pinn.regress.task:RegressTask",
    headline_metrics=("error_inside", "error_outside", "flagged_outside"),
)
