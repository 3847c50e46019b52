"""What a trained network says by itself, beside the solver's solution."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bfgrn.estimate.problem import Problem
from bfgrn.solve.ode import SolverError, solve

GRID = np.linspace(0, 1, 100)
ROUGH = 1e-6  # the tolerance of solutions that are only compared with the network
AGREES = 0.02  # a network this close to the solver, relative to the genes' sizes, has solved the ODE


@dataclass
class NetworkFit:
    """What training left: B starts, the best first."""

    problem: Problem
    z: np.ndarray  # [B, Q]
    states: Callable[[np.ndarray], np.ndarray]  # fractions of each series, [K] or [N, K], to [B, N, K, C, G]

    def starts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The parameters and the initial states of each, for the polish."""
        return list(zip(self.z, self.states(GRID[:1])[:, :, 0], strict=True))

    def gap(self, z: np.ndarray, start: np.ndarray) -> float:
        """How far the network is from the solution at `z` and `start`, relative to the genes' sizes."""
        misses = self.states(GRID)[0] - self._solved(z, start, ROUGH)
        return float(np.sqrt(np.mean((misses / self.problem.gene_scale) ** 2)))

    def measures(self) -> dict[str, float]:
        """Two of the paper's measures (section 2.1.6), for the network's own estimates, in the user's units."""
        problem, curves, step = self.problem, self.states(GRID)[0], 2e-4
        parameters = problem.space.values(self.z[0])[problem.places]
        start = problem.initial_state(parameters, curves[:, 0])[0]
        fresh, parameters = (GRID[1:] + GRID[:-1]) / 2, parameters[:, None, None]
        before, after = (self.states(fresh + shift)[0] for shift in (-step, step))
        slopes = (after - before) / (
            2 * step * np.where(problem.spans > 0, problem.spans, np.nan)[..., None, None]
        )
        times = problem.at(fresh)
        with np.errstate(all="ignore"):
            rates = problem.system.rates(
                times[..., None], (before + after) / 2, parameters, problem.conditions.at(times)
            )
            seen = problem.observe(
                problem.times[..., None], self.states(problem.fractions)[0], parameters, problem.inputs
            )
        terms = slopes - rates, curves[:, 0] - start, seen - problem.values
        measures = {"test_loss": sum(np.nanmean(term**2) for term in terms)}
        with suppress(SolverError):
            measures["network_solver_mse"] = np.mean((curves - self._solved(self.z[0], start, 1e-8)) ** 2)
        return measures

    def _solved(self, z: np.ndarray, start: np.ndarray, tolerance: float) -> np.ndarray:
        problem = self.problem
        parameters = problem.space.values(z)[problem.places]
        return solve(
            problem.system,
            problem.conditions,
            problem.at(GRID),
            start,
            parameters,
            problem.gene_scale,
            tolerance,
        ).states
