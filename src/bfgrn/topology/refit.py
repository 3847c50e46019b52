"""Fit a circuit with a fixed wiring by running it through the data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from bfgrn.metrics.transport import wasserstein_loss
from bfgrn.topology.data import NetworkData
from bfgrn.topology.experiments import Experiment
from bfgrn.topology.fates import Ending, balance_fates
from bfgrn.topology.sigmoid import SigmoidCircuit
from bfgrn.topology.trainable import WEIGHT_UNIT, TrainableCircuit

STEPS_IN_ALL = 30  # solver steps over a whole experiment. No decay may be faster than one a step
WINDOW = 4  # the steps of a path that the solver runs through unaided
WINDOWS = 256  # in a batch
CELLS = 160
END_WEIGHT = 0.25  # the extra share of the last stage in the loss
NOISE = 0.3
MOST_ENDINGS = 3
FEWEST_LAST_CELLS = 10
ATTEMPTS = 3
FAR_OFF = 1.7  # times the distance between halves of the last cells
REST_WEIGHT = 0.5
SPARSITY = 1e-4
SMALLEST_WEIGHT = 0.1  # an edge that the fit has all but removed is dropped
SETTLED = 0.15


@dataclass
class FittedCircuit:
    columns: np.ndarray  # its genes and then its inputs, as columns of the `Expression`
    circuit: SigmoidCircuit  # on scaled values, and in the data's time
    converged: bool


class Refit:
    """First on short stretches of paths, which has few local minima; then, for populations, from start to end."""

    def __init__(
        self, data: NetworkData, experiments: list[Experiment], genes: list[str], edges: pd.DataFrame
    ) -> None:
        self.data, self.experiments, expression = data, experiments, data.expression
        names = pd.Index([*genes, *(name for name in expression.inputs if name in set(edges["source"]))])
        self.columns = pd.Index(expression.names).get_indexer(names)
        own, self.count = self.columns[: len(genes)], len(genes)
        self.values = torch.tensor(expression.values[:, self.columns])
        self.is_alive = torch.tensor(~expression.is_knocked[:, own])
        self.counts = torch.tensor(expression.is_measured[:, own]) & self.is_alive
        signs = torch.zeros(len(names), len(genes))
        sources, targets = names.get_indexer(edges["source"]), names.get_indexer(edges["target"])
        signs[sources, targets] = torch.tensor(edges["sign"].to_numpy()).float()

        known = torch.tensor(data.knowledge.decay[own]).float()
        longest = max(np.ptp(experiment.times) for experiment in experiments)
        gap = data.resolution.gap
        self.fastest = max(STEPS_IN_ALL / longest, 1 / gap if data.timing.kind == "tracks" else 0)
        decay = torch.full_like(known, min(0.5 / gap, self.fastest / 2))
        self.trainable = TrainableCircuit(signs, self.values.mean(0), decay, known, self.fastest)
        self.offsets = torch.zeros(1 + expression.perturbations, len(genes), requires_grad=True)
        self.perturbation = torch.tensor(expression.perturbation)
        self.paths = data.paths.draw(data.random)
        groups = [rows for rows in (self.paths.waiting(expression), *data.timing.resting) if len(rows)]
        self.resting = torch.tensor(np.array([self._sample(rows) for rows in groups]))

    @torch.enable_grad()
    def fit(self, steps: int) -> FittedCircuit:
        fitted = self._descend(lambda circuit, _: self._window_loss(circuit), steps, 0.08)
        if self.data.timing.kind == "tracks":
            return fitted
        endings = self._endings()
        attempts: list[tuple[float, FittedCircuit]] = []
        # Whether cells split between the fates is partly luck, so a fit that ends far off is run on.
        while len(attempts) < ATTEMPTS and min((ratio for ratio, _ in attempts), default=np.inf) > FAR_OFF:
            fitted, ratio = self._descend(self._population_loss, steps, 0.04), 0.0
            if endings:
                is_free = self.trainable.known_decay.isnan()
                fitted.circuit, ratio = balance_fates(fitted.circuit, endings, is_free, self.fastest)
            attempts.append((ratio, fitted))
        return min(attempts, key=lambda attempt: attempt[0])[1]

    def _sample(self, rows: np.ndarray) -> np.ndarray:
        return np.resize(self.data.random.permutation(rows), CELLS)

    def _endings(self) -> list[Ending]:
        """Of the largest experiments."""
        calm = (experiment.unperturbed(self.data.expression) for experiment in self.experiments)
        usable = [one for one in calm if len(one.times) > 1 and len(one.stages[-1]) >= FEWEST_LAST_CELLS]
        largest = sorted(usable, key=lambda one: -len(one.stages[-1]))[:MOST_ENDINGS]
        return [Ending.of(one, self.values, self.is_alive, self.data.random) for one in largest]

    def _descend(
        self, loss_of: Callable[[SigmoidCircuit, float], Tensor], steps: int, rate: float
    ) -> FittedCircuit:
        optimiser = torch.optim.Adam(
            [*self.trainable.parameters(), self.offsets], betas=(0.8, 0.95), fused=True
        )
        losses = []
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = rate * min(1, 1.5 * (1 - step / steps))
            circuit = self.trainable()
            loss = loss_of(circuit, step / steps)
            if len(self.resting):
                loss = loss + REST_WEIGHT * self._rest_loss(circuit)
            size = self.trainable.strength.sum() + self.offsets.abs().sum()
            optimiser.zero_grad()
            (loss + SPARSITY * size / self.count).backward()
            torch.nn.utils.clip_grad_norm_(self.trainable.parameters(), 1.0)
            optimiser.step()
            self.trainable.constrain()
            losses.append(loss.item())
        before, last = (part.mean() for part in np.array_split(np.resize(losses, max(steps, 5)), 5)[-2:])
        circuit = SigmoidCircuit(*(part.detach() for part in self.trainable()))
        circuit = circuit._replace(weights=circuit.weights * (circuit.weights.abs() >= SMALLEST_WEIGHT))
        return FittedCircuit(self.columns, circuit, bool(before - last < SETTLED * before))

    def _advance(
        self, circuit: SigmoidCircuit, state: Tensor, before: Tensor, after: Tensor, gaps: Tensor, steps: int
    ) -> Tensor:
        """`state` [N, G] after `gaps` [N], under the conditions that act from the rows `before` to `after`."""
        number = self.perturbation[before]
        offsets = WEIGHT_UNIT * self.offsets[number] * (number > 0)[:, None]
        drive = circuit.drive(self.values[after, self.count :]) + offsets
        # A gene that would relax within one step is as good as settled, so its speed is capped for stability.
        speed = (gaps[:, None] * circuit.decay).clamp(max=1.5 * steps) * self.is_alive[after]
        return circuit.advance(state, drive, speed, steps)

    def _rest_loss(self, circuit: SigmoidCircuit) -> Tensor:
        """How far the mean of each group of resting rows is from standing still."""
        rows = self.resting.ravel()
        state, levels = self.values[rows].tensor_split([self.count], dim=1)
        drift = circuit.rates(state.new_zeros(()), state, circuit.drive(levels), self.counts[rows].float())
        return drift.unflatten(0, self.resting.shape).mean(1).square().mean()

    def _window_loss(self, circuit: SigmoidCircuit) -> Tensor:
        stride, paths = self.data.resolution.stride, self.paths
        path, step = paths.starts(stride)
        drawn = self.data.random.permutation(len(path))[:WINDOWS]
        last = paths.rows.shape[1] - 1
        places = path[drawn, None], np.minimum(step[drawn, None] + stride * np.arange(WINDOW + 1), last)
        rows, gaps = torch.tensor(paths.rows[places].T), torch.tensor(np.diff(paths.times[places]).T).float()
        steps = int(np.clip(round(self.fastest * self.data.resolution.gap), 1, 3))
        state, states = self.values[rows[0], : self.count], []
        for before, after, gap in zip(rows, rows[1:], gaps, strict=False):
            states.append(state := self._advance(circuit, state, before, after, gap, steps))
        counts = self.counts[rows[1:]] & (gaps > 0)[..., None]
        measured = self.values[rows[1:], : self.count]
        errors = huber_loss(torch.stack(states), measured, reduction="none", delta=0.3)
        return 2 * errors[counts].mean()

    def _population_loss(self, circuit: SigmoidCircuit, progress: float) -> Tensor:
        """The squared W2 at each stage, of cells that start at the first."""
        experiment = self.experiments[self.data.random.integers(len(self.experiments))]
        drawn = [torch.tensor(self._sample(rows)) for rows in experiment.stages]
        state, distances = self.values[drawn[0], : self.count], []
        for before, after, gap in zip(drawn, drawn[1:], np.diff(experiment.times), strict=False):
            # Fading noise tips cells to both sides of a fork. Without it they settle halfway between the fates.
            size = NOISE * (1 - progress) * (state.detach().abs() + 0.02).sqrt()
            state = state + size * torch.randn_like(state)
            steps = max(1, round(self.fastest * gap))
            state = self._advance(circuit, state, before, after, torch.full((1,), gap), steps)
            distances.append(wasserstein_loss(state, self.values[after, : self.count]))
        return torch.lerp(torch.stack(distances).mean(), distances[-1], END_WEIGHT) / self.count
