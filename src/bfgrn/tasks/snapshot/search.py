"""Levenberg-Marquardt on the unknowns of a cloud: first rough matching from many starts, then fine matching."""

import torch
from torch import Tensor

from bfgrn.dynamics.stepping import fastest_rate, step_counts
from bfgrn.messages import BfgrnError
from bfgrn.nn.marquardt import Marquardt, Point
from bfgrn.tasks.snapshot.data import SnapshotProblem
from bfgrn.tasks.snapshot.matching import Matching, initial_draws

ROUGH_PARTICLES = 64
FINE_STARTS = 2
NUDGE = 1e-6  # in z, for finite differences
LONGEST_STEP = 1.0
SETTLED = 0.05  # a fall in χ² below this ends the fine matching


class CloudSearch:
    """Call `begin_stage`, then `step` until `is_stage_done`, then `end_stage`, until that returns true."""

    def __init__(self, problem: SnapshotProblem, starts: Tensor, particles: int, seed: int) -> None:
        self.problem, self.cloud = problem, problem.cloud
        self.z = starts  # [B, D], the best first
        self.particles, self.seed = particles, seed
        self.matching = Matching(self.cloud, problem.snapshots, seed)
        self.free = (~problem.is_fixed).nonzero()[:, 0]
        self.stage = 0
        self.steps = step_counts(self.cloud.times, 0.0)
        self.converged = False

    def begin_stage(self) -> None:
        if self.stage == 1:
            # Moments cannot tell the kinds of noise apart, and one that they drove to zero has no slope left.
            spreads = len(self.cloud.system.infer) + len(self.cloud.gene_scale)
            self.z = torch.cat([self.z[:, :spreads], self.z[:, spreads:].clamp(min=-0.5)], 1)
        self.draws = initial_draws(
            self.problem.shapes, self.particles if self.stage else ROUGH_PARTICLES, self.seed
        )
        self._size_steps()
        if self.stage:
            self.matching.reweigh(*self.outputs(self.z[:1]))
        self.search = Marquardt(
            self._point(self.z), 1e-2 if self.stage else 0.3, most_uphill=0, tolerance=0.05
        )
        self.gain = torch.full_like(self.search.caution, torch.inf)

    def step(self) -> None:
        residuals, z, _ = self.search.best
        jacobian = self.jacobian(z, residuals)
        gradient = (jacobian @ residuals[..., None])[..., 0]
        space = self.cloud.space
        at_bound = torch.where(gradient > 0, (z <= space.low)[:, self.free], (z >= space.high)[:, self.free])
        damping = self.search.damping[:, None] + 1e20 * at_bound
        change = -torch.linalg.solve_ex(jacobian @ jacobian.mT + torch.diag_embed(damping), gradient).result
        # Each unknown is limited by itself: a spread that is heading for zero must not hold back the rest.
        trial = self._point(
            space.clip(z.index_add(1, self.free, change.nan_to_num().clamp(-LONGEST_STEP, LONGEST_STEP)))
        )
        self.gain = torch.where(self.search.caution <= 1, -(gradient * change).sum(1), self.gain)
        self.search.consider(trial)

    @property
    def is_stage_done(self) -> Tensor:
        if not self.stage:
            return self.search.is_done
        return ((self.gain < SETTLED) | (self.search.caution > 1e3) | self.search.is_hopeless).all()

    def end_stage(self) -> bool:
        """Order the starts and drop the worst. True once new weights and steps no longer move the estimate."""
        best = self.search.best
        if not best.loss.isfinite().any():
            raise BfgrnError(
                "The system blows up from every start that was tried. Check its decay terms, or add bounds."
            )
        order = best.loss.argsort(stable=True)
        z, loss = best.z[order], best.loss[order]
        parameters = z[:, : len(self.cloud.system.infer)]
        repeats = (torch.cdist(parameters, parameters, p=torch.inf) < 0.1).tril(-1).any(1)
        is_behind = loss > (loss[0] + 30 if self.stage else 3 * loss[0] + 1e-3)
        moved = (
            (best.weights[order[0]] - self._point(self.z[:1]).weights[0]).square().sum()
            if self.stage
            else torch.inf
        )
        self.z, self.losses = (
            z[~repeats & ~is_behind][:FINE_STARTS],
            loss[~repeats & ~is_behind][:FINE_STARTS],
        )
        self.converged = bool(self.stage and self.is_stage_done and (moved < 10 or self.stage >= 3))
        self.stage += 1
        return self.converged

    def run(self, stages: int, steps: int) -> None:
        for _ in range(stages):
            self.begin_stage()
            for _ in range(steps):
                self.step()
                if self.is_stage_done:
                    break
            if self.end_stage():
                return

    def outputs(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The particles' noise-free outputs [T, B, Q, M, O], and the measurement noise [B, O]."""
        unknowns = self.cloud.unpack(z)
        return self.cloud.seen(
            unknowns, self.cloud.states(unknowns, self.draws, self.steps, self.kicks)
        ), unknowns.noise

    def residuals(self, z: Tensor) -> Tensor:
        """[B, R]"""
        match = self.matching.fine if self.stage else self.matching.rough
        batch = max(
            1, 100_000 // (len(self.cloud.inputs) * self.draws.numel())
        )  # stays in the processor's cache
        return torch.cat([match(*self.outputs(part)) for part in z.split(batch)])

    def jacobian(self, z: Tensor, residuals: Tensor) -> Tensor:
        """[B, free unknowns, R]. The same draws serve every nudge, so the differences are smooth."""
        nudged = z[:, None] + NUDGE * torch.eye(z.shape[1], dtype=z.dtype, device=z.device)[self.free]
        changed = self.residuals(nudged.flatten(0, 1)).unflatten(0, nudged.shape[:2])
        return ((changed - residuals[:, None]) / NUDGE).nan_to_num(0, 0, 0)

    def redraw(self, seed: int) -> None:
        """Other particles and other kicks, to see what is owed to the ones that were used."""
        self.draws = initial_draws(self.problem.shapes, len(self.draws), seed)
        self._draw_kicks(seed)

    def _point(self, z: Tensor) -> Point:
        residuals = self.residuals(z)
        return Point(residuals, z, residuals.square().sum(1, keepdim=True))

    def _size_steps(self) -> None:
        """Steps short enough for the current estimates, judged along a few of their particles' paths."""
        unknowns, few = self.cloud.unpack(self.z), self.draws[:16]
        for _ in range(2):  # the first paths may have been taken in steps that were too long
            self._draw_kicks(self.seed)
            states = self.cloud.states(unknowns, few, self.steps, self.kicks[:, :16])
            states = torch.where(states.abs() < 100 * self.cloud.gene_scale, states, states[:1])
            rate = fastest_rate(
                self.cloud.system, self.cloud.clock(states), states, *self.cloud.arguments(unknowns)
            )
            steps, self.steps = self.steps, step_counts(self.cloud.times, rate)
            if steps == self.steps:
                break
        self._draw_kicks(self.seed)

    def _draw_kicks(self, seed: int) -> None:
        count = sum(self.steps) if self.cloud.has_intrinsic_noise else 0
        shape = (count, -(-len(self.draws) // 2), self.draws.shape[1])
        half = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(self.draws)
        self.kicks = torch.stack([half, -half], 2).flatten(1, 2)[:, : len(self.draws)]
