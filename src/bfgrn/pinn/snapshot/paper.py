"""The density PINN as Mircea et al. train it (section 2.2.3): a network p(x, t), Adam and four losses."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.quasirandom import SobolEngine

from bfgrn.pinn.adam import AdamSteps
from bfgrn.pinn.snapshot.data import SnapshotData, SnapshotProblem
from bfgrn.pinn.snapshot.task import SnapshotTask
from bfgrn.pinn.tangent import TangentNetwork
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.solve.ode import solve
from bfgrn.systems.conditions import Conditions
from bfgrn.training.full_batch import as_tensors

# Of the paper's box. A side over 100 times longer or shorter is measured in a unit that gives it this length.
USUAL_SIDE = 3.0


class PaperDensity(AdamSteps, SnapshotTask):
    """Points are (x, t) in the unit cube. Densities are in the data's own units, as the paper's weights assume."""

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.genes = len(blueprint["gene_scale"])
        self.network = TangentNetwork(1, self.genes + 1, 1, settings.model.width, settings.model.depth)
        self.z = nn.Parameter(torch.zeros(len(blueprint["system"]["infer"]), dtype=torch.float64))

    def initialise(self, data: SnapshotData) -> None:
        cloud, snapshots, model = data.batch.cloud, data.batch.snapshots, self.settings.model
        cells = np.vstack([snapshot.values for snapshot in snapshots])
        self.z.data = torch.tensor(cloud.space.clip(cloud.space.centre)[: len(self.z)])
        low, high = np.quantile(cells, [0.001, 0.999], axis=0)
        if model.box:
            low, high = np.outer(model.box, np.ones(self.genes)) - cloud.system.origins_of(cloud.outputs)
        self.corner, self.sides = np.r_[low, cloud.times[0]], np.r_[high - low, np.ptp(cloud.times)]
        self.units = np.where(np.abs(np.log10(self.sides / USUAL_SIDE)) > 2, self.sides / USUAL_SIDE, 1)
        self.volume, self.first = float(np.prod((high - low) / self.units[:-1])), snapshots[0].values
        times = np.array([snapshot.time for snapshot in snapshots])
        self.fractions = torch.tensor((times - cloud.times[0]) / self.sides[-1]).float()
        self.bins = _midpoints(model.bins, self.genes)
        given = self._training_set([snapshot.values for snapshot in snapshots], self.settings.seed)
        for name, value in given.items():
            self.register_buffer(name, value, persistent=False)

    def weighted_losses(self, problem: SnapshotProblem) -> dict[str, tuple[float, Tensor]]:
        terms = self._losses(problem, dict(self.named_buffers()))
        return dict(zip(terms, zip(self.settings.model.weights, terms.values(), strict=True), strict=True))

    def space_of(self, problem: SnapshotProblem) -> Any:
        return problem.cloud.space[: len(self.z)]

    def evaluate(self, data: SnapshotData) -> Result:
        problem, z = as_tensors(data.batch, self.device), self.z.detach()
        with torch.inference_mode():
            search = self.search_from(problem, z[None])
            while search.stages < 8 and not search.is_over:
                list(search.stage(30))
        own = self.space_of(data.batch).values(z.numpy())
        result = self.conclude(data, search, own)

        # The paper's measures (section 2.1.6): the loss at fresh points, and the density against the solver's.
        cloud, times = data.batch.cloud, np.array([snapshot.time for snapshot in data.batch.snapshots])
        conditions = Conditions.constant(np.tile(cloud.inputs, (len(self.first), 1, 1)), times[0])
        solved = solve(cloud.system, conditions, times, self.first[:, None], own, cloud.gene_scale, 1e-6)
        measured = [snapshot.values for snapshot in data.batch.snapshots]
        fresh = self._losses(problem, self._training_set(measured, self.settings.seed + 1))
        result.metrics["test_loss"] = sum(term.item() for term in fresh.values())
        against_solver = self._losses(
            problem, self._training_set(list(solved.states[:, :, 0].swapaxes(0, 1)), 0)
        )
        result.metrics["network_solver_mse"] = against_solver["data_loss"].item()
        return result

    def _training_set(self, populations: list[np.ndarray], seed: int) -> dict[str, Tensor]:
        model, genes = self.settings.model, self.genes
        sobol = SobolEngine(genes + 1, scramble=True, seed=seed)
        low, sides = self.corner[:-1], self.sides[:-1]
        counts = [
            np.histogramdd((cells - low) / sides, model.bins, [(0, 1)] * genes)[0].ravel() / len(cells)
            for cells in populations
        ]
        initial = sobol.draw(model.initial_points)
        # A regular grid: at random points, the integral of a sharp peak is mostly chance.
        spread = _midpoints(max(round(model.normalisation_points ** (1 / genes)), 1), genes)
        initial[:, -1] = 0
        # A fit may not know the true initial density, so the paper's normal one is fitted to the first snapshot.
        deviation = np.maximum(self.first.std(axis=0), 0.01 * sides)
        distances = (low + sides * initial[:, :-1].numpy() - self.first.mean(axis=0)) / deviation
        start = np.exp(-(distances**2).sum(axis=1) / 2) / np.prod(
            deviation / self.units[:-1] * math.sqrt(2 * math.pi)
        )

        def at_each_time(points: Tensor) -> Tensor:
            times = self.fractions.repeat_interleave(len(points))
            return torch.column_stack([points.repeat(len(self.fractions), 1), times])

        return {
            "box": torch.tensor(np.array([self.corner, self.sides])),
            "other_points": torch.cat([initial, at_each_time(self.bins), at_each_time(spread)]),
            "initial_density": torch.tensor(start).float(),
            "histograms": torch.tensor(np.concatenate(counts) * len(self.bins) / self.volume).float(),
        }

    def _losses(self, problem: SnapshotProblem, given: dict[str, Tensor]) -> dict[str, Tensor]:
        cloud, (corner, sides) = problem.cloud, given["box"]
        # Fresh points in every step, or the network would obey the PDE at a fixed few and nowhere else.
        points = torch.rand(self.settings.model.pde_points, self.genes + 1, device=corner.device)
        places = corner + sides * points
        parameters = self.space_of(problem).values(self.z)
        field = cloud.system.rates.linearise(places[:, -1:], places[:, None, :-1], parameters, cloud.inputs)
        # Eq. 5 is the derivative of p along (f, 1), plus p div f, so one tangent is enough.
        along = nn.functional.pad(field.value[:, 0], (0, 1), value=1.0) * 2 / sides * self.units[-1]
        value, slope = self.network(2 * points[None] - 1, along.float()[None])
        divergence = field.by_state().diagonal(dim1=-2, dim2=-1).sum(-1).mul(self.units[-1]).float()
        pde = slope[0, :, 0] + value[0, :, 0] * divergence  # |p| and p give the same square

        density = self.network(2 * given["other_points"][None] - 1)[0][0, :, 0].abs()
        known = [len(given["initial_density"]), len(given["histograms"])]
        initial, binned, spread = density.split([*known, len(density) - sum(known)])
        integrals = self.volume * spread.view(len(self.fractions), -1).mean(1)
        return {
            "pde_loss": pde.square().mean(),
            "initial_loss": (initial - given["initial_density"]).square().mean(),
            "data_loss": (binned - given["histograms"]).square().mean(),
            "normalisation_loss": (integrals - 1).square().mean(),
        }


def _midpoints(count: int, genes: int) -> Tensor:
    """[count ** genes, genes]: the centres of a grid over the unit cube."""
    return torch.cartesian_prod(*[(torch.arange(count) + 0.5) / count] * genes).view(-1, genes)
