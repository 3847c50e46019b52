"""Window networks trained by Levenberg-Marquardt, many starts at once.

A stage is one weight of the ODE loss on one mesh; between stages the weight rises,
starts that have met or fallen behind are dropped, and poorly resolved windows are split. If the starts do not
all end in one place, probes look for a better optimum: each holds one parameter far away, and then lets go.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bfgrn.estimate.problem import Problem
from bfgrn.messages import note
from bfgrn.pinn.damping import Iterate, Marquardt
from bfgrn.pinn.trajectory.block_solver import solve_chain
from bfgrn.pinn.trajectory.mesh import bytes_per_start, first_edges
from bfgrn.pinn.trajectory.window_loss import WindowLoss
from bfgrn.pinn.trajectory.windows import POINTS, WindowNetwork
from bfgrn.settings import Settings
from bfgrn.training.full_batch import as_tensors

ODE_WEIGHTS = (1e-3, 1e-1, 1e1, 1e3)
PROBE_WEIGHTS = (1e-1, 1e-1, 1e1, 1e3)  # the first with the probed parameter held
PROBE_DISTANCE = 3.0  # in z, from a parameter's natural size
LONGEST_STEP = 1.5  # in z
SAME = 0.03  # starts this close in z and in every scaled state have met
MOST_POLISHED = 4
SCREENED_SERIES = 3
BATCH_BYTES = 5e8  # starts are cut to fit this much working memory


class WindowSearch:
    """`problem` holds the arrays of `arrays` as tensors, on the device of `network`."""

    def __init__(self, arrays: Problem, problem: Problem, network: WindowNetwork, settings: Settings) -> None:
        self.problem, self.network, self.settings = problem, network, settings
        random, tensor = np.random.default_rng(settings.seed), problem.gene_scale.new_tensor
        network.edges = self.first_edges = tensor(first_edges(arrays))
        self.room = max(int(BATCH_BYTES // bytes_per_start(arrays)), 1)
        count = min(settings.model.starts, self.room)
        if count < settings.model.starts:
            note(f"Using {count} of {settings.model.starts} starts, to save memory on so large a problem.")
        self.z = tensor(arrays.space.starts(count, random))  # [B, Q]
        guess = arrays.first_guess(arrays.at(network.node_times().numpy(force=True))) / arrays.gene_scale
        # Unmeasured genes start at a level of their own in each start.
        is_hidden = ~np.isin(arrays.system.genes, arrays.outputs) & arrays.is_free[:, None]
        levels = random.lognormal(0, 0.7, (count, 1, 1, 1, len(arrays.gene_scale)))
        levels[0] = 1
        network.weights = self.first_weights = tensor(guess * np.where(is_hidden, levels, 1)).flatten(-2)
        self.output_weights = 1 / problem.output_scale
        self.schedule = list(ODE_WEIGHTS)
        self.is_held = torch.zeros_like(self.z, dtype=torch.bool)
        self.is_unanimous, self.is_over = True, False
        self.loss_before_probes = torch.inf
        self.stages = 0
        self._screen(arrays)

    def _screen(self, arrays: Problem) -> None:
        """Of many series that were treated alike, a few are enough to show which starts end in one place."""
        keys = np.hstack([arrays.conditions.keys()[:, 1:], arrays.places])
        kinds = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        fullest = np.argsort(np.isnan(arrays.values).sum(axis=(1, 2, 3)), kind="stable")
        few = np.sort(fullest[pd.Series(kinds[fullest]).groupby(kinds[fullest]).cumcount() < SCREENED_SERIES])
        # Unmeasured genes are found together with the parameters, so those alone would be no start.
        if (
            len(self.z) == 1
            or 2 * len(few) > len(kinds)
            or not set(arrays.system.genes) <= set(arrays.outputs)
        ):
            return
        sample = as_tensors(arrays[few], self.z.device)
        search = WindowSearch(arrays[few], sample, WindowNetwork().to(self.z.device), self.settings)
        list(search.stage(self.settings.model.steps))
        self.z, self.is_unanimous = search.z[: self.room], search.is_unanimous
        self.is_held = torch.zeros_like(self.z, dtype=torch.bool)
        self.network.weights = self.first_weights[:1].repeat(len(self.z), 1, 1, 1)

    @property
    def best_z(self) -> Tensor:
        best = self.search.best
        return best.z[best.loss.argmin()]

    def stage(self, steps: int) -> Iterator[dict[str, Tensor]]:
        self.loss = WindowLoss(self.problem, self.network, self.z, self.schedule[0], self.output_weights)
        weights = self.network.weights
        self.search = Marquardt(
            Iterate(weights, self.z, self.loss.terms(weights, self.z)), 0.1 if self.stages else 1.0
        )
        for _ in range(steps):
            if self.search.is_done:
                break
            self._step()
            best = self.search.best
            ode, initial, data = best.terms.index_select(0, best.loss.argmin())[0]
            yield {"ode_loss": ode, "data_loss": data, "initial_loss": initial}
        self._keep_distinct_starts()
        if self.stages == 1:
            self._weigh_outputs_by_noise()
        was_split = self._split_windows()
        if len(self.schedule) > 1:
            del self.schedule[0]
        else:
            self.is_over = not was_split and not self._send_probes()
        self.stages += 1

    def conclude(self) -> Tensor:
        """Leave the best few starts in the network, and give their parameters."""
        # The probes' coarser mesh may have lost the best start.
        if self.search.best.loss.min() > 1.01 * self.loss_before_probes:
            self.z, self.network.weights, self.network.edges = self.before_probes
        # Copied, since tensors made in inference mode cannot be changed later.
        self.network.weights = self.network.weights[:MOST_POLISHED].clone()
        self.network.edges = self.network.edges.clone()
        return self.z[:MOST_POLISHED].clone()

    def _step(self) -> None:
        (weights, z, _), damping = self.search.current, self.search.damping
        forms = self.loss.initial_form(weights, z), self.loss.window_forms(weights, z)
        z_damping = damping[:, None] + 1e12 * self.is_held
        change, z_change = solve_chain(*forms, damping / weights[0].numel(), z_damping, self.problem.places)
        share = (LONGEST_STEP / z_change.abs().amax(1)).clamp(max=1)
        weights, z_free = weights + share[:, None, None, None] * change, z + share[:, None] * z_change
        z_new = self.problem.space.clip(z_free)
        # A parameter that pushes against its bound is held there for the rest of the stage.
        self.is_held = self.is_held | ((z_new != z_free) & (z_new == z))
        self.search.consider(Iterate(weights, z_new, self.loss.terms(weights, z_new)))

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
        tolerance = self.settings.model.tolerance * (1 if self.stages else 30)
        pieces = (errors / tolerance).pow(1 / (POINTS + 1)).ceil().clamp(1, 4).long()
        if not len(pieces) < pieces.sum() <= self.settings.model.max_windows:
            return False
        self.network.split(pieces)
        return True

    def _send_probes(self) -> bool:
        """Add probes around the best start, unless the search is over."""
        problem, loss = self.problem, self.search.best.loss.min().item()
        room = min(3 * self.settings.model.starts, self.room - len(self.z))
        is_over = (self.is_unanimous and len(self.z) == 1) or not 1e-8 < loss < 0.99 * self.loss_before_probes
        has_time = self.stages + len(PROBE_WEIGHTS) < (self.settings.trainer.max_epochs or 0)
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
        probes = problem.space.clip(torch.where(sides == 0, rest, PROBE_DISTANCE * sides))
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
