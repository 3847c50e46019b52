"""The trajectory PINN as Mircea et al. train it (section 2.1.5): a deep tanh network, Adam, three losses."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from bfgrn.estimate.problem import Problem
from bfgrn.estimate.scales import ParameterSpace
from bfgrn.pinn.adam import AdamSteps
from bfgrn.pinn.tangent import TangentNetwork
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.task import PinnTask
from bfgrn.settings import Settings

WARP = 20.0  # courses change fastest at their start, so the network's input is log(1 + WARP·τ)


class PaperPinn(AdamSteps, PinnTask):
    points: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        model, inputs = settings.model, blueprint["inputs"]
        series, states = blueprint.get("networks", len(inputs)), len(inputs[0]) * len(blueprint["gene_scale"])
        self.network = TangentNetwork(series, 1, states, model.width, model.depth)
        self.z = nn.Parameter(torch.zeros(len(self.names), dtype=torch.float64))
        points = torch.expm1(torch.linspace(0, math.log1p(WARP), model.collocation_points)) / WARP
        self.register_buffer("points", points.repeat(series, 1), persistent=False)

    def initialise(self, data: CourseData) -> None:
        self.z.data = torch.tensor(data.problem.space.clip(data.problem.space.centre))

    def space_of(self, problem: Problem) -> ParameterSpace:
        return problem.space

    def weighted_losses(self, problem: Problem) -> dict[str, tuple[float, Tensor]]:
        """The mean squared residuals of Eq. 1, of the initial state and of the data, in natural units."""
        count, times = self.points.shape[1], problem.at(self.points)
        own = problem.space.values(self.z)[problem.places]
        parameters = own[:, None, None]
        outputs = self._solution(torch.cat([self.points, problem.fractions], 1))
        scaled, slopes = (output.double().unflatten(-1, problem.known.shape[1:]) for output in outputs)
        states = scaled * problem.gene_scale

        rates = problem.system.rates(
            times[..., None], states[:, :count], parameters, problem.conditions.at(times)
        )
        spans = problem.spans[..., None, None]
        # A series with one time point has no equation to obey.
        ode = (
            (slopes[:, :count] - spans * rates / problem.gene_scale)
            * problem.time_scale
            / spans.clamp(min=problem.time_scale)
        )
        initial = (states[:, 0] - problem.initial_state(own, states[:, 0])[0]) / problem.gene_scale
        predicted = problem.observe(problem.times[..., None], states[:, count:], parameters, problem.inputs)
        is_measured = problem.values.isfinite()
        data = torch.where(is_measured, predicted - problem.values, 0) / problem.output_scale
        model = self.settings.model
        # At full weight from the start, a heavy ODE loss holds the network at some solution far from the data.
        ramp = min(1.5 * self.current_epoch / (self.settings.trainer.max_epochs or 1), 1)
        return {
            "ode_loss": (min(model.ode_weight, model.ode_weight**ramp), ode.square().mean()),
            "data_loss": (model.data_weight, data.square().sum() / is_measured.sum()),
            "initial_loss": (model.initial_weight, initial.square().mean()),
        }

    def scaled_states(self, fractions: Tensor) -> Tensor:
        return self._solution(fractions)[0][None]

    def _solution(self, fractions: Tensor) -> tuple[Tensor, Tensor]:
        """x and dx/dτ, each [N, Q, S], at `fractions` τ [N, Q]."""
        stretched = 1 + WARP * fractions.float()[..., None]
        return self.network(
            4 * stretched.log() / math.log1p(WARP) - 2, 4 * WARP / math.log1p(WARP) / stretched
        )
