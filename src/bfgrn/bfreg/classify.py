"""task=classify: BFReg-NN gives each cell a type."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor
from torch.nn import functional

from bfgrn import keys
from bfgrn.bfreg.base import BFRegTask, network_input, same_rows, spread_over_gaps
from bfgrn.bfreg.cells import CellData, dense_rows, in_batches
from bfgrn.bfreg.edges import learned_edges
from bfgrn.bfreg.inputs import LINEAR_CELLS, prepare_cells, query_values
from bfgrn.data.donors import WHOLLY, agreement, group_by_donor
from bfgrn.data.groups import group_rows
from bfgrn.data.matrices import Matrix, at_most
from bfgrn.messages import BfgrnError, listed
from bfgrn.metrics import classification
from bfgrn.metrics.attribution import attribution_tables, expected_gradients
from bfgrn.metrics.familiarity import Familiarity
from bfgrn.report.classification import describe_labels, describe_test
from bfgrn.report.result import Result
from bfgrn.settings import Settings

MOST_CLASSES = 2000
ATTRIBUTION_CELLS = 64  # of each class
CENTRE_CELLS = 1000  # of each class
DONOR_CELLS = 200  # of each donor
CALIBRATION_CELLS = 5000
RARE_CLASS = 50  # cells
LOGIT_FACTORS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)


class ClassifyTask(BFRegTask):
    """The logits are a blend of two paths, each trained alone: the network and a logistic regression.

    The regression is also the baseline. With `model.linear_path=false` it is nothing else.
    """

    class_weights: Tensor
    linear_weight: Tensor
    linear_bias: Tensor
    blend: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.classes: list[str] = blueprint["classes"]
        count = len(self.classes)
        self.head = self.make_head(count)
        self.familiarity = Familiarity(count, len(self.genes))
        weights = torch.tensor(blueprint["class_sizes"]).float() ** -self.options.balance
        self.register_buffer("class_weights", weights, persistent=False)
        self.register_buffer("linear_weight", torch.zeros(count, len(self.genes)))
        self.register_buffer("linear_bias", torch.zeros(count))
        self.register_buffer("blend", torch.tensor([0.5, 0.5] if self.options.linear_path else [1.0, 0.0]))

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[CellData, dict[str, Any]]:
        if keys.GIVEN_LABEL not in adata.obs:
            raise BfgrnError(
                "task=classify needs the column of cell types. Give data.label_key=COLUMN"
                + (f"; the data has {listed(adata.obs.columns, 20)}." if len(adata.obs.columns) else ".")
            )
        given = adata.obs[keys.GIVEN_LABEL]
        if (count := given.nunique()) > min(MOST_CLASSES, max(given.count() / 2, 10)):
            raise BfgrnError(
                f"'{settings.data.label_key}' has {count:,} different values in {given.count():,} cells, "
                "so it does not look like cell types. Give data.label_key a column of at most "
                f"{MOST_CLASSES:,} classes with several cells each."
            )
        classification.require_trees(settings.task.baselines)
        group_by_donor(adata, settings.data)
        cells, blueprint = prepare_cells(adata, settings, stratify=True)
        sizes = given.iloc[cells.split.train].astype(str).value_counts().sort_index()
        if len(sizes) < 2:
            raise BfgrnError(
                f"Every training cell is of the class '{sizes.index[0]}'. Label at least two classes."
            )
        labels = sizes.index.get_indexer(given.astype(object))  # -1: unlabelled, or a class never trained on
        # Validation cannot score a class that the model has no output for.
        cells.split.labels[(cells.split.labels == "val") & (labels < 0)] = "unused"
        data = CellData(cells, settings.model.batch_size, settings.model.epoch_size, labels)
        return data, blueprint | {"classes": list(sizes.index), "class_sizes": sizes.tolist()}

    def initialise(self, data: CellData) -> None:
        self.load_pretrained(data.cells)
        self._fit_linear_path(data)
        self._fit_familiarity(data)

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        values, labels = batch
        if self.training:
            values = values.masked_fill(torch.rand_like(values) < self.options.masking, torch.nan)
        logits = self._network(self.standardise(values))
        # The temperature is fitted afterwards, so an epoch is judged at the one that suits it best.
        factors = (1.0,) if self.training else LOGIT_FACTORS
        losses = [functional.cross_entropy(factor * logits, labels, self.class_weights) for factor in factors]
        return torch.stack(losses).squeeze()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # The centres are means of the training cells. Another release may have split them in another way.
        centres = self.familiarity.centres.cpu()
        if not torch.allclose(checkpoint["state_dict"]["familiarity.centres"], centres, atol=1e-3):
            raise BfgrnError("The checkpoint was trained on other cells. Set overwrite=true resume=false.")
        super().on_load_checkpoint(checkpoint)

    def on_fit_end(self) -> None:
        super().on_fit_end()
        data: CellData = self.trainer.datamodule  # type: ignore[attr-defined]
        if len(rows := at_most(data.cells.split.val, CALIBRATION_CELLS)):
            used = 2 if self.options.linear_path else 1
            paths = self.eval().over_rows(self._paths_of, data.cells.values, rows).transpose(0, 1)[:used]
            factors, _ = classification.fit_blend(paths.double().numpy(), data.labels[rows], self._weights())
            self.blend[:used] = torch.as_tensor(factors)

    def evaluate(self, data: CellData) -> Result:
        cells, test = data.cells, data.cells.split.test
        predictions, paths = self._predictions(cells.adata, cells.values)
        predictions.obs[keys.SPLIT] = pd.Categorical(cells.split.labels)
        peers = {"logistic": paths[test, 1].double().softmax(1).numpy()}
        if self.options.linear_path:
            peers["network"] = paths[test, 0].double().softmax(1).numpy()
        for name in self.settings.task.baselines if len(test) else ():
            train = cells.split.train
            peers[name] = classification.tree_probabilities(
                name, cells.values[train], data.labels[train], cells.values[test], self.settings.seed
            )
        result = describe_test(predictions, peers, cells.split.unit, self._donor_p_value(data, predictions))
        if self.options.linear_path:
            result.metrics["network_share"] = self._network_share(paths)
        result.tables |= self._attributions(data) | learned_edges(self, cells)
        return result

    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        adata = self.require_data(adata)
        values = query_values(adata, self.blueprint)
        return describe_labels(self._predictions(adata, values)[0])

    def _donor_p_value(self, data: CellData, predictions: AnnData) -> float | None:
        """Where the label belongs to groups, they are the replicates: the chance of their differing so by class."""
        if keys.GROUP not in predictions.obs:
            return None
        groups = predictions.obs[keys.GROUP].cat.codes.to_numpy()
        rows = np.flatnonzero((data.labels >= 0) & (groups >= 0))  # a row in no part need have no group
        if agreement(groups[rows], data.labels[rows]) < WHOLLY:
            return None
        members = list(group_rows(groups, among=rows).values())
        classes = np.array([np.bincount(data.labels[part]).argmax() for part in members])
        samples = (dense_rows(data.cells.values, at_most(part, DONOR_CELLS)) for part in members)
        levels = torch.stack([self.standardise(cells.to(self.device)).nanmean(0) for cells in samples])
        # All donors by their mean expression, and the test donors by what the model says of them.
        tested = np.array([data.cells.split.labels[part[0]] == "test" for part in members])
        said = np.array([predictions.obsm[keys.PROBABILITIES][part].mean(0) for part in members])
        return min(
            classification.permutation_p(levels.nan_to_num().cpu().numpy(), classes),
            classification.permutation_p(said[tested], classes[tested]),
        )

    def _network(self, standardised: Tensor) -> Tensor:
        features = self.backbone(network_input(standardised))
        if self.training and self.options.noise:
            # Cells innermost, as in the features. `randn_like` takes ten times as long for that layout.
            noise = torch.randn(features.shape[::-1], dtype=features.dtype, device=features.device).T
            features = torch.add(features, noise, alpha=self.options.noise)
        return self.head(features)

    def _paths(self, standardised: Tensor) -> Tensor:
        """The logits of the network and of the regression, [cells, 2, classes]."""
        linear = functional.linear(_linear_input(standardised), self.linear_weight, self.linear_bias)
        return torch.stack([self._network(standardised), linear], 1)

    def _paths_of(self, values: Tensor) -> Tensor:
        return self._paths(self.standardise(values))

    def _network_share(self, paths: Tensor) -> float:
        """How much of the spread of the final logits comes from the network."""
        spreads = self.blend.cpu() * paths.std(2).mean(0)
        return (spreads[0] / spreads.sum().clamp(min=1e-12)).item()

    def _weights(self) -> np.ndarray:
        return self.class_weights.double().cpu().numpy()

    def _members(self, data: CellData, label: int, most: int) -> Tensor:
        """Some training cells of a class, standardised."""
        values = dense_rows(data.cells.values, at_most(data.training_rows(label), most))
        return self.standardise(values.to(self.device))

    def _fit_linear_path(self, data: CellData) -> None:
        cells, labels = data.cells, data.labels

        def part(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            inputs = np.empty((len(rows), len(self.genes)), dtype=np.float32)
            for batch in in_batches(np.arange(len(rows))):
                inputs[batch] = _linear_input(self.standardise(dense_rows(cells.values, rows[batch]))).numpy()
            return inputs, labels[rows]

        train = cells.split.train
        if len(train) > LINEAR_CELLS:  # the same share of each class, but a rare one whole
            members = [data.training_rows(label) for label in range(len(self.classes))]
            sizes = [max(len(rows) * LINEAR_CELLS // len(train), RARE_CLASS) for rows in members]
            train = np.sort(np.concatenate(list(map(at_most, members, sizes))))
        weight, bias = classification.tuned_logistic(
            *part(train), *part(at_most(cells.split.val, CALIBRATION_CELLS)), self._weights()
        )
        self.linear_weight[:], self.linear_bias[:] = torch.as_tensor(weight), torch.as_tensor(bias)

    def _fit_familiarity(self, data: CellData) -> None:
        for label, centre in enumerate(self.familiarity.centres):
            above_mean = self._members(data, label, CENTRE_CELLS).nanmean(0).nan_to_num()
            centre[:] = above_mean + self.mean / self.scale
        rows = at_most(np.r_[data.cells.split.train, data.cells.split.val], CALIBRATION_CELLS)
        labels = torch.as_tensor(data.labels)
        measures = [
            self.familiarity.measure(dense_rows(data.cells.values, batch) / self.scale, labels[batch])
            for batch in in_batches(rows)
        ]
        self.familiarity.calibrate(torch.cat(measures), labels[rows])

    def _predictions(self, adata: AnnData, values: Matrix) -> tuple[AnnData, Tensor]:
        """`predictions.h5ad`, and the logits of the two paths."""
        predictions = same_rows(adata)
        with self.noting_pathways(predictions):
            paths = self.over_rows(self._paths_of, values)
        probabilities = (self.blend.cpu() @ paths).double().softmax(1)
        confidence, labels = probabilities.max(1)
        unfamiliar = torch.empty(len(labels), dtype=torch.bool)
        for batch in in_batches(np.arange(len(labels))):
            scaled = dense_rows(values, batch).to(self.device) / self.scale
            unfamiliar[batch] = self.familiarity(scaled, labels[batch]).cpu()
        predictions.obs[keys.LABEL] = pd.Categorical.from_codes(labels.numpy(), self.classes)
        predictions.obs[keys.CONFIDENCE] = confidence.masked_fill(unfamiliar, 0).numpy()
        predictions.obs[keys.UNFAMILIAR] = unfamiliar.numpy()
        predictions.obsm[keys.PROBABILITIES] = probabilities.numpy()
        predictions.uns[keys.CLASSES] = self.classes
        return predictions, paths

    def _attributions(self, data: CellData) -> dict[str, pd.DataFrame]:
        def logits(standardised: Tensor) -> Tensor:
            return self.blend @ self._paths(standardised)

        shares = [
            expected_gradients(logits, self._members(data, label, ATTRIBUTION_CELLS), label).cpu().numpy()
            for label in range(len(self.classes))
        ]
        levels = (self.familiarity.centres - self.mean / self.scale).cpu().numpy()
        return attribution_tables(np.array(shares), levels, self.classes, self.genes, self.prior)


def _linear_input(standardised: Tensor) -> Tensor:
    return spread_over_gaps(standardised).nan_to_num()
