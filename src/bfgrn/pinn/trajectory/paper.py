"""The trajectory PINN as Mircea et al. train it (section 2.1.5): a deep tanh network, Adam, three losses."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from bfgrn.estimate.problem import Course
from bfgrn.estimate.scales import ParameterSpace
from bfgrn.pinn.adam import AdamSteps
from bfgrn.pinn.tangent import TangentNetwork
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.task import TrajectoryTask
from bfgrn.settings import Settings

WARP = 20.0  # courses change fastest at their start, so the network's input is log(1 + WARP·τ)


class PaperPinn(AdamSteps, TrajectoryTask):
    points: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        model, inputs = settings.model, blueprint["inputs"]
        series, states = len(inputs), len(inputs[0]) * len(blueprint["gene_scale"])
        self.network = TangentNetwork(series, 1, states, model.width, model.depth)
        self.z = nn.Parameter(torch.zeros(len(blueprint["system"]["infer"]), dtype=torch.float64))
        points = torch.expm1(torch.linspace(0, math.log1p(WARP), model.collocation_points)) / WARP
        self.register_buffer("points", points.repeat(series, 1), persistent=False)

    def initialise(self, data: CourseData) -> None:
        self.z.data = torch.tensor(data.problem.space.clip(data.problem.space.centre))

    def space_of(self, course: Course) -> ParameterSpace:
        return course.space

    def weighted_losses(self, course: Course) -> dict[str, tuple[float, Tensor]]:
        """The mean squared residuals of Eq. 1, of the initial state and of the data, in natural units."""
        count, parameters, inputs = self.points.shape[1], course.space.values(self.z), course.inputs[:, None]
        outputs = self._solution(torch.cat([self.points, course.fractions], 1))
        scaled, slopes = (output.double().unflatten(-1, course.known.shape[1:]) for output in outputs)
        states = scaled * course.gene_scale

        rates = course.system.rates(course.at(self.points)[..., None], states[:, :count], parameters, inputs)
        spans = course.spans[..., None, None]
        # A series with one time point has no equation to obey.
        ode = (
            (slopes[:, :count] - spans * rates / course.gene_scale)
            * course.time_scale
            / spans.clamp(min=course.time_scale)
        )
        initial = (states[:, 0] - course.initial_state(parameters, states[:, 0])[0]) / course.gene_scale
        predicted = course.observe(course.times[..., None], states[:, count:], parameters, inputs)
        is_measured = course.values.isfinite()
        data = torch.where(is_measured, predicted - course.values, 0) / course.output_scale
        model = self.settings.model
        # At full weight from the start, a heavy ODE loss holds the network at some solution far from the data.
        ramp = min(1.5 * self.current_epoch / (self.settings.trainer.max_epochs or 1), 1)
        return {
            "ode_loss": (min(model.ode_weight, model.ode_weight**ramp), ode.square().mean()),
            "data_loss": (model.data_weight, data.square().sum() / is_measured.sum()),
            "initial_loss": (model.initial_weight, initial.square().mean()),
        }

    def candidates(self) -> Tensor:
        return self.z[None]

    def scaled_states(self, fractions: Tensor) -> Tensor:
        return self._solution(fractions)[0][None]

    def _solution(self, fractions: Tensor) -> tuple[Tensor, Tensor]:
        """x and dx/dτ, each [N, Q, S], at `fractions` τ [N, Q]."""
        stretched = 1 + WARP * fractions.float()[..., None]
        return self.network(
            4 * stretched.log() / math.log1p(WARP) - 2, 4 * WARP / math.log1p(WARP) / stretched
        )
