"""Settings of task=trajectory."""

from dataclasses import dataclass, field
from typing import ClassVar

from bfgrn.settings.base import (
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
class Trajectory(TaskSettings):
    name: str = "trajectory"
    noise: Positive | dict[str, Positive] = field(default_factory=dict)  # known standard deviations
    polish: bool = True


@dataclass(kw_only=True)
class GaussNewtonPinn(ModelSettings):
    name: str = "gauss_newton"
    starts: Starts = 8
    steps: Count = 30  # the most Levenberg-Marquardt iterations in an epoch
    tolerance: Positive = 1e-3  # windows are split until the network is this close to solving the ODE
    max_windows: Count = 128
    epochs: ClassVar[int] = 24


@dataclass(kw_only=True)
class PaperPinn(ModelSettings):
    name: str = "paper"
    width: Width = 40
    depth: Depth = 4
    collocation_points: Count = 400
    learning_rate: Positive = 5e-3
    ode_weight: NonNegative = 1.0
    initial_weight: NonNegative = 1.0
    data_weight: NonNegative = 1.0
    steps: Count = 500  # Adam steps in an epoch
    epochs: ClassVar[int] = 16


SPEC = TaskSpec(
    question="which parameters produced these tracked cells or time courses?",
    task=Trajectory(),
    models=[GaussNewtonPinn(), PaperPinn()],
    module="bfgrn.pinn.trajectory.task:TrajectoryTask",
)
