"""What every group of settings is built from."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt, Le, Lt

# Limits that only a slip reaches. What several sizes take together is checked where they meet.
MOST = 100_000_000
LONGEST_LIST = 5_000_000

Count = Annotated[int, Ge(1), Le(MOST)]
Width = Annotated[int, Ge(1), Le(100_000)]
Depth = Annotated[int, Ge(1), Le(1000)]
Starts = Annotated[int, Ge(1), Le(1_000_000)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Lt(1)]


@dataclass(kw_only=True)
class Section:
    """A group of settings. Types and ranges are checked by `resolve`, and unknown keys refused."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "coerce_numbers_to_str": True,
        "allow_inf_nan": False,
    }


@dataclass(kw_only=True)
class TaskSettings(Section):
    """The `task.*` keys: those that hold whichever model is chosen."""

    name: str


@dataclass(kw_only=True)
class ModelSettings(Section):
    """The `model.*` keys."""

    name: str
    epochs: ClassVar[int]  # stands in where trainer.max_epochs is not given


@dataclass(frozen=True)
class TaskSpec:
    """All that is known of a task before torch is imported."""

    question: str  # one line for --help
    task: TaskSettings
    models: list[ModelSettings]  # the first is the default
    module: str  # "package.module:Class" of the Task; only ever read from here, never from a file
    headline_metrics: tuple[str, ...]  # those that `collect` summarises and draws
    higher_is_better: bool = False  # of the first, by which priors are compared
    summary: str | None = None  # "package.module:function" of what the task adds to `collect`
    fits_equations: bool = False  # then `predict` and `analyze` use a `FittedSystem`, and no torch
