"""Settings of task=trajectory."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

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

Noise = Positive | Literal["auto", "normal", "lognormal", "both"]  # a known standard deviation, or a kind


@dataclass(kw_only=True)
class Trajectory(TaskSettings):
    name: str = "trajectory"
    noise: Noise | dict[str, Noise] = field(default_factory=dict)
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


@dataclass(kw_only=True)
class Shooting(ModelSettings):
    name: str = "shooting"
    starts: Starts = 8  # in an epoch
    epochs: ClassVar[int] = 6


SPEC = TaskSpec(
    question="which parameters produced these tracked cells or time courses?",
    task=Trajectory(),
    models=[GaussNewtonPinn(), PaperPinn(), Shooting()],
    module="bfgrn.pinn.trajectory.task:TrajectoryTask",
    headline_metrics=("parameter_error", "pinn_parameter_error", "network_solver_mse", "test_loss"),
    fits_equations=True,
)
