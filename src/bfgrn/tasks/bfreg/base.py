"""The task that BFReg-NN's tasks derive from: scaling, optimiser, best weights and a pretrained backbone."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from anndata import AnnData
from pandas import DataFrame
from torch import Tensor, nn

from bfgrn import keys
from bfgrn.data.cells import Cells, Collected, dense_rows, in_batches
from bfgrn.data.matrices import Matrix, names_may_repeat
from bfgrn.data.priors import Prior
from bfgrn.messages import BfgrnError
from bfgrn.nn.bfreg.backbone import Backbone, Encoder
from bfgrn.nn.bfreg.baselines import make_encoder
from bfgrn.nn.bfreg.layers import Mix
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.tasks.base import Task
from bfgrn.tasks.bfreg.sweeps import summarise

LARGEST_INPUT = 10.0  # standard deviations; one wild value must not swamp a cell or a batch norm
WARM_UP_STEPS = 10
NARROW = 100  # inputs; a wider layer learns more slowly, or each step would move its output too far


class BFRegTask(Task):
    """A subclass adds its head and `loss`. The blueprint is that of `prepare_cells`.

    Training stops after `model.patience` epochs without a lower validation loss, and the best weights are
    kept. Without validation batches it runs to the end and keeps the last.
    """

    mini_batch = True
    higher_is_better: ClassVar[bool] = False  # of the first headline metric, by which priors are compared
    decay_all: ClassVar[bool] = False  # weight decay on every parameter, not on dense layers alone
    refused_keys = (
        ("knockout_key", "Leave it out; forecasts and flows take that column as data.condition_key."),
    )
    mean: Tensor
    scale: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.genes: list[str] = blueprint["genes"]
        self.prior = Prior.from_dict(blueprint["prior"])
        self.options = replace(settings.model, **blueprint.get("backbone", {}))  # `model.*`, as in effect
        for name in ("mean", "scale"):
            self.register_buffer(name, torch.tensor(blueprint[name]), persistent=False)
        self.backbone = self.make_backbone()
        self.frozen = "backbone" in blueprint and self.options.freeze
        self.backbone.requires_grad_(not self.frozen)
        self.best: dict[str, Any] = {"loss": math.inf, "epoch": 0, "weights": None}
        self._validation: list[Tensor] = []
        self.train()

    @classmethod
    def summarise_sweep(cls, jobs: DataFrame) -> Result:
        return summarise(jobs, cls.headline_metrics[0], cls.higher_is_better)

    def make_backbone(self) -> Encoder:
        return make_encoder(len(self.genes), self.prior, self.options)

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The loss of a training batch or, in eval mode, of a validation batch.

        Validation may give several losses, of which the one with the lowest mean over the batches counts.
        """

    def load_pretrained(self, cells: Cells) -> None:
        """Call this from `initialise`."""
        if cells.pretrained is not None:
            self.backbone.load_state_dict(
                {name: cells.pretrained[name] for name in self.backbone.state_dict()}
            )

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def make_head(self, outputs: int) -> nn.Sequential:
        size = self.options.head
        return nn.Sequential(
            nn.Linear(self.backbone.features, size),
            nn.SiLU(),
            nn.Dropout(self.options.dropout),
            nn.Linear(size, outputs),
        )

    @torch.no_grad()
    def over_rows(
        self, function: Callable[[Tensor], Tensor], values: Matrix, rows: np.ndarray | None = None
    ) -> Tensor:
        """`function` of `rows` of `values`, a batch at a time, joined on the CPU."""
        rows = np.arange(values.shape[0]) if rows is None else rows
        results = Collected(len(rows))
        for batch in in_batches(rows):
            results.append(function(dense_rows(values, batch).to(self.device)))
        return results.values

    @contextmanager
    def noting_pathways(self, predictions: AnnData) -> Iterator[None]:
        """Give `predictions` the pathway activities. The block must run the backbone once on each row, in order."""
        backbone, found = self.backbone, Collected(predictions.n_obs)
        with backbone.pathway_activities(found.append) if isinstance(backbone, Backbone) else nullcontext():
            yield
        if found.filled:
            predictions.obsm[keys.PATHWAY_ACTIVITY] = found.values.numpy()
            predictions.uns[keys.PATHWAYS] = self.prior.pathway_names

    def require_data(self, adata: AnnData | None) -> AnnData:
        if adata is None:
            raise BfgrnError(
                f"task={self.settings.task.name} predicts for cells, not times. Give data.path=FILE."
            )
        return adata

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen:
            self.backbone.eval()  # or its batch norms would still move
        return self

    def setup(self, stage: str) -> None:
        # A task that draws its batches inside the step draws this device's share.
        self.options.batch_size = -(-self.settings.model.batch_size // self.trainer.world_size)

    def training_step(self, batch: Any, index: int) -> Tensor:
        loss = self.loss(batch)
        self.track(loss=loss)
        return loss

    def validation_step(self, batch: Any, index: int) -> None:
        self._validation.append(self.loss(batch))

    def on_validation_epoch_end(self) -> None:
        loss = torch.stack(self._validation).mean(0).min()
        self._validation.clear()
        self.track(val_loss=loss)
        if loss < self.best["loss"]:
            weights = {name: value.clone() for name, value in self.state_dict().items()}
            self.best = {"loss": loss.item(), "epoch": self.current_epoch, "weights": weights}
        elif self.current_epoch - self.best["epoch"] >= self.options.patience:
            self.trainer.should_stop = True

    def on_fit_end(self) -> None:
        if (weights := self.best.pop("weights")) is not None:
            self.load_state_dict(weights)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["best"] = self.best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best = checkpoint["best"]

    def configure_optimizers(self) -> Any:
        """AdamW, with decay on dense layers alone. Like a prior, the decay counts for less as data grows."""
        rate, scaled = self.options.learning_rate, self.options.optimiser == "scaled"
        decay = self.options.weight_decay * 1000 / max(self.blueprint["samples"], 300)
        dense = [m for m in self.modules() if isinstance(m, nn.Linear) and not isinstance(m, Mix)]
        groups: list[dict[str, Any]] = [
            {
                "params": [layer.weight],
                "lr": rate * min(1, NARROW / layer.in_features) ** 0.5 if scaled else rate,
                "weight_decay": decay,
            }
            for layer in dense
        ]
        decayed = {id(layer.weight) for layer in dense}
        groups.append({"params": [p for p in self.parameters() if id(p) not in decayed]})
        optimiser = torch.optim.AdamW(
            groups, lr=rate, weight_decay=decay if self.decay_all else 0, fused=True
        )
        if not scaled:
            return optimiser
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser,
            lambda step: min((step + 1) / WARM_UP_STEPS, (1 + math.cos(math.pi * step / steps)) / 2),
        )
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]


@names_may_repeat()
def same_rows(adata: AnnData, matrix: Matrix = None, var: DataFrame | None = None) -> AnnData:
    """The start of `predictions.h5ad`: the rows of `adata`, with their annotations."""
    return AnnData(matrix, obs=adata.obs.copy(), var=var, obsm=dict(adata.obsm))


def network_input(standardised: Tensor) -> Tensor:
    return spread_over_gaps(standardised.clamp(-LARGEST_INPUT, LARGEST_INPUT))


def spread_over_gaps(standardised: Tensor) -> Tensor:
    """Scale each cell up for its gaps, so that a sum over its genes is about what it would have been."""
    measured = (~standardised.isnan()).float().mean(1, keepdim=True)
    return standardised / measured.clamp(min=0.2)
