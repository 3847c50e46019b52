"""Settings of task=snapshot."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from bfgrn.settings.base import (
    MOST,
    Count,
    Depth,
    ModelSettings,
    NonNegative,
    Positive,
    Starts,
    TaskSettings,
    TaskSpec,
    Width,
)


@dataclass(kw_only=True)
class Snapshot(TaskSettings):
    name: str = "snapshot"
    intrinsic_noise: bool = False
    particles: Annotated[int, Ge(64), Le(MOST)] = 1024
    predicted_cells: Count = 1000


@dataclass(kw_only=True)
class Characteristics(ModelSettings):
    name: str = "characteristics"
    starts: Starts = 8
    steps: Count = 30  # the most Levenberg-Marquardt iterations in an epoch
    epochs: ClassVar[int] = 8


@dataclass(kw_only=True)
class PaperDensity(ModelSettings):
    name: str = "paper"
    width: Width = 32
    depth: Depth = 3
    bins: Annotated[int, Ge(2), Le(MOST)] = 10
    box: tuple[float, float] | None = None  # the range of every gene; by default that of the data
    # Of the PDE, initial, data and normalisation losses.
    weights: tuple[NonNegative, NonNegative, NonNegative, NonNegative] = (1, 1, 1000, 1)
    pde_points: Count = 1000
    initial_points: Count = 500
    normalisation_points: Count = 100
    learning_rate: Positive = 1e-3
    steps: Count = 500  # Adam steps in an epoch
    epochs: ClassVar[int] = 10


SPEC = TaskSpec(
    question="which parameters produced these populations, each measured once?",
    task=Snapshot(),
    models=[Characteristics(), PaperDensity()],
    module="bfgrn.pinn.snapshot.task:SnapshotTask",
    headline_metrics=("parameter_error", "pinn_parameter_error", "network_solver_mse", "test_loss"),
    fits_equations=True,
)
