"""From cells to snapshots, and from neighbouring snapshots to pairs of cells."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from bfgrn.bfreg.cells import Cells, dense_rows
from bfgrn.bfreg.conditions import condition_names, condition_numbers, without_validation
from bfgrn.bfreg.flow.path import MeanPath
from bfgrn.bfreg.inputs import prepare_cells
from bfgrn.data.groups import group_rows
from bfgrn.data.matrices import Matrix, at_most, gap_count, gaps_per_gene, gene_moments
from bfgrn.data.memory import require_memory
from bfgrn.data.populations import FEWEST_CELLS
from bfgrn.data.times import require_times, time_text
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.metrics.transport import couple
from bfgrn.settings import Settings, plain
from bfgrn.settings.tasks.flow import FlowNetwork
from bfgrn.training.full_batch import FullBatch

MOST_CELLS = 2048  # of a snapshot, for the network; the means use all
COUPLED_AT_ONCE = 512  # exact transport costs about n³


@dataclass(frozen=True)
class Stages:
    """The cells at both ends of each stage, as standardised offsets from the mean path."""

    cells: np.ndarray  # [n, genes]
    ends: list[tuple[range, range]]  # of each stage, as rows of `cells`
    pairs: Any = None  # [3, P]: stage, earlier cell and later cell, after `paired`
    mass: Any = None  # [P]
    moments: Any = None  # [stages, 3, genes], for `bridge`
    noise: float = 0.0


class FlowData(FullBatch[Stages]):
    def __init__(
        self, cells: Cells, times: np.ndarray, conditions: np.ndarray, stages: Stages, steps: int
    ) -> None:
        super().__init__(cells.adata, stages, steps)
        self.cells = cells
        self.times = times
        self.conditions = conditions


def prepare_flow(adata: AnnData, settings: Settings) -> tuple[FlowData, dict[str, Any]]:
    times, model = require_times(adata, settings.data), settings.model
    cells, blueprint = prepare_cells(adata, without_validation(settings))
    _check_size(model, len(blueprint["genes"]))
    if len(cells.split.val):
        note("A flow trains for a fixed number of steps, so the validation rows are not used.")
    if gaps := gap_count(cells.values):
        warn(
            f"{gaps:,} values were not measured. They count as their snapshot's mean, and are not predicted."
        )
    scale = np.array(blueprint["scale"])
    paths: dict[str, MeanPath] = {}
    offsets: list[np.ndarray] = []
    ends: list[tuple[range, range]] = []
    for name, snapshots in _snapshots(adata, times, cells.split.train).items():
        path = MeanPath(np.array(list(snapshots)), _means(cells.values, snapshots, blueprint["mean"]))
        path = path.tuned(scale, model.learn_clock)
        if not model.mean_path:
            path = replace(path, means=np.tile(blueprint["mean"], (len(snapshots), 1)))
        paths[name] = path
        spans = []
        for rows, mean in zip(snapshots.values(), path.means, strict=True):
            values = dense_rows(cells.values, at_most(rows, MOST_CELLS)).numpy()
            values = np.nan_to_num((values - mean) / scale).astype(np.float32)
            first = sum(map(len, offsets))
            spans.append(range(first, first + len(values)))
            offsets.append(values[np.lexsort(values.T)])  # so that the order of the rows changes nothing
        ends += pairwise(spans)
        under = f" under {name}" if settings.data.condition_key else ""
        note(
            f"The flow{under} passes through the times {listed(map(time_text, path.times), 20)}. Its clock "
            f"is the time since the first, to the power {path.exponent:.2f}."
        )
    steps = -(-model.epoch_size // model.batch_size)
    conditions = condition_numbers(adata, list(paths), settings)
    data = FlowData(cells, times, conditions, Stages(np.vstack(offsets), ends), steps)
    return data, blueprint | {"paths": plain(paths)}


def paired(stages: Stages, scale: np.ndarray, noise: float | None) -> Stages:
    """Pair the cells of each stage by exact transport, on the model's scale and a block at a time."""
    pairs, masses, moments, spacings = [], [], [], []
    for stage, ends in enumerate(stages.ends):
        count = min(-(-max(map(len, ends)) // COUPLED_AT_ONCE), *map(len, ends))
        blocks = [np.array_split(end.start + torch.randperm(len(end)).numpy(), count) for end in ends]
        links = []
        for before, after in zip(*blocks, strict=True):
            plan = couple(stages.cells[before] * scale, stages.cells[after] * scale)
            links.append((before[plan.source], after[plan.target], plan.mass / count))
        earlier, later, mass = map(np.concatenate, zip(*links, strict=True))
        start, end = stages.cells[earlier], stages.cells[later]
        start, end = start - mass @ start, end - mass @ end
        moments.append([np.sqrt(mass @ start**2), np.sqrt(mass @ end**2), mass @ (start * end)])
        pairs.append([np.full(len(mass), stage), earlier, later])
        masses.append(mass)
        spacings.append(_spacing(stages.cells[ends[0]]))
    return replace(
        stages,
        pairs=np.hstack(pairs),
        mass=np.concatenate(masses),
        moments=np.array(moments, dtype=np.float32),
        noise=float(np.mean(spacings)) if noise is None else noise,
    )


def _check_size(model: FlowNetwork, genes: int) -> None:
    """What `prepare_cells` does not count: the field's own layers, and batches drawn with replacement."""
    weights = model.head * (model.head if model.name == "mlp" else model.width**2)
    batch = model.batch_size if model.objective == "matching" else 0
    size = 16.0 * weights + batch * (40.0 * (model.width + 1) * genes + 8 * model.head)
    require_memory(size, "Training", "model.batch_size, model.width or model.head")


def _spacing(cells: np.ndarray) -> float:
    """Half the distance from a cell to its nearest neighbour, per gene.

    The data says nothing of the field on a finer scale, so training blurs its input by this much.
    """
    sample = torch.as_tensor(cells[at_most(np.arange(len(cells)), COUPLED_AT_ONCE)])
    nearest = torch.cdist(sample, sample).fill_diagonal_(torch.inf).amin(1)
    return nearest.square().mean().div(cells.shape[1]).sqrt().item() / 2


def _snapshots(adata: AnnData, times: np.ndarray, rows: np.ndarray) -> dict[str, dict[float, np.ndarray]]:
    """The `rows` of each condition that has two snapshots or more, by time."""
    found: dict[str, dict[float, np.ndarray]] = {}
    groups = group_rows(condition_names(adata), times, among=rows)
    for (name, time), members in groups.items():
        if len(members) >= FEWEST_CELLS:
            found.setdefault(name, {})[float(time)] = members
    strays = sum(len(members) for members in groups.values() if len(members) < FEWEST_CELLS)
    found = {name: snapshots for name, snapshots in found.items() if len(snapshots) > 1}
    if not found or 2 * strays > len(rows):
        raise BfgrnError(
            f"A flow needs at least 2 times with {FEWEST_CELLS} training cells each, under one condition, but "
            f"the {len(rows):,} training rows form {len(groups):,} groups of time and condition. Round the "
            "times if each cell has its own, or use task=forecast for series."
        )
    if strays:
        warn(
            f"{strays:,} cells are not trained on: fewer than {FEWEST_CELLS} share their time and condition."
        )
    return found


def _means(values: Matrix, snapshots: dict[float, np.ndarray], overall: list[float]) -> np.ndarray:
    """[snapshots, genes]. Where a snapshot lacks a gene, its mean is interpolated from the others."""
    means = np.array([gene_moments(values, rows)[0] for rows in snapshots.values()])
    means[[gaps_per_gene(values, rows) == len(rows) for rows in snapshots.values()]] = np.nan
    table = pd.DataFrame(means, index=list(snapshots)).interpolate("index", limit_direction="both")
    return table.fillna(pd.Series(overall)).to_numpy()
