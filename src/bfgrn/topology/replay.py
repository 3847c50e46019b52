"""Solve the exported system from the first cells of each experiment, and compare it with what followed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bfgrn.metrics.transport import subsample, wasserstein
from bfgrn.solve.ode import solve
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.system import System
from bfgrn.topology.experiments import Experiment
from bfgrn.topology.expression import Expression

MOST_CELLS = 400
MOST_POPULATIONS = 8
MOST_TRACKS = 200
SPLITS = 5
LEAST_EXPLAINED = 0.5
LARGEST_RATIO = 2.0


@dataclass
class Replay:
    """One experiment, measured and simulated, on the system's scale."""

    times: np.ndarray  # [T]
    measured: list[np.ndarray]  # T × [cells, G]
    simulated: np.ndarray  # [N, T, G]
    inputs: np.ndarray  # [N, I], doses last

    @property
    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Measured and simulated, [T, G] each."""
        return np.array([cells.mean(axis=0) for cells in self.measured]), self.simulated.mean(axis=0)

    def scaled(self, factors: np.ndarray) -> "Replay":
        """With each gene multiplied by its one of `factors` [G]."""
        return Replay(
            self.times, [cells * factors for cells in self.measured], self.simulated * factors, self.inputs
        )


def replay(
    system: System, expression: Expression, experiments: list[Experiment], random: np.random.Generator
) -> tuple[System, list[Replay]]:
    """The system with a dose for each knockout, and its replays. It knows nothing of unknown perturbations."""
    names = pd.Index(expression.names)
    genes, inputs = names.get_indexer(system.genes), names.get_indexer(system.inputs)
    is_dosed = expression.is_knocked[:, genes].any(axis=0)
    if is_dosed.any():
        system = system.replace(dosed=tuple(np.array(system.genes, dtype=object)[is_dosed]))
    calm = [part for experiment in experiments if len((part := experiment.unperturbed(expression)).times) > 1]
    calm = calm or experiments
    most = MOST_TRACKS if len(calm[0].stages[0]) == 1 else MOST_POPULATIONS
    calm = [calm[at] for at in subsample(np.arange(len(calm)), most, random)]

    firsts = [subsample(experiment.stages[0], MOST_CELLS, random) for experiment in calm]
    owner = np.repeat(np.arange(len(calm)), [len(rows) for rows in firsts])
    lasts = np.array([experiment.stages[-1][0] for experiment in calm])[owner]
    doses = ~expression.is_knocked[np.ix_(lasts, genes[is_dosed])]
    conditions = np.hstack([expression.in_data_units(lasts, inputs), doses])
    steps = np.arange(max(len(experiment.times) for experiment in calm))
    times = np.array([(e.times - e.times[0]).take(steps, mode="clip") for e in calm])[owner]
    start = expression.in_data_units(np.concatenate(firsts), genes)
    treated = Conditions.constant(conditions[:, None])
    states = solve(
        system, treated, times, start[:, None], system.values(), expression.span[genes], 1e-5
    ).states
    return system, [
        Replay(
            experiment.times,
            [expression.in_data_units(rows, genes) for rows in experiment.stages],
            states[owner == at, : len(experiment.times), 0],
            conditions[owner == at],
        )
        for at, experiment in enumerate(calm)
    ]


def score_replays(replays: list[Replay], are_tracks: bool, random: np.random.Generator) -> dict[str, float]:
    """How much of the change since the start the simulation explains; for populations, how near it ends too."""
    means = [replay.means for replay in replays]
    missed = sum(np.square(measured - simulated)[1:].sum() for measured, simulated in means)
    change = sum(np.square(measured - measured[0])[1:].sum() for measured, _ in means)
    metrics = {"circuit_explained": 1 - missed / change if change else 0.0}
    fits = metrics["circuit_explained"] >= LEAST_EXPLAINED
    if not are_tracks:
        simulated, unchanged, halves = np.mean([_end_distances(replay, random) for replay in replays], axis=0)
        metrics |= {"end_w1": simulated, "end_w1_unchanged": unchanged, "end_w1_halves": halves}
        metrics["end_w1_ratio"] = simulated / halves if halves else np.nan
        fits &= not metrics["end_w1_ratio"] > LARGEST_RATIO
    return metrics | {"fits_data": float(fits)}


def _end_distances(replay: Replay, random: np.random.Generator) -> tuple[float, float, float]:
    """W1 to the last cells: from the simulation, from the first cells, and between halves of themselves."""
    last = subsample(replay.measured[-1], MOST_CELLS, random)
    splits = (np.array_split(random.permutation(last), 2) for _ in range(SPLITS))
    halves = float(np.mean([wasserstein(one, other) for one, other in splits])) if len(last) > 1 else 0.0
    return wasserstein(replay.simulated[:, -1], last), wasserstein(replay.simulated[:, 0], last), halves
