"""The trajectory PINN as Mircea et al. train it (section 2.1.5): a deep tanh network, Adam, three losses."""

from typing import Any

import torch
from torch import Tensor, nn

from bfgrn.dynamics.course import Course
from bfgrn.nn.time_network import TimeNetwork, spread_points
from bfgrn.settings import Settings
from bfgrn.tasks.trajectory.data import CourseData
from bfgrn.tasks.trajectory.task import TrajectoryTask


class PaperPinn(TrajectoryTask):
    resumable = True
    points: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        model, inputs = settings.model, blueprint["inputs"]
        series, states = len(inputs), len(inputs[0]) * len(blueprint["gene_scale"])
        self.network = TimeNetwork(series, states, model.width, model.depth)
        self.z = nn.Parameter(torch.zeros(len(blueprint["system"]["infer"]), dtype=torch.float64))
        self.register_buffer(
            "points", spread_points(model.collocation_points).repeat(series, 1), persistent=False
        )

    def initialise(self, data: CourseData) -> None:
        self.z.data = torch.tensor(data.problem.space.clip(data.problem.space.centre))

    def configure_optimizers(self) -> Any:
        rate = self.settings.model.learning_rate
        optimiser = torch.optim.Adam(self.parameters(), rate, betas=(0.9, 0.99), fused=True)
        steps = self.settings.trainer.max_epochs * self.settings.model.steps
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, rate / 1000)
        return [optimiser], [schedule]

    def training_step(self, course: Course, index: int) -> None:
        ode, initial, data = self.losses(course)
        model, optimiser = self.settings.model, self.trainer.optimizers[0]
        optimiser.zero_grad()
        self.manual_backward(
            model.ode_weight * ode + model.initial_weight * initial + model.data_weight * data
        )
        optimiser.step()
        self.trainer.lr_scheduler_configs[0].scheduler.step()
        self.z.data = course.space.clip(self.z.data)
        self.track(ode_loss=ode, data_loss=data, initial_loss=initial)

    def losses(self, course: Course) -> tuple[Tensor, Tensor, Tensor]:
        """The mean squared residuals of Eq. 1, of the initial state and of the data, in natural units."""
        count, parameters, inputs = self.points.shape[1], course.space.values(self.z), course.inputs[:, None]
        outputs = self.network(torch.cat([self.points, course.fractions.float()], 1))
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
        return ode.square().mean(), initial.square().mean(), data.square().sum() / is_measured.sum()

    def candidates(self) -> Tensor:
        return self.z[None]

    def scaled_states(self, fractions: Tensor) -> Tensor:
        return self.network(fractions.float())[0][None]
