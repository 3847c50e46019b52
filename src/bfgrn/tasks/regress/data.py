"""Simulated training sets that are measured the way the user's data was."""

from dataclasses import dataclass

import numpy as np
import torch
from anndata import AnnData
from pytorch_lightning import LightningDataModule
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from bfgrn.data.tracks import Tracks
from bfgrn.dynamics.simulation import simulate
from bfgrn.dynamics.system import System
from bfgrn.messages import BfgrnError, listed, note, suggest
from bfgrn.settings import Settings, override
from bfgrn.tasks.trajectory.data import tracks_of

TEST_VALUES, TEST_REPEATS = 50, 20


@dataclass
class Layout:
    """What the network reads of a series: these columns, in every cell, at these times."""

    columns: list[str]
    times: list[float]

    @classmethod
    def of(cls, tracks: Tracks) -> "Layout":
        later = np.isfinite(tracks.values[:, 1:]).any(axis=(0, 1, 2))
        if not later.any():
            raise BfgrnError("No series has a measurement after its first time point. Check data.time_key.")
        return cls(sorted(np.array(tracks.columns)[later].tolist()), np.unique(tracks.times).tolist())

    def features(self, tracks: Tracks) -> np.ndarray:
        """[N, T·C·O]"""
        advice = "A network reads only the genes and times that it was trained on; task=trajectory takes any."
        if missing := [name for name in self.columns if name not in tracks.columns]:
            raise BfgrnError(f"The data lacks {listed(missing)}. {advice}")
        if tracks.times.shape[1] != len(self.times) or not np.allclose(
            tracks.times, self.times, rtol=1e-3, atol=0
        ):
            raise BfgrnError(
                f"Each series needs the times {listed((f'{t:.4g}' for t in self.times), 30)}. {advice}"
            )
        values = tracks.values[..., [tracks.columns.index(name) for name in self.columns]].reshape(
            len(tracks.times), -1
        )
        if np.isnan(values).any():
            raise BfgrnError(
                f"There are gaps in {tracks.name(int(np.isnan(values).any(axis=1).argmax()))}. {advice}"
            )
        return values


class RegressionData(LightningDataModule):
    """`adata` sets the layout, and is given to the trained network at the end. It is never trained on."""

    def __init__(
        self, adata: AnnData, system: System, ranges: dict[str, tuple[float, float]], settings: Settings
    ) -> None:
        super().__init__()
        if system.inputs or settings.data.knockout_key or settings.data.transform not in ("auto", "none"):
            raise BfgrnError("task=regress takes no inputs, knockouts or transforms. Use task=trajectory.")
        self.adata, self.system, self.ranges, self.settings = adata, system, ranges, settings
        tracks = tracks_of(adata, system, settings.data)
        self.layout = Layout.of(tracks)
        self.width = self.layout.features(tracks).shape[1]
        self.low, self.high = np.array(list(ranges.values())).T
        spans = listed(f"{name} from {low:g} to {high:g}" for name, (low, high) in ranges.items())
        note(
            f"Training on {settings.task.simulations} simulations with {spans}, "
            f"noise {settings.simulation.noise:g} and initial states as in simulation.*. "
            f"The network reads {self.width} values of each."
        )

    def simulate_training_set(self) -> None:
        self.features, self.targets = self.drawn(self.settings.task.simulations, stream=1)

    def drawn(self, count: int, stream: int) -> tuple[np.ndarray, np.ndarray]:
        """Features [count, F] of simulations, and their parameters [count, P], uniform in the ranges."""
        random = np.random.default_rng([self.settings.seed, stream])
        parameters = random.uniform(self.low, self.high, (count, len(self.low)))
        return self.simulated(parameters, int(random.integers(2**32))), parameters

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
        design = {"series": len(parameters), "times": self.layout.times, "genes": self.layout.columns}
        settings = override(
            self.settings.simulation,
            design | {"exact_start": False, "end_points_only": False, "snapshot_cells": None},
        )
        values = simulate(self.system, settings, seed, parameters[:, None]).X
        return (
            values.reshape(len(parameters), self.system.cells, len(self.layout.times), -1)
            .swapaxes(1, 2)
            .reshape(len(parameters), -1)
        )

    def train_dataloader(self) -> DataLoader:
        rows = TensorDataset(torch.tensor(self.features).float(), torch.tensor(self.targets).float())
        batches = BatchSampler(RandomSampler(rows), self.settings.model.batch_size, drop_last=False)
        # With torch's generator, the loader would draw from it in every epoch but the first of a resumed run.
        return DataLoader(rows, batch_size=None, sampler=batches, generator=torch.Generator())


def parameter_ranges(
    system: System, settings: Settings, may_read_values: bool
) -> dict[str, tuple[float, float]]:
    """`task.ranges`, or else the bounds of each parameter to infer."""
    ranges = dict(settings.task.ranges)
    for name in () if ranges else system.infer:
        if np.isfinite(bounds := system.bounds.get(name, (0, np.inf))).all():
            ranges[name] = bounds
        elif may_read_values and (value := system.parameters.get(name)):
            ranges[name] = (value - abs(value) / 2, value + abs(value) / 2)
        else:
            raise BfgrnError(
                f"The network needs a range of {name} to train on. Give bounds, or task.ranges.{name}=[low,high]."
            )
    if not ranges:
        raise BfgrnError(
            "There is nothing to learn. List parameters under `infer`, or give task.ranges.NAME=[low,high]."
        )
    for key, given, choices in (
        ("ranges", ranges, [*system.parameters, *system.infer]),
        ("test_ranges", settings.task.test_ranges, list(ranges)),
    ):
        for name, (low, high) in given.items():
            if name not in choices:
                raise BfgrnError(
                    f"task.{key} names '{name}', which cannot be learnt. {suggest(name, choices)}"
                )
            if not low < high:
                raise BfgrnError(f"task.{key}.{name}=[{low:g},{high:g}] is empty. Write [low,high].")
    if unknown := [name for name in system.infer if name not in ranges and name not in system.parameters]:
        raise BfgrnError(
            f"{listed(unknown)} has neither a range in task.ranges nor a value under parameters."
        )
    return ranges
