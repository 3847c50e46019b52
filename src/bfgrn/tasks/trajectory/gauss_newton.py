"""The default trajectory PINN: window networks trained by Levenberg-Marquardt, many starts at once.

A step is one iteration. An epoch is one weight of the ODE loss on one mesh; between epochs the weight rises,
starts that have met or fallen behind are dropped, and poorly resolved windows are split.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bfgrn.dynamics.course import Course
from bfgrn.messages import BfgrnError, note
from bfgrn.nn.chain import solve_chain
from bfgrn.nn.windows import POINTS, WindowNetwork
from bfgrn.settings import Settings
from bfgrn.tasks.trajectory.data import CourseData
from bfgrn.tasks.trajectory.task import TrajectoryTask
from bfgrn.tasks.trajectory.window_loss import WindowLoss

ODE_WEIGHTS = (1e-3, 1e-1, 1e1, 1e3)
SETTLED = 3e-3  # an epoch ends for a start when a full step lowers its loss by less than this share
LONGEST_STEP = 1.5  # in z
SAME = 0.03  # starts this close in z and in every scaled state have met
MOST_POLISHED = 4
BATCH_BYTES = 3e8  # starts are cut to fit this much working memory
MOST_BYTES = 1.6e10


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
        self.network.edges = torch.tensor(_first_edges(course))
        count = _affordable_starts(course, len(self.network.edges) - 1, self.settings.model.starts)
        self.z = torch.tensor(course.space.starts(count, random))
        guess = course.first_guess(course.at(self.network.node_times().numpy())) / course.gene_scale
        # Unmeasured genes start at a level of their own in each start.
        is_hidden = ~np.isin(course.system.genes, course.outputs) & course.is_free[:, None]
        levels = random.lognormal(0, 0.7, (count, 1, 1, 1, len(course.gene_scale)))
        levels[0] = 1
        self.network.weights = torch.tensor(guess * np.where(is_hidden, levels, 1)).flatten(-2)
        self.output_weights = torch.tensor(1 / course.output_scale)

    def configure_optimizers(self) -> None:
        return None

    def on_train_batch_start(self, course: Course, index: int) -> int | None:
        if index == 0:
            stage = min(self.current_epoch, len(ODE_WEIGHTS) - 1)
            self.loss = WindowLoss(course, self.network, ODE_WEIGHTS[stage], self.output_weights)
            self.terms = self.loss.terms(self.network.weights, self.z)
            self.damping = self.z.new_full((len(self.z),), 1e-2 if stage else 1.0)
            self.is_settled = torch.zeros_like(self.damping, dtype=torch.bool)
        return -1 if self.is_settled.all() else None  # -1 ends the epoch

    @torch.inference_mode()
    def training_step(self, course: Course, index: int) -> None:
        weights, z, total = self.network.weights, self.z, self.terms.sum(0)
        # In proportion to the loss, damping fades as a noise-free fit closes in.
        damping = self.damping * total
        forms = self.loss.initial_form(weights, z), self.loss.window_forms(weights, z)
        is_pinned = self.is_pinned if index else torch.zeros_like(z)
        change, z_change = solve_chain(
            *forms, damping / weights[0].numel(), damping[:, None] + 1e12 * is_pinned
        )
        share = (LONGEST_STEP / z_change.abs().amax(1)).clamp(max=1)
        trial, z_free = weights + share[:, None, None, None] * change, z + share[:, None] * z_change
        z_trial = course.space.clip(z_free)
        terms = self.loss.terms(trial, z_trial)

        gain = 1 - terms.sum(0) / total
        is_better = gain > 0
        # A parameter that pushes against its bound is held there for the rest of the epoch.
        newly_pinned = (z_trial != z_free) & (z_trial == z)
        self.is_pinned = torch.maximum(is_pinned, newly_pinned.to(z))
        self.network.weights = torch.where(is_better[:, None, None, None], trial, weights)
        self.z = torch.where(is_better[:, None], z_trial, z)
        self.terms = torch.where(is_better, terms, self.terms)
        self.is_settled |= (
            ((gain.abs() < SETTLED) & (self.damping <= 1)) | (self.damping > 1e5) | ~(total > 1e-13)
        )
        self.damping = torch.where(is_better, self.damping / 4, self.damping.clamp(min=1e-2) * 10).clamp(
            1e-6, 1e6
        )

        best = self.terms.gather(1, self.terms.sum(0).nan_to_num(torch.inf).argmin().expand(3, 1))[:, 0]
        self.track(ode_loss=best[0], data_loss=best[2], initial_loss=best[1])

    @torch.inference_mode()
    def on_train_epoch_end(self) -> None:
        self._keep_distinct_starts()
        if self.current_epoch == 1:
            self._weigh_outputs_by_noise()
        model = self.settings.model
        errors = self.loss.unresolved(self.network.weights[:2], self.z[:2], self.network).amax(0)
        # The error falls as the power POINTS + 1 of a window's width.
        pieces = (errors / model.tolerance).pow(1 / (POINTS + 1)).ceil().clamp(1, 4).long()
        can_split = len(pieces) < pieces.sum() <= model.max_windows
        if can_split:
            self.network.split(pieces)
        elif self.current_epoch >= len(ODE_WEIGHTS) - 1:
            self.trainer.should_stop = True

    def on_train_end(self) -> None:
        # Copied, since tensors made in inference mode cannot be changed later.
        self.z, self.network.weights = (
            self.z[:MOST_POLISHED].clone(),
            self.network.weights[:MOST_POLISHED].clone(),
        )
        self.network.edges = self.network.edges.clone()

    def candidates(self) -> Tensor:
        return self.z

    def scaled_states(self, fractions: Tensor) -> Tensor:
        return self.network(fractions)

    def _keep_distinct_starts(self) -> None:
        """Order the starts by loss, and drop those that repeat a better one or are far behind."""
        totals = self.terms.sum(0).nan_to_num(torch.inf)
        order = totals.argsort(stable=True)
        points = torch.cat([self.z, self.network.weights.flatten(1)], 1)[order]
        repeats = (torch.cdist(points, points, p=torch.inf) < SAME).tril(-1).any(1)
        is_behind = totals[order] > (10 if self.current_epoch == 0 else 3) * totals.min() + 1e-4
        kept = order[~repeats & ~is_behind]
        self.z, self.network.weights = self.z[kept], self.network.weights[kept]

    def _weigh_outputs_by_noise(self) -> None:
        """By now the network is smooth, so its residuals show how noisy each output is."""
        shape = (-1, len(self.output_weights))
        squares = (
            self.loss.data_residuals(self.network.weights[:1], self.z[:1]).reshape(shape).square().sum(0)
        )
        variance = squares / (self.loss.data_weights.reshape(shape) != 0).sum(0)
        variance = variance + 0.03 * variance.mean() + 1e-12
        self.output_weights = self.output_weights * (variance.mean() / variance).sqrt()


def _first_edges(course: Course) -> np.ndarray:
    """About three measured times to a window, and finer ones at the start, where transients lie."""
    measured = np.isfinite(course.values).any(axis=(2, 3))
    count = int(np.clip(measured.sum(axis=1).max() // 3, 6, 48))
    by_data = np.quantile(np.r_[0, course.fractions[measured], 1], np.linspace(0, 1, count + 1))
    edges = (
        0.7 * by_data + 0.3 * np.linspace(0, 1, count + 1)
        if measured.sum(axis=1).max() > count
        else np.linspace(0, 1, count + 1)
    )
    return np.r_[0, edges[1] / 8, edges[1] / 3, edges[1:-1], 1]


def _affordable_starts(course: Course, windows: int, wanted: int) -> int:
    states = course.system.cells * len(course.gene_scale)
    needed = 8 * len(course.times) * windows * POINTS * states * (2 * states + len(course.system.infer))
    if 3 * needed > MOST_BYTES:
        raise BfgrnError(
            f"{len(course.times)} series of {states} coupled states need about {3 * needed / 1e9:.0f} GB, and the "
            f"limit is {MOST_BYTES / 1e9:.0f} GB. Fit a smaller tissue or fewer series."
        )
    count = int(np.clip(BATCH_BYTES // needed, 1, wanted))
    if count < wanted:
        note(f"Using {count} of {wanted} starts, to save memory on so large a problem.")
    return count
