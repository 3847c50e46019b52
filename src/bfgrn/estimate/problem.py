"""The estimation problem: a system, its experiments and measurements, their noise, and the unknowns."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bfgrn.estimate.noise import NoiseModel
from bfgrn.estimate.scales import ParameterSpace
from bfgrn.solve.ode import SolverError, solve
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.formula import Formula
from bfgrn.systems.kernels import Array, namespace
from bfgrn.systems.system import System

TOLERANCE = 1e-8


@dataclass
class Evaluation:
    """The solution at one value of the unknowns, with its derivatives by each series' own D = P + F of them."""

    z: np.ndarray  # [Q], in the problem's parameter space
    start: np.ndarray  # [N, C, G]
    states: np.ndarray  # [N, T, C, G]
    predicted: np.ndarray  # [N, T, C, O]
    slopes: np.ndarray  # [N, T, C, D, O]


class Replicates(NamedTuple):
    """N series that fall into U groups, each of which has one solution."""

    group: np.ndarray  # [N]
    first: np.ndarray  # [U], a series of each group
    times: np.ndarray  # [U, T'], all those of the group
    step: np.ndarray  # [N, T], where a series' times lie among them


@dataclass
class Problem:
    """N series of C cells with G genes, seen as O outputs at T times.

    The unknowns are Q values of the system's P parameters, and F initial values in each series. Values and states
    are counted from the system's origins.
    """

    system: System
    conditions: Conditions
    outputs: list[str]
    times: Array  # [N, T]; inf is the steady state
    values: Array  # [N, T, C, O], NaN where there is no noisy measurement
    noise: NoiseModel
    names: list[str]  # [Q]
    places: Array  # [N, P], of each series' parameters among the Q
    space: ParameterSpace
    known: Array  # [N, C, G], initial states that are given as numbers; NaN elsewhere
    is_free: Array  # [N, C, G], initial states that are estimated; the rest follow the system's `start`
    never_negative: Array  # [G], unmeasured genes that are kept at or above 0
    gene_scale: Array  # [G]
    output_scale: Array  # [O]
    time_scale: float

    def evaluate(self, z: np.ndarray, guess: np.ndarray, tolerance: float = TOLERANCE) -> Evaluation:
        """`guess` [N, C, G] holds the free initial values; they are measured in units of each gene's scale."""
        parameters, by_z = self.space.values(z)[self.places], self.space.slopes(z)[self.places]
        (group, first, times, step), (cells, genes) = self._solved_once, self.free_slots
        with np.errstate(all="ignore"):
            start, by_parameter = self.initial_state(parameters, guess)
            own = np.zeros((*start.shape[:2], len(cells), start.shape[2]))
            own[:, cells, np.arange(len(cells)), genes] = (
                self.is_free[:, cells, genes] * self.gene_scale[genes]
            )
            moves = np.concatenate([(by_parameter * by_z[:, None, None]).swapaxes(-1, -2), own], axis=2)
            solution = solve(
                self.system,
                self.conditions[first],
                times,
                start[first],
                parameters[first],
                self.gene_scale,
                tolerance,
                (moves[first], by_z[first]),
            )
            assert solution.slopes is not None
            states = solution.states[group[:, None], step]
            seen = self.observe.linearise(
                self.times[..., None], states, parameters[:, None, None], self.inputs
            )
            slopes = seen.push(solution.slopes[group[:, None], step])
            slopes[..., : by_z.shape[1], :] += (seen.by_parameter * by_z[:, None, None, None]).swapaxes(
                -1, -2
            )
        return Evaluation(z, start, states, seen.value, slopes)

    def gram(self, evaluation: Evaluation) -> np.ndarray:
        """[N, O, D + 1, D + 1]: [J r]ᵀ[J r] over each series and output, for residuals r that have even noise."""
        with np.errstate(all="ignore"):
            predicted, slope = self.noise.stabilised(evaluation.predicted)
            residuals = (predicted - self._stabilised) / self.noise.spread
            rows = np.concatenate(
                [evaluation.slopes * (slope / self.noise.spread)[..., None, :], residuals[..., None, :]],
                axis=-2,
            )
            rows = np.where(np.isnan(self.values)[..., None, :], 0, rows)
            rows = np.moveaxis(rows.reshape(len(rows), -1, *rows.shape[-2:]), -1, 1)  # [N, O, T·C, D + 1]
            gram = rows.swapaxes(-1, -2) @ rows
        if not np.isfinite(gram).all():
            raise SolverError(
                "An observable or its derivative is not finite. Look for a division by zero in it."
            )
        return gram

    def with_noise(self, noise: NoiseModel) -> "Problem":
        other = copy.copy(self)  # which keeps what was worked out about the experiments
        other.noise = noise
        vars(other).pop("_stabilised", None)
        return other

    def initial_state(self, parameters: Array, guess: Array) -> tuple[Array, Array]:
        """The start [..., N, C, G], with `guess` where it is free, and its derivative by `parameters` [..., N, P]."""
        xp, inputs = namespace(guess), self.conditions.initial_inputs
        written = self.system.start.linearise(0.0, guess, parameters[..., None, :], inputs)
        is_open = xp.isnan(self.known)
        state = xp.where(self.is_free, guess, xp.where(is_open, written.value, self.known))
        return state, written.by_parameter * is_open[..., None]

    def first_guess(self, times: np.ndarray) -> np.ndarray:
        """States [N, Q, C, G] at `times` [N, Q]: straight lines through what is known of each gene."""
        genes, measured = self.system.genes, np.hstack([self.conditions.since[:, :1], self.times])
        seen = np.full((*measured.shape, *self.known.shape[1:]), np.nan)
        for index, name in enumerate(self.outputs):
            if name in genes:
                seen[:, 1:, :, genes.index(name)] = self.values[..., index]
        seen[:, 0] = self.known
        guess = np.ones((*times.shape, *seen.shape[2:])) * self.gene_scale
        is_seen = ~np.isnan(seen) & np.isfinite(measured)[..., None, None]
        for series, cell, gene in np.argwhere(is_seen.any(axis=1)):
            steps = is_seen[series, :, cell, gene]
            line = measured[series, steps].clip(min=measured[series, 0]), seen[series, steps, cell, gene]
            guess[series, :, cell, gene] = np.interp(times[series], *line)
        return guess

    def pooled(self) -> tuple["Problem", np.ndarray]:
        """The problem of the replicates' mean values, and the place in it of each series."""
        group, first, times, step = self._replicates(None)
        sums = np.zeros((2, *times.shape, *self.values.shape[2:]))
        for total, part in zip(sums, (np.nan_to_num(self.values), ~np.isnan(self.values)), strict=True):
            np.add.at(total, (group[:, None], step), part)
        means = sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
        return replace(self[first], times=times, values=means), group

    def __getitem__(self, series: np.ndarray) -> "Problem":
        """Some of the series, for a PINN, which does not read `noise`."""
        own = ("conditions", "times", "values", "places", "known", "is_free")
        return replace(self, **{name: getattr(self, name)[series] for name in own})

    @cached_property
    def observe(self) -> Formula:
        return self.system.outputs(self.outputs, from_origins=True)

    @cached_property
    def inputs(self) -> Array:
        """[N, T, C, I]"""
        return self.conditions.at(self.times)

    @cached_property
    def free_slots(self) -> tuple[np.ndarray, ...]:
        """The cell and the gene of each of the F initial values that is estimated in any series."""
        return np.nonzero(self.is_free.any(axis=0))

    @property
    def spans(self) -> Array:
        """[N, 1]"""
        return (self.times[:, -1:] - self.conditions.since[:, :1]).clip(min=0)

    @property
    def fractions(self) -> Array:
        """[N, T]: how far through its series each time lies."""
        return (self.times - self.conditions.since[:, :1]).clip(min=0) / self.spans.clip(min=1e-300)

    def at(self, fractions: Array) -> Array:
        """The times [N, Q] that lie these `fractions` [Q] of the way through each series."""
        return self.conditions.since[:, :1] + self.spans * fractions

    @cached_property
    def _stabilised(self) -> np.ndarray:
        return self.noise.stabilised(self.values)[0]

    @cached_property
    def _solved_once(self) -> Replicates:
        """Series that differ only in how they are observed, as by a gain, share their solution too."""
        return self._replicates(self.system.driving)

    def _replicates(self, names: set[str] | None) -> Replicates:
        """Series with a fixed start that are alike in these parameters and inputs, or else in all."""
        arguments, count = self.system.rates.arguments, len(self.times)
        inputs, parameters = (
            np.array([names is None or symbol.name in names for symbol in symbols], bool)
            for symbols in (arguments.inputs, arguments.parameters)
        )
        alone = np.where(self.is_free.any(axis=(1, 2)), np.arange(count), -1)
        starts = np.nan_to_num(self.known.reshape(count, -1), nan=np.inf)
        rows = np.column_stack([alone, self.conditions.keys(inputs), self.places[:, parameters], starts])
        _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        owner = np.repeat(group.ravel(), self.times.shape[1])
        step = pd.Series(self.times.ravel()).groupby(owner).rank(method="dense").to_numpy(int) - 1
        times = np.full((len(first), step.max() + 1), -np.inf)
        times[owner, step] = self.times.ravel()
        return Replicates(group.ravel(), first, np.maximum.accumulate(times, axis=1), step.reshape(count, -1))
