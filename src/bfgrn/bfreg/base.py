"""The task that BFReg-NN's tasks derive from: scaling, optimiser, best weights and a pretrained backbone."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from anndata import AnnData
from pandas import DataFrame
from torch import Tensor, nn

from bfgrn import keys
from bfgrn.bfreg.cells import Cells, Collected, dense_rows, in_batches
from bfgrn.bfreg.network.backbone import Backbone, Encoder
from bfgrn.bfreg.network.baselines import make_encoder
from bfgrn.bfreg.network.norm import BatchNorm
from bfgrn.bfreg.optimiser import make_optimiser, warm_up_and_decay
from bfgrn.data.matrices import Matrix, names_may_repeat
from bfgrn.data.rescaling import Rescaling
from bfgrn.io.priors import Prior
from bfgrn.messages import BfgrnError
from bfgrn.settings import Settings
from bfgrn.training.task import Task

LARGEST_INPUT = 10.0  # standard deviations; one wild value must not swamp a cell or a batch norm


class BFRegTask(Task):
    """A subclass adds its head and `loss`. The blueprint is that of `prepare_cells`.

    Training stops after `model.patience` epochs without a lower validation loss, and the best weights are
    kept. Without validation batches it runs to the end and keeps the last.
    """

    mini_batch = True

    decay_all: ClassVar[bool] = False  # weight decay on every parameter, not on dense layers alone
    predicts_from: ClassVar[str] = "measured cells"
    refused_keys = (
        ("knockout_key", "Leave it out; forecasts and flows take that column as data.condition_key."),
    )
    mean: Tensor
    scale: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        _keep_freed_memory()
        self.genes: list[str] = blueprint["genes"]
        self.prior = Prior.from_dict(blueprint["prior"])
        self.rescaling = Rescaling.of(blueprint)
        self.options = replace(settings.model, **blueprint.get("backbone", {}))  # `model.*`, as in effect
        for name in ("mean", "scale"):
            self.register_buffer(name, torch.tensor(blueprint[name]), persistent=False)
        self.backbone = self.make_backbone()
        self.frozen = "backbone" in blueprint and self.options.freeze
        self.backbone.requires_grad_(not self.frozen)
        self.best: dict[str, Any] = {"loss": math.inf, "epoch": 0, "weights": None}
        self._validation: list[Tensor] = []
        self.train()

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
            weights = {name: cells.pretrained[name] for name in self.backbone.state_dict()}
            self.backbone.load_state_dict(weights)

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def weighted(self, standardised: Tensor) -> Tensor:
        """Genes in the proportions of the model's scale, on which errors and distances are scored."""
        return standardised * (self.scale / self.scale.square().mean().sqrt())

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

    @property
    def has_pathways(self) -> bool:
        return isinstance(self.backbone, Backbone) and self.backbone.pathway_level is not None

    @contextmanager
    def noting_pathways(self, predictions: AnnData) -> Iterator[None]:
        """Give `predictions` the pathway activities. The block must run the backbone once on each row, in order."""
        if not self.has_pathways:
            yield
            return
        found = Collected(predictions.n_obs)
        with cast(Backbone, self.backbone).pathway_activities(found.append):
            yield
        predictions.obsm[keys.PATHWAY_ACTIVITY] = found.values.numpy()
        predictions.uns[keys.PATHWAYS] = self.prior.pathway_names

    def require_data(self, adata: AnnData | None) -> AnnData:
        if adata is None:
            name = self.settings.task.name
            raise BfgrnError(f"task={name} predicts from {self.predicts_from}. Give data.path=FILE.")
        return adata

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen:
            self.backbone.eval()  # or its batch norms would still move
        return self

    def setup(self, stage: str) -> None:
        # A task that draws its batches inside the step draws this device's share.
        self.options.batch_size = math.ceil(self.settings.model.batch_size / self.trainer.world_size)
        for layer in self.modules():
            if isinstance(layer, BatchNorm):
                layer.is_synced = self.trainer.world_size > 1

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
        optimiser = make_optimiser(self, self.options, self.blueprint["samples"], self.decay_all)
        if self.options.optimiser == "plain":
            return optimiser
        schedule = warm_up_and_decay(optimiser, self.trainer.estimated_stepping_batches)
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]


def _keep_freed_memory() -> None:
    """Without this, glibc returns each batch's memory to the system, and page faults take half the time.

    It keeps up to twice the largest block under 32 MB that was ever freed, so one such block is freed here.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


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
