"""Simulated training sets that are measured the way the user's data was."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from bfgrn.analysis.simulation import check_size, simulate
from bfgrn.data.matrices import gene_moments, is_constant, is_far
from bfgrn.data.memory import require_network
from bfgrn.data.times import clock_zero, is_at
from bfgrn.data.tracks import Tracks
from bfgrn.estimate.experiments import tracks_of
from bfgrn.messages import BfgrnError, listed, note
from bfgrn.pinn.regress.ranges import Ranges
from bfgrn.settings import Settings, override
from bfgrn.systems.kernels import Array
from bfgrn.systems.system import System
from bfgrn.training.full_batch import FullBatch

TEST_VALUES, TEST_REPEATS = 50, 20


@dataclass
class Layout:
    """What the network reads of a series: these columns, in every cell, at these times."""

    columns: list[str]
    times: list[float]
    origins: list[float] | float = 0.0  # taken off each column, since single precision cannot hold an offset

    @classmethod
    def of(cls, tracks: Tracks) -> "Layout":
        if np.isinf(tracks.times).any():
            raise BfgrnError("task=regress takes no steady states. Use task=trajectory.")
        later = np.isfinite(tracks.values[:, 1:]).any(axis=(0, 1, 2))
        if not later.any():
            raise BfgrnError("No series has a measurement after its first time point. Check data.time_key.")
        columns = sorted(np.array(tracks.columns)[later].tolist())
        values = tracks.values[..., [tracks.columns.index(name) for name in columns]]
        mean, variance = gene_moments(values.reshape(-1, len(columns)))
        origins = np.where(is_far(mean, np.sqrt(variance)) & ~is_constant(mean, variance), mean, 0)
        return cls(columns, np.unique(tracks.times).tolist(), origins.tolist())

    def features(self, tracks: Tracks) -> np.ndarray:
        """[N, T·C·O]"""
        advice = "A network reads only the genes and times that it was trained on; task=trajectory takes any."
        if missing := [name for name in self.columns if name not in tracks.columns]:
            raise BfgrnError(f"The data lacks {listed(missing)}. {advice}")
        times, is_as_long = np.array(self.times), tracks.times.shape[1] == len(self.times)
        if not is_as_long or not is_at(tracks.times, times, 1e-3 * np.abs(times - clock_zero(times))).all():
            digits = 12 if clock_zero(times) else 4
            raise BfgrnError(
                f"Each series needs the times {listed((f'{t:.{digits}g}' for t in times), 30)}. {advice}"
            )
        columns = [tracks.columns.index(name) for name in self.columns]
        values = (tracks.values[..., columns] - self.origins).reshape(len(tracks.times), -1)
        if np.isnan(values).any():
            raise BfgrnError(
                f"There are gaps in {tracks.name(int(np.isnan(values).any(axis=1).argmax()))}. {advice}"
            )
        return values


@dataclass
class Simulations:
    features: Array  # [N, F]
    parameters: Array  # [N, P]


class RegressionData(FullBatch[Simulations]):
    """`adata` sets the layout, and is given to the trained network at the end. It is never trained on."""

    def __init__(self, adata: AnnData, system: System, ranges: Ranges, settings: Settings) -> None:
        # The training set is drawn by `RegressTask.initialise`, so that `check` does not wait for it.
        super().__init__(adata, Simulations(None, None), steps=1)
        if (
            system.inputs
            or system.conditions
            or system.varies_by
            or settings.data.knockout_key
            or settings.data.transform not in ("auto", "none")
        ):
            raise BfgrnError(
                "task=regress takes no inputs, conditions, varies_by, knockouts or transforms. Use task=trajectory."
            )
        self.system, self.ranges, self.settings = system, ranges, settings
        tracks = tracks_of(adata, system, settings.data)
        self.layout = Layout.of(tracks)
        self.width = self.layout.features(tracks).shape[1]
        task, model = settings.task, settings.model
        check_size(system, task.simulations * system.cells * len(self.layout.times), "task.simulations")
        require_network(model.width, model.depth, min(model.batch_size, task.simulations), "model.batch_size")
        self.low, self.high = np.array(list(ranges.values())).T
        spans = listed(f"{name} from {low:g} to {high:g}" for name, (low, high) in ranges.items())
        note(
            f"Training on {settings.task.simulations} simulations with {spans}, "
            f"noise {settings.simulation.noise:g} and initial states as in simulation.*. "
            f"The network reads {self.width} values of each."
        )

    def drawn(self, count: int, stream: int) -> Simulations:
        """With parameters that are uniform in the ranges. The features are in single precision."""
        random = np.random.default_rng([self.settings.seed, stream])
        parameters = random.uniform(self.low, self.high, (count, len(self.low)))
        features = self.simulated(parameters, int(random.integers(2**32)))
        return Simulations(features.astype(np.float32), parameters)

    def test_set(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Features, parameters, and which parameter each row varies; the others stay at their usual values."""
        usual = [self.system.parameters.get(name, sum(span) / 2) for name, span in self.ranges.items()]
        varied = np.repeat(np.arange(len(usual)), TEST_VALUES * TEST_REPEATS)
        parameters = np.tile(np.array(usual, dtype=float), (len(varied), 1))
        for index, (name, span) in enumerate(self.ranges.items()):
            low, high = self.settings.task.test_ranges.get(name, span)
            values = np.linspace(low, high, TEST_VALUES)
            parameters[varied == index, index] = np.repeat(values, TEST_REPEATS)
        return self.simulated(parameters, self.settings.seed + 1), parameters, varied

    def simulated(self, parameters: np.ndarray, seed: int) -> np.ndarray:
        """The features [N, F] of a series for each row of `parameters`."""
        count, times = len(parameters), self.layout.times
        design = {"series": count, "times": times, "genes": self.layout.columns}
        plain = {"exact_start": False, "end_points_only": False, "snapshot_cells": None}
        values = (
            simulate(self.system, override(self.settings.simulation, design | plain), seed, parameters).X
            - self.layout.origins
        )
        return values.reshape(count, self.system.cells, len(times), -1).swapaxes(1, 2).reshape(count, -1)
