"""The flow's field, its two objectives, and the motion of cells along it."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor, nn

from bfgrn import keys
from bfgrn.bfreg.base import LARGEST_INPUT, BFRegTask
from bfgrn.bfreg.cells import dense_rows, in_batches
from bfgrn.bfreg.conditions import condition_numbers, predictions_at
from bfgrn.bfreg.edges import learned_edges
from bfgrn.bfreg.flow import fields
from bfgrn.bfreg.flow.data import FlowData, Stages, paired, prepare_flow
from bfgrn.bfreg.flow.path import MeanPath
from bfgrn.bfreg.flow.scoring import score_flow
from bfgrn.bfreg.inputs import query_values
from bfgrn.bfreg.network.backbone import Backbone, Encoder
from bfgrn.data.groups import group_rows
from bfgrn.data.matrices import Matrix
from bfgrn.data.memory import require_rows
from bfgrn.data.times import require_times, time_text, wanted_times
from bfgrn.messages import listed, warn
from bfgrn.metrics.transport import wasserstein_loss
from bfgrn.report.flows import describe_flow
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.settings.bfreg import BFRegSettings

BASELINE_FIELDS = {"mlp": fields.MlpField, "mlp_s": fields.SeparateField}
VALUES_AT_ONCE = 2**16  # cells × genes in a batch that is moved; more would leave the processor's cache


class FlowTask(BFRegTask):
    """A cell is x(t) = m(t) + scale · z(t), with m the mean path of its condition and dz/dt the field."""

    first_spread: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.paths = [MeanPath.from_dict(path) for path in blueprint["paths"].values()]
        ends = np.cumsum([len(path.times) - 1 for path in self.paths]).tolist()
        self.first_stages, self.stages = [0, *ends[:-1]], ends[-1]
        genes, options, self.pieces = len(self.genes), self.options, 1
        self.head: nn.Module
        if isinstance(self.backbone, Backbone):
            self.head = fields.Hypernetwork(genes, options.width, self.stages, options.head)
            self.pieces = fields.level_count(self.backbone) if options.piecewise else 1
        else:
            self.head = BASELINE_FIELDS[options.name](genes, self.stages, options.head)
        self.register_buffer("first_spread", torch.ones(len(self.paths), 2, genes))  # mean and sd of z

    def make_backbone(self) -> Encoder:
        if isinstance(self.options, BFRegSettings):
            # A batch norm would make a cell's velocity depend on the other cells.
            return Backbone(len(self.genes), self.prior, self.options, normalise=False)
        return Encoder()

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[FlowData, dict[str, Any]]:
        return prepare_flow(adata, settings)

    def initialise(self, data: FlowData) -> None:
        self.load_pretrained(data.cells)
        if self.options.objective == "matching":
            data.batch = paired(data.batch, self.scale.numpy(), self.options.noise)
        for condition, stage in enumerate(self.first_stages):
            first = torch.as_tensor(data.batch.cells[data.batch.ends[stage][0]])
            self.first_spread[condition] = torch.stack([first.mean(0), first.std(0).clamp(min=0.01)])

    def velocity(self, cells: Tensor, stage: Tensor, phase: Tensor) -> Tensor:
        cells = cells.clamp(-LARGEST_INPUT, LARGEST_INPUT)
        if not isinstance(self.backbone, Backbone):
            return self.head(cells, stage, phase)
        if self.pieces > 1:
            return self.head(fields.piecewise_states(self.backbone, cells, phase), stage, phase)
        return self.head(self.backbone.states(cells).genes, stage, phase)

    def loss(self, batch: Stages) -> Tensor:
        if self.options.objective == "matching":
            return self.weighted(self._matching_errors(batch)).square().mean()
        # Dai et al.: carry each snapshot back to the one before, and compare the two populations.
        turn, stage = divmod(self.global_step, self.stages)
        start, end = (0, 1) if self.options.both_ways and turn % 2 else (1, 0)
        cells = [
            batch.cells[rows.start + torch.randperm(len(rows), device=self.device)[: self.options.batch_size]]
            for rows in batch.ends[stage]
        ]
        moved = fields.advance(
            self.velocity, cells[start], stage, (start, end), self.options.solver_steps, self.pieces
        )
        return wasserstein_loss(self.weighted(moved), self.weighted(cells[end])) / len(self.genes)

    def _matching_errors(self, batch: Stages) -> Tensor:
        """OT flow matching: the field's error on the paths between paired cells."""
        stage, earlier, later = batch.pairs[:, batch.mass.multinomial(self.options.batch_size, True)]
        phase = torch.rand(len(stage), 1, device=self.device)
        # Without a mean path the cells are not centred, and widening would also move them.
        keep = self.options.keep_spread * self.options.mean_path
        place, wanted = fields.bridge(
            batch.cells[earlier], batch.cells[later], phase, batch.moments[stage], keep
        )
        return self.velocity(place + batch.noise * torch.randn_like(place), stage, phase[:, 0]) - wanted

    @torch.no_grad()
    def move(
        self, values: Tensor, condition: int, start: float, times: Any, density: bool = False
    ) -> np.ndarray:
        """Cells [cells, genes] measured at `start`, as they are at each of `times`: [cells, times, genes].

        With `density`, their log-density follows as one more column. A gap starts at the mean.
        """
        path, genes = self.paths[condition], len(self.genes)
        means = torch.as_tensor(np.array([path.mean(time) for time in (start, *times)])).to(self.scale)
        offsets = ((values.to(self.device) - means[0]) / self.scale).nan_to_num()
        here, places = path.position(start), [path.position(time) for time in times]
        field = fields.with_log_density(self.velocity) if density else self.velocity
        moved = offsets.new_empty(len(offsets), len(places), genes + density)
        for rows in in_batches(np.arange(len(offsets)), max(64, VALUES_AT_ONCE // genes)):
            state = offsets[rows]
            if density:
                state = torch.column_stack([state, self._log_density(state, condition, here)])
            # Each time is reached from the one before it, going outward from the start.
            reached = {here: state}
            for index in np.argsort(np.abs(np.subtract(places, here))):
                nearest = list(reached)[np.abs(np.subtract(list(reached), places[index])).argmin()]
                state = self._carry(field, reached[nearest], condition, nearest, places[index])
                moved[rows, index] = reached[places[index]] = state
        moved[..., :genes] = means[1:] + self.scale * moved[..., :genes]
        return moved.cpu().numpy()

    def _carry(
        self, field: fields.VectorField, state: Tensor, condition: int, start: float, end: float
    ) -> Tensor:
        """From one position on the condition's path to another, a stage at a time."""
        stages = range(math.floor(min(start, end)), math.ceil(max(start, end)))
        for stage in stages if start < end else reversed(stages):
            phases = min(max(start - stage, 0), 1), min(max(end - stage, 0), 1)
            number = self.first_stages[condition] + stage
            state = fields.advance(field, state, number, phases, self.options.solver_steps, self.pieces)
        return state

    def _log_density(self, offsets: Tensor, condition: int, position: float) -> Tensor:
        """Carry the cells back to the first snapshot, which is taken to be normal with independent genes."""
        state = torch.column_stack([offsets, offsets.new_zeros(len(offsets))])
        state = self._carry(fields.with_log_density(self.velocity), state, condition, position, 0)
        first = torch.distributions.Normal(*self.first_spread[condition])
        return first.log_prob(state[:, :-1]).sum(1) - self.scale.log().sum() - state[:, -1]

    def evaluate(self, data: FlowData) -> Result:
        scores = score_flow(data, self.paths, self.move, self.settings.seed)
        result = describe_flow(scores, list(self.blueprint["paths"]), data.cells.split.unit)
        if scores:
            rows, moved = (np.concatenate([getattr(s, part) for s in scores]) for part in ("rows", "moved"))
            times = np.concatenate([np.full(len(score.rows), score.time) for score in scores])
            predictions = self._predictions(data.adata, data.cells.values, self.settings, rows, times, moved)
            predictions.obs[keys.SPLIT] = pd.Categorical(data.cells.split.labels[rows])
            result.arrays["predictions.h5ad"] = predictions
        result.tables |= learned_edges(self, data.cells, self._mean_velocity)
        return result

    def _mean_velocity(self, cells: Tensor) -> Tensor:
        middle, stages = cells.new_full((1,), 0.5), torch.arange(self.stages, device=self.device)[:, None]
        return torch.stack([self.velocity(cells.nan_to_num(), stage, middle) for stage in stages]).mean(0)

    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        adata = self.require_data(adata)
        starts, wanted = require_times(adata, settings.data), wanted_times(settings.times)
        if wanted is not None:
            require_rows(adata.n_obs * len(wanted), len(self.genes), "A prediction", "the number of times")
        values = query_values(adata, self.blueprint)
        conditions = condition_numbers(adata, list(self.blueprint["paths"]), settings)
        groups = group_rows(conditions, starts, among=np.flatnonzero(conditions >= 0))
        parts, outside = [], set()
        for (condition, start), rows in groups.items():
            known = self.paths[condition].times
            times = known if wanted is None else wanted
            outside |= {time for time in (start, *times) if not known[0] <= time <= known[-1]}
            moved = self.move(dense_rows(values, rows), condition, start, times, settings.density)
            parts.append((rows.repeat(len(times)), np.tile(times, len(rows)), np.concatenate(moved)))
        rows, times, moved = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort([times, rows])
        predictions = self._predictions(adata, values, settings, rows[order], times[order], moved[order])
        reached = listed(map(time_text, np.unique(times)))
        result = Result(arrays={"predictions.h5ad": predictions})
        result.say(f"Moved {len(set(rows)):,} cells to the times {reached}.")
        if outside:
            late = listed(map(time_text, sorted(outside)))
            warn(
                f"These times lie outside the training snapshots: {late}. There the mean only goes straight on."
            )
            result.doubt(f"Do not rely on the cells moved to or from {late}: no snapshot supports them.")
        return result

    def _predictions(
        self,
        adata: AnnData,
        values: Matrix,
        settings: Settings,
        rows: np.ndarray,
        times: np.ndarray,
        moved: np.ndarray,
    ) -> AnnData:
        genes = len(self.genes)
        cells = np.where(dense_rows(values, rows).isnan(), np.nan, moved[:, :genes])
        predictions = predictions_at(self, adata, settings, rows, times, cells)
        if moved.shape[1] > genes:
            predictions.obs[keys.LOG_DENSITY] = moved[:, genes] - float(np.log(self.rescaling.unit).sum())
        return predictions
