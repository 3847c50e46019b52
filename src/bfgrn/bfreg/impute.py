"""task=impute: BFReg-NN fills in the values that were not measured."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor, nn
from torch.nn import functional

from bfgrn import keys
from bfgrn.bfreg.base import BFRegTask, network_input, same_rows
from bfgrn.bfreg.cells import CellData, Cells, dense_rows
from bfgrn.bfreg.edges import learned_edges
from bfgrn.bfreg.inputs import prepare_cells, query_values
from bfgrn.bfreg.network.backbone import Backbone
from bfgrn.bfreg.network.factors import Factors
from bfgrn.bfreg.network.layers import mix
from bfgrn.data.filling import Gaps
from bfgrn.data.matrices import Matrix, at_most, gaps_per_gene, nonzero_counts
from bfgrn.data.streamed import gathered, row_blocks
from bfgrn.data.transform import Transform
from bfgrn.messages import BfgrnError
from bfgrn.report.imputation import describe_errors, describe_filling
from bfgrn.report.result import Result
from bfgrn.settings import Settings

UNTUNED_FACTORS = 10  # where there are no validation cells
FITTING_CELLS = 10_000  # for the factor model
TUNING_CELLS = 2000
HIDDEN_RANGE = (0.1, 0.9)


class ImputeTask(BFRegTask):
    """A value is a blend of two paths, each trained alone: the network and a factor model.

    The factor model is also the baseline. Losses and scores count only hidden, measured values.
    """

    lowest: Tensor
    zero_share: Tensor
    network_share: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        genes, size = len(self.genes), self.options.head
        self.head = self.make_head(2 * genes)  # for each gene, its size and the logit of not being zero
        self.common = nn.Linear(size, 2)  # shifts all genes of a cell alike, as sequencing depth does
        for parameter in (*self.head[-1].parameters(), *self.common.parameters()):
            nn.init.zeros_(parameter)
        # Each gene is also read from its own last state, which is where its edges deliver their messages.
        reads_states = isinstance(self.backbone, Backbone) and self.options.gene_specific
        self.own = nn.Parameter(torch.zeros(genes, 2, self.options.width)) if reads_states else None
        self.factors = Factors(genes)
        self.transform = Transform.from_dict(blueprint["transform"])
        zero = torch.tensor(-self.rescaling.origin / self.rescaling.unit).float()
        self.register_buffer("lowest", zero, persistent=False)  # for data that is never negative
        self.register_buffer("zero_share", torch.zeros(genes))
        self.register_buffer("network_share", torch.tensor(0.5 if self.options.linear_path else 1.0))

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[CellData, dict[str, Any]]:
        cells, blueprint = prepare_cells(adata, settings, zeros_missing=settings.task.dropouts)
        if len(blueprint["genes"]) < 2 or len(cells.split.train) < 2:
            raise BfgrnError(
                "task=impute predicts genes from each other. Give at least 2 genes and 2 training rows."
            )
        train = cells.split.train
        unmeasured = np.flatnonzero(gaps_per_gene(cells.values, train) == len(train))
        data = CellData(cells, settings.model.batch_size, settings.model.epoch_size)
        return data, blueprint | {"unmeasured": [int(gene) for gene in unmeasured]}

    def initialise(self, data: CellData) -> None:
        self.load_pretrained(data.cells)
        if self.options.hurdle:
            values, rows = data.cells.values, at_most(data.cells.split.train, FITTING_CELLS)
            zeros = len(rows) - nonzero_counts(values, rows)
            measured = len(rows) - gaps_per_gene(values, rows)
            self.zero_share[:] = torch.as_tensor(zeros / (measured + 0.5))

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        values = batch[0]
        hidden = self._hide(values, None if self.training else self._generator())
        sizes, logits = self._hurdle(self.standardise(values).masked_fill(hidden, torch.nan))
        values = values.nan_to_num()
        errors = ((self._expected(sizes, logits) - values) / self.scale).square()
        if self.training and self.options.hurdle:
            # Zeros and sizes are each easier to learn than their product.
            present = (values != 0).float()
            zeros = functional.binary_cross_entropy_with_logits(logits, present, reduction="none")
            size_errors = present * ((sizes - values) / self.scale).square()
            errors = errors + (self.zero_share > 0) * (zeros + size_errors)
        return (errors * hidden).sum() / hidden.sum().clamp(min=1)

    def on_fit_end(self) -> None:
        """Set the blend and the number of factors on validation rows, then fit the factors to those too."""
        super().on_fit_end()
        cells: Cells = self.trainer.datamodule.cells  # type: ignore[attr-defined]
        train, val = cells.split.train, at_most(cells.split.val, TUNING_CELLS)

        def sample(rows: np.ndarray) -> Tensor:
            return self.standardise(dense_rows(cells.values, at_most(rows, FITTING_CELLS)).to(self.device))

        count = UNTUNED_FACTORS
        if len(val):
            held = sample(val)
            count = self.factors.tune(sample(train), held, self._hide(held, self._generator()))
        if len(val) and self.options.linear_path:
            network, linear, _ = (self.eval()._errors(cells.values, val) / self.scale.cpu()).unbind(1)
            gap = linear - network
            share = (gap * linear).nansum() / gap.square().nansum().clamp(min=1e-12)
            self.network_share.fill_(share.clamp(0, 1))
        self.factors.fit(sample(np.r_[train, cells.split.val]), count)

    def evaluate(self, data: CellData) -> Result:
        cells = data.cells
        result = self._filled(cells.adata, cells.values)
        result.arrays["predictions.h5ad"].obs[keys.SPLIT] = pd.Categorical(cells.split.labels)
        errors: dict[str, Tensor] = {}
        if len(test := at_most(cells.split.test, FITTING_CELLS)):
            network, linear, mean = self._errors(cells.values, test).unbind(1)
            errors = {
                "model": linear.lerp(network, self.network_share.cpu()),
                "factor": linear,
                "gene_mean": mean,
            }
            errors |= {"network": network} if self.options.linear_path else {}
        describe_errors(
            result,
            {name: error.numpy() * self.rescaling.unit for name, error in errors.items()},
            self.genes,
            self.rescaling.weights,
            self.settings.task.hidden,
            cells.split.unit,
        )
        result.tables |= learned_edges(self, cells, lambda inputs: self._expected(*self._hurdle(inputs)))
        return result

    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        adata = self.require_data(adata)
        return self._filled(adata, query_values(adata, self.blueprint, self.settings.task.dropouts))

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.settings.seed)

    def _hide(self, values: Tensor, generator: torch.Generator | None) -> Tensor:
        """Which measured values to hide: drawn afresh in training, and from `generator` for scoring."""
        if generator is not None:
            is_drawn = torch.rand(values.shape, generator=generator).to(values) < self.settings.task.hidden
        else:
            share = values.new_full((len(values), 1), self.settings.task.hidden)
            share = share.uniform_(*HIDDEN_RANGE) if self.options.vary_hidden else share
            is_drawn = torch.rand_like(values) < share
        return is_drawn & ~values.isnan()

    def _hurdle(self, standardised: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's size if it is not zero, and the logit that it is not; both [cells, genes]."""
        inputs = network_input(standardised)
        if isinstance(self.backbone, Backbone) and self.own is not None:
            states = self.backbone.states(inputs)
            features = self.backbone.features_of(states)
            own = mix(self.own, states.genes).permute(2, 1, 0)
        else:
            features, own = self.backbone(inputs), inputs.new_zeros(())
        summary = self.head[:-1](features)
        outputs = self.head[-1](summary).unflatten(1, (2, -1)) + self.common(summary)[..., None] + own
        size, logit = outputs.unbind(1)
        present = 1 - self.zero_share
        return self.mean / present + self.scale * size, logit + torch.logit(present, eps=1e-6)

    def _expected(self, sizes: Tensor, logits: Tensor) -> Tensor:
        return torch.where(self.zero_share > 0, logits.sigmoid() * sizes, sizes)

    def _paths(self, values: Tensor) -> Tensor:
        """What the network, the factor model and the gene's mean expect, [cells, 3, genes]."""
        standardised = self.standardise(values)
        linear = self.mean + self.scale * self.factors(standardised)
        network = self._expected(*self._hurdle(standardised))
        paths = torch.stack([network, linear, self.mean.expand_as(linear)], 1)
        return paths if self.transform.scale.negative else paths.clamp(min=self.lowest)

    def _errors(self, values: Matrix, rows: np.ndarray) -> Tensor:
        """The errors of `_paths` on values hidden from them, and NaN elsewhere."""
        generator = self._generator()

        def errors(batch: Tensor) -> Tensor:
            hidden = self._hide(batch, generator)
            shown, wanted = batch.masked_fill(hidden, torch.nan), batch.masked_fill(~hidden, torch.nan)
            return self._paths(shown) - wanted[:, None]

        return self.over_rows(errors, values, rows)

    def _run_backbone(self, values: Tensor) -> Tensor:
        """For `noting_pathways` to watch. No feature is kept."""
        return self.backbone(network_input(self.standardise(values)))[:, :0]

    def _filled(self, adata: AnnData, values: Matrix) -> Result:
        gaps = Gaps(adata, self.genes, values, unknown=self.blueprint["unmeasured"])

        def expected(batch: Tensor) -> Tensor:
            network, linear, _ = self._paths(batch).unbind(1)
            return linear.lerp(network, self.network_share)[:, gaps.genes]

        predictions = same_rows(adata, gaps.matrix, gaps.var)
        with self.noting_pathways(predictions):
            if gaps.count:
                blocks = (self.over_rows(expected, values, rows).numpy() for rows in row_blocks(values))
                estimates, invert = gathered(blocks, like=values), self.transform.inverse(adata)
                filled = gaps.filled(
                    lambda rows: invert(
                        self.rescaling.restore(estimates[rows].astype(float), gaps.genes), rows
                    )
                )
            else:
                filled = gaps.matrix
                if self.has_pathways:  # their activities are all that the network is needed for
                    self.over_rows(self._run_backbone, values)
        predictions.layers[keys.IMPUTED] = filled
        return describe_filling(predictions, gaps, self.settings.task.dropouts)
