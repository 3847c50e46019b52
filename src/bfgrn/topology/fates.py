"""Tune a fitted circuit so that the right share of cells reaches each fate.

A cell's fate is a step function of the parameters, so gradients say little about these shares. A random search
does, and a batch of candidates costs little more than one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bfgrn.metrics.transport import subsample, wasserstein
from bfgrn.solve.rk4 import rk4
from bfgrn.topology.experiments import Experiment
from bfgrn.topology.sigmoid import SigmoidCircuit

ROUNDS = 16
CANDIDATES = 20
MOST_CELLS = 200
REACH = (0.4, 0.15)  # of the widest candidate, in each bias and in each log decay rate
RESTRAINT = 0.05  # the price of moving away from the fit, which also saw the times in between
NEAR_ENOUGH = 1.35  # times the distance between halves of the last cells


@dataclass
class Ending:
    """The first and last cells of an experiment, as scaled values."""

    first: Tensor  # [n, G]
    is_earliest: np.ndarray  # [n]: the first cells of a pseudotime span a while, and either part should do
    last: np.ndarray  # [m, G]
    levels: Tensor  # [I]
    is_alive: Tensor  # [G]
    duration: float

    @classmethod
    def of(
        cls, experiment: Experiment, values: Tensor, is_alive: Tensor, random: np.random.Generator
    ) -> Self:
        first, last = (subsample(experiment.stages[at], MOST_CELLS, random) for at in (0, -1))
        genes, inputs = values.tensor_split([is_alive.shape[1]], dim=1)
        is_earliest = np.isin(first, experiment.earliest)
        duration = float(np.ptp(experiment.times))
        levels, alive = inputs[last[0]], is_alive[last[0]]
        return cls(genes[first], is_earliest, genes[last].numpy(), levels, alive, duration)

    def distances(self, circuit: SigmoidCircuit, moves: Tensor, fastest: float) -> np.ndarray:
        """W1 to the last cells, for each of `moves` [B, 2, G] of the biases and log decay rates."""
        drive = (circuit.drive(self.levels) + moves[:, 0]).repeat_interleave(len(self.first), 0)
        speed = (circuit.decay * moves[:, 1].exp()).clamp(max=2 * fastest) * self.is_alive
        steps, start = round(fastest * self.duration) + 1, self.first.repeat(len(moves), 1)
        speed = speed.repeat_interleave(len(self.first), 0)
        ends = rk4(circuit, [0.0, self.duration], [steps], start, drive, speed)[-1]
        parts = [slice(None), *([self.is_earliest] if self.is_earliest.any() else [])]
        clouds = ends.unflatten(0, (len(moves), -1)).numpy()
        return np.mean([[wasserstein(cloud[part], self.last) for cloud in clouds] for part in parts], axis=0)


@torch.no_grad()
def balance_fates(
    circuit: SigmoidCircuit, endings: list[Ending], is_decay_free: Tensor, fastest: float
) -> tuple[SigmoidCircuit, float]:
    """`circuit` with the biases and decay rates that bring the ends nearest to the measured ones.

    Also the distance that remains, over that between halves of the last cells.
    """
    halves = np.mean([wasserstein(ending.last[::2], ending.last[1::2]) for ending in endings])
    reach = torch.stack([torch.full_like(circuit.bias, REACH[0]), REACH[1] * is_decay_free])
    # Far and near candidates in every round; the last one stays where it is.
    widths = torch.cat([torch.logspace(0, -1.3, CANDIDATES - 1), torch.zeros(1)])[:, None, None]
    best = stride = torch.zeros_like(reach)
    distance = np.mean([ending.distances(circuit, best[None], fastest) for ending in endings])
    for _ in range(ROUNDS):
        if distance <= NEAR_ENOUGH * halves:
            break
        moves = best + widths * reach * torch.randn(CANDIDATES, *reach.shape)
        moves[0] = best + stride
        distances = np.mean([ending.distances(circuit, moves, fastest) for ending in endings], axis=0)
        prices = torch.tensor(distances).float() + RESTRAINT * moves.square().mean((1, 2))
        # The next round also tries all of this round's improvements at once.
        stride = (moves - best)[prices < prices[-1]].sum(0) - (moves[prices.argmin()] - best)
        best, distance = moves[prices.argmin()], distances[prices.argmin()]
    balanced = circuit._replace(bias=circuit.bias + best[0], decay=circuit.decay * best[1].exp())
    return balanced, float(distance / (halves + 1e-9))
