"""Levenberg-Marquardt on the unknowns of a cloud: first rough matching from many starts, then fine matching."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from bfgrn.estimate.particles import Unknowns
from bfgrn.messages import BfgrnError
from bfgrn.pinn.damping import Iterate, Marquardt
from bfgrn.pinn.snapshot.data import SnapshotProblem
from bfgrn.pinn.snapshot.matching import Matching, initial_draws
from bfgrn.solve.ode import SolverError, step_times
from bfgrn.solve.rk4 import fastest_rate, step_counts
from bfgrn.systems.conditions import Conditions

ROUGH_PARTICLES = 64
FINE_STARTS = 2
FEWEST_NUDGES = 6  # in a batch, each of which also steps the cloud that is not nudged
NUDGE = 1e-6  # in z, for finite differences
LONGEST_STEP = 1.0
SETTLED = 0.05  # a fall in χ² below this ends the fine matching
ALIKE = 0.1  # in z: starts whose parameters are this close have found the same optimum
BATCH_VALUES = 100_000  # states that are stepped at once, which stay in the processor's cache


class CloudSearch:
    """A stage weighs the residuals anew, and then takes steps until they gain nothing."""

    def __init__(self, problem: SnapshotProblem, starts: Tensor, particles: int, seed: int) -> None:
        self.problem, self.cloud = problem, problem.cloud
        self.z = starts  # [B, D], the best first
        self.particles, self.seed = particles, seed
        self.matching = Matching(self.cloud, problem.snapshots, seed)
        self.free = (~problem.is_fixed).nonzero()[:, 0]
        self.stages = 0
        self.steps = step_counts(self.cloud.stops, 0.0)
        self.is_over = False

    @property
    def best_z(self) -> Tensor:
        return self.z[0]

    def stage(self, steps: int) -> Iterator[dict[str, Tensor]]:
        self._begin_stage()
        for _ in range(steps):
            self._step()
            yield {"loss": self.marquardt.best.loss.min().clamp(max=1e300)}
            if not self._plan_step():
                break
        self._end_stage()

    def _begin_stage(self) -> None:
        if self.stages == 1:
            # Moments cannot tell the kinds of noise apart, and one that they drove to zero has no slope left.
            spreads = len(self.cloud.system.infer) + len(self.cloud.gene_scale)
            self.z = torch.cat([self.z[:, :spreads], self.z[:, spreads:].clamp(min=-0.5)], 1)
        count = self.particles if self.stages else ROUGH_PARTICLES
        self.draws = initial_draws(self.problem.shapes, count, self.seed)
        self._size_steps()
        if self.stages:
            self.matching.reweigh(*self.outputs(self.z[:1]))
        strength = 1e-2 if self.stages else 0.3
        self.marquardt = Marquardt(self._point(self.z), strength, most_uphill=0, tolerance=0.05)
        self.gain = torch.full_like(self.marquardt.strength, torch.inf)
        self.jacobians: dict[int, Tensor] = {}
        self.due = list(range(len(self.z)))  # the starts whose Jacobian the next step takes anew
        self.has_moved = torch.zeros_like(self.marquardt.is_settled)  # since its Jacobian was taken

    def _step(self) -> None:
        residuals, z, _ = self.marquardt.best
        if self.due:
            fresh = self.jacobian(torch.stack([z[start] for start in self.due]))
            self.jacobians |= dict(zip(self.due, fresh, strict=True))
        jacobian = torch.stack(list(self.jacobians.values()))
        gradient = (jacobian @ residuals[..., None])[..., 0]
        space = self.cloud.space
        at_bound = torch.where(gradient > 0, (z <= space.low)[:, self.free], (z >= space.high)[:, self.free])
        damping = self.marquardt.damping[:, None] + 1e20 * at_bound
        change = -torch.linalg.solve_ex(jacobian @ jacobian.mT + torch.diag_embed(damping), gradient).result
        # Each unknown is limited by itself: a spread that is heading for zero must not hold back the rest.
        step = change.nan_to_num().clamp(-LONGEST_STEP, LONGEST_STEP)
        self.gain = torch.where(self.marquardt.strength <= 1, -(gradient * change).sum(1), self.gain)
        self.marquardt.consider(self._point(space.clip(z.index_add(1, self.free, step))))
        self.has_moved |= (self.marquardt.best.z != z).any(1)

    def _plan_step(self) -> bool:
        """Whether the stage needs another step. Starts that stood still, or are done, keep their Jacobians."""
        is_done = self._is_done() if self.stages else self.marquardt.is_done
        self.due = (self.has_moved & ~is_done).nonzero()[:, 0].tolist()
        self.has_moved &= is_done
        return not is_done.all()

    def _end_stage(self) -> None:
        """Order the starts and drop the worst. It is over once new weights no longer move the estimate."""
        best = self.marquardt.best
        if not best.loss.isfinite().any():
            raise BfgrnError(
                "The system blows up from every start that was tried. Check its decay terms, or add bounds."
            )
        order = best.loss.argsort(stable=True)
        z, loss = best.z[order], best.loss[order]
        is_behind = loss > (loss[0] + 30 if self.stages else 3 * loss[0] + 1e-3)
        if self.stages:
            moved = (best.weights[order[0]] - self.residuals(self.z[:1])[0]).square().sum()
            self.is_over = bool(self._is_done().all() and (moved < 10 or self.stages >= 3))
        is_kept = ~self._is_repeat()[order] & ~is_behind
        self.z, self.losses = z[is_kept][:FINE_STARTS], loss[is_kept][:FINE_STARTS]
        self.stages += 1

    def outputs(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The particles' noise-free outputs [T, B, Q, M, O], and the measurement noise [B, O]."""
        unknowns = self.cloud.unpack(z)
        states = self.cloud.states(unknowns, self.draws, self.steps, self.kicks)
        return self.cloud.seen(unknowns, states), unknowns.noise

    def residuals(self, z: Tensor) -> Tensor:
        """[B, R]"""
        match = self.matching.fine if self.stages else self.matching.rough
        return torch.cat([match(*self.outputs(part)) for part in z.split(self._batch)])

    def jacobian(self, z: Tensor) -> Tensor:
        """[B, free unknowns, R] at `z` [B, D]. The same draws serve every nudge, so the differences are smooth."""
        nudged = z[:, None] + NUDGE * torch.eye(z.shape[1], dtype=z.dtype, device=z.device)[self.free]
        if self.stages:
            changes = torch.stack([self._fine_changes(*start) for start in zip(z, nudged, strict=True)])
        else:
            rows = torch.cat([z[:, None], nudged], 1)
            residuals = self.residuals(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
            changes = residuals[:, 1:] - residuals[:, :1]
        return (changes / NUDGE).nan_to_num(0, 0, 0)

    def redraw(self, seed: int) -> None:
        """Other particles and other kicks, to see what is owed to the ones that were used."""
        self.draws = initial_draws(self.problem.shapes, len(self.draws), seed)
        self._draw_kicks(seed)

    def _fine_changes(self, z: Tensor, nudged: Tensor) -> Tensor:
        """[free unknowns, R]: how the residuals change from `z` [D] to each row of `nudged`."""
        # The measurement noises come last, and move no particle.
        moving, blurring = nudged.tensor_split([-len(self.cloud.outputs)])
        batches = []
        for part in moving.split(max(self._batch, FEWEST_NUDGES)):
            seen, noise = self.outputs(torch.cat([z[None], part]))
            batches.append(self.matching.fine(seen, noise, are_nudges=True))
        noise = self.cloud.unpack(torch.cat([z[None], blurring])).noise
        batches.append(self.matching.fine(seen[:, :1], noise))
        return torch.cat([residuals[1:] - residuals[0] for residuals in batches])

    @property
    def _batch(self) -> int:
        return max(1, BATCH_VALUES // (len(self.cloud.inputs) * self.draws.numel()))

    def _is_repeat(self) -> Tensor:
        """[B]: whether a better start has much the same parameters."""
        best = self.marquardt.best
        parameters, rank = best.z[:, : len(self.cloud.system.infer)], best.loss.argsort(stable=True).argsort()
        return ((torch.cdist(parameters, parameters, p=torch.inf) < ALIKE) & (rank < rank[:, None])).any(1)

    def _is_done(self) -> Tensor:
        """[B], in fine matching."""
        is_stuck = (self.marquardt.strength > 1e3) | self.marquardt.is_hopeless
        return (self.gain < SETTLED) | is_stuck | self._is_repeat()

    def _point(self, z: Tensor) -> Iterate:
        residuals = self.residuals(z)
        return Iterate(residuals, z, residuals.square().sum(1, keepdim=True))

    def _size_steps(self) -> None:
        """Steps short enough for the current estimates, judged along a few of their particles' paths."""
        unknowns, few = self.cloud.unpack(self.z), self.draws[:16]
        if self.cloud.system.is_forced:
            self._stop_at_turns(unknowns)
        for _ in range(2):  # the first paths may have been taken in steps that were too long
            self._draw_kicks(self.seed)
            states = self.cloud.states(unknowns, few, self.steps, self.kicks[:, :16])
            states = torch.where(states.abs() < 100 * self.cloud.gene_scale, states, states[:1])
            clock = self.cloud.clock(states)
            rate = fastest_rate(self.cloud.system, clock, states, *self.cloud.arguments(unknowns))
            steps, self.steps = self.steps, step_counts(self.cloud.stops, rate)
            if steps == self.steps:
                break
        self._draw_kicks(self.seed)

    def _stop_at_turns(self, unknowns: Unknowns) -> None:
        """Even steps could pass over a pulse, so they also end wherever the solver's do."""
        cloud, origin = self.cloud, self.cloud.stops[0]
        start = cloud.start(unknowns, 0 * self.draws[:1])[0, :, 0].numpy(force=True)
        conditions = Conditions.constant(cloud.inputs[:, None].numpy(force=True), origin)
        parameters, scale = unknowns.parameters[0].numpy(force=True), cloud.gene_scale.numpy(force=True)
        with suppress(SolverError):
            turns = step_times(cloud.system, conditions, cloud.times[-1], start, parameters, scale)
            cloud.stops = np.union1d(np.maximum(cloud.times, origin), turns).tolist()
            self.steps = step_counts(cloud.stops, 0.0)

    def _draw_kicks(self, seed: int) -> None:
        count = sum(self.steps) if self.cloud.has_intrinsic_noise else 0
        shape = (count, -(-len(self.draws) // 2), self.draws.shape[1])
        half = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(self.draws)
        self.kicks = torch.stack([half, -half], 2).flatten(1, 2)[:, : len(self.draws)]
