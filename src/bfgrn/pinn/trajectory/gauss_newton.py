"""The default trajectory PINN: window networks trained by Levenberg-Marquardt, many starts at once.

A step is one iteration. An epoch is one weight of the ODE loss on one mesh; between epochs the weight rises,
starts that have met or fallen behind are dropped, and poorly resolved windows are split. If the starts do not
all end in one place, probes look for a better optimum: each holds one parameter far away, and then lets go.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bfgrn.estimate.problem import Course
from bfgrn.messages import note
from bfgrn.pinn.marquardt import Marquardt, Point
from bfgrn.pinn.trajectory.block_solver import solve_chain
from bfgrn.pinn.trajectory.data import CourseData
from bfgrn.pinn.trajectory.mesh import bytes_per_start, first_edges
from bfgrn.pinn.trajectory.task import TrajectoryTask
from bfgrn.pinn.trajectory.window_loss import WindowLoss
from bfgrn.pinn.trajectory.windows import POINTS, WindowNetwork
from bfgrn.settings import Settings
from bfgrn.training.circuit import traced

ODE_WEIGHTS = (1e-3, 1e-1, 1e1, 1e3)
PROBE_WEIGHTS = (1e-1, 1e-1, 1e1, 1e3)  # the first with the probed parameter held
PROBE_DISTANCE = 3.0  # in z, from a parameter's natural size
LONGEST_STEP = 1.5  # in z
SAME = 0.03  # starts this close in z and in every scaled state have met
MOST_POLISHED = 4
BATCH_BYTES = 5e8  # starts are cut to fit this much working memory


class GaussNewtonPinn(TrajectoryTask):
    z: Tensor  # [B, P]
    output_weights: Tensor  # [O]

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.network = WindowNetwork()
        self.register_buffer("z", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("output_weights", torch.zeros(0, dtype=torch.float64), persistent=False)

    def initialise(self, data: CourseData) -> None:
        course, random = data.problem, np.random.default_rng(self.settings.seed)
        self.network.edges = self.first_edges = torch.tensor(first_edges(course))
        self.room = max(int(BATCH_BYTES // bytes_per_start(course)), 1)
        count = min(self.settings.model.starts, self.room)
        if count < self.settings.model.starts:
            note(
                f"Using {count} of {self.settings.model.starts} starts, to save memory on so large a problem."
            )
        self.z = torch.tensor(course.space.starts(count, random))
        guess = course.first_guess(course.at(self.network.node_times().numpy())) / course.gene_scale
        # Unmeasured genes start at a level of their own in each start.
        is_hidden = ~np.isin(course.system.genes, course.outputs) & course.is_free[:, None]
        levels = random.lognormal(0, 0.7, (count, 1, 1, 1, len(course.gene_scale)))
        levels[0] = 1
        guess = guess * np.where(is_hidden, levels, 1)
        self.network.weights = self.first_weights = torch.tensor(guess).flatten(-2)
        self.output_weights = torch.tensor(1 / course.output_scale)
        self.schedule = list(ODE_WEIGHTS)
        self.is_held = torch.zeros_like(self.z, dtype=torch.bool)
        self.is_unanimous = True
        self.loss_before_probes = torch.inf

    def traces(self, data: CourseData) -> dict[str, float]:
        best = self.search.best
        return traced(self, data.problem.space, best.z[best.loss.argmin()])

    def configure_optimizers(self) -> None:
        return None

    @torch.inference_mode()
    def on_train_batch_start(self, course: Course, index: int) -> int | None:
        if index == 0:
            self.loss = WindowLoss(course, self.network, self.z, self.schedule[0], self.output_weights)
            weights = self.network.weights
            self.search = Marquardt(
                Point(weights, self.z, self.loss.terms(weights, self.z)), 0.1 if self.current_epoch else 1.0
            )
            self.is_held = self.is_held.to(self.device)
        return -1 if self.search.is_done else None  # -1 ends the epoch

    @torch.inference_mode()
    def training_step(self, course: Course, index: int) -> None:
        (weights, z, _), damping = self.search.current, self.search.damping
        forms = self.loss.initial_form(weights, z), self.loss.window_forms(weights, z)
        z_damping = damping[:, None] + 1e12 * self.is_held
        change, z_change = solve_chain(*forms, damping / weights[0].numel(), z_damping)
        share = (LONGEST_STEP / z_change.abs().amax(1)).clamp(max=1)
        weights, z_free = weights + share[:, None, None, None] * change, z + share[:, None] * z_change
        z_new = course.space.clip(z_free)
        # A parameter that pushes against its bound is held there for the rest of the epoch.
        self.is_held = self.is_held | ((z_new != z_free) & (z_new == z))
        self.search.consider(Point(weights, z_new, self.loss.terms(weights, z_new)))

        best = self.search.best
        ode, initial, data = best.terms.index_select(0, best.loss.argmin())[0]
        self.track(ode_loss=ode, data_loss=data, initial_loss=initial)

    @torch.inference_mode()
    def on_train_epoch_end(self) -> None:
        self._keep_distinct_starts()
        if self.current_epoch == 1:
            self._weigh_outputs_by_noise()
        was_split = self._split_windows()
        if len(self.schedule) > 1:
            del self.schedule[0]
        elif not was_split and not self._send_probes():
            self.trainer.should_stop = True

    def on_train_end(self) -> None:
        # The probes' coarser mesh may have lost the best start.
        if self.search.best.loss.min() > 1.01 * self.loss_before_probes:
            self.z, self.network.weights, self.network.edges = self.before_probes
        # Copied, since tensors made in inference mode cannot be changed later.
        self.z = self.z[:MOST_POLISHED].clone()
        self.network.weights = self.network.weights[:MOST_POLISHED].clone()
        self.network.edges = self.network.edges.clone()

    def candidates(self) -> Tensor:
        return self.z

    def scaled_states(self, fractions: Tensor) -> Tensor:
        return self.network(fractions)

    def _keep_distinct_starts(self) -> None:
        """Order the starts by loss, and drop those that repeat a better one or are far behind."""
        order = self.search.best.loss.argsort(stable=True)
        best = self.search.best
        weights, z, loss = best.weights[order], best.z[order], best.loss[order]
        # Parameters that have run off the same way have met, however far each has got.
        points = torch.cat([z.clamp(-2 * PROBE_DISTANCE, 2 * PROBE_DISTANCE), weights.flatten(1)], 1)
        repeats = (torch.cdist(points, points, p=torch.inf) < SAME).tril(-1).any(1)
        is_behind = loss > (3 if len(self.schedule) < len(ODE_WEIGHTS) else 10) * loss[0] + 1e-4
        self.is_unanimous &= not (is_behind.any() or z[0].abs().max() > 2 * PROBE_DISTANCE)
        kept = (~repeats & ~is_behind).nonzero()[: MOST_POLISHED + 1 if self.schedule[0] > 1 else None, 0]
        self.z, self.network.weights = z[kept], weights[kept]
        self.is_held = torch.zeros_like(self.z, dtype=torch.bool)

    def _split_windows(self) -> bool:
        errors = self.loss.unresolved(self.network.weights[:1], self.z[:1], self.network)[0]
        # Under the lightest ODE loss the network follows the noise, which is not worth resolving.
        tolerance = self.settings.model.tolerance * (1 if self.current_epoch else 30)
        pieces = (errors / tolerance).pow(1 / (POINTS + 1)).ceil().clamp(1, 4).long()
        if not len(pieces) < pieces.sum() <= self.settings.model.max_windows:
            return False
        self.network.split(pieces)
        return True

    def _send_probes(self) -> bool:
        """Add probes around the best start, unless the search is over."""
        course, loss = self.loss.course, self.search.best.loss.min().item()
        room = min(3 * self.settings.model.starts, self.room - len(self.z))
        is_over = (self.is_unanimous and len(self.z) == 1) or not 1e-8 < loss < 0.99 * self.loss_before_probes
        has_time = self.current_epoch + len(PROBE_WEIGHTS) < (self.trainer.max_epochs or 0)
        if is_over or not has_time or room < 1 or self.settings.model.starts == 1:
            return False
        self.before_probes = self.z, self.network.weights, self.network.edges
        self.loss_before_probes, self.schedule = loss, list(PROBE_WEIGHTS)
        best, kept = self.z[0], slice(MOST_POLISHED)
        sides = torch.eye(len(best)).to(best)
        sides = torch.cat([sides, -sides])[torch.randperm(2 * len(best))].repeat(room, 1)[:room]
        # One that has run off has no slope left to come back by, so it is brought within reach.
        rest = best.clamp(-PROBE_DISTANCE - 1, PROBE_DISTANCE + 1).repeat(room, 1)
        self.network.remesh(self.first_edges.to(best))
        weights = self.network.weights[:1].repeat(room, 1, 1, 1)
        # Where there is room for more than two probes a parameter, the others set out afresh.
        fresh = slice(2 * len(best), None)
        rest[fresh] = torch.randn(rest[fresh].shape).to(best)
        weights[fresh] = self.first_weights.to(best)[torch.arange(room)[fresh] % len(self.first_weights)]
        probes = course.space.clip(torch.where(sides == 0, rest, PROBE_DISTANCE * sides))
        self.z, self.is_held = torch.cat([self.z[kept], probes]), torch.cat([self.is_held[kept], sides != 0])
        self.network.weights = torch.cat([self.network.weights[kept], weights])
        return True

    def _weigh_outputs_by_noise(self) -> None:
        """By now the network is smooth, so its residuals show how noisy each output is."""
        shape = (-1, len(self.output_weights))
        squares = (
            self.loss.data_residuals(self.network.weights[:1], self.z[:1]).reshape(shape).square().sum(0)
        )
        variance = squares / (self.loss.data_weights.reshape(shape) != 0).sum(0)
        variance = variance + 0.03 * variance.mean() + 1e-12
        self.output_weights = self.output_weights * (variance.mean() / variance).sqrt()
