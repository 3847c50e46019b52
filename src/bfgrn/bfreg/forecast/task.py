"""The forecaster: its paths, its loss and its predictions."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor
from torch.nn import functional

from bfgrn import keys
from bfgrn.bfreg import edges
from bfgrn.bfreg.base import BFRegTask, network_input
from bfgrn.bfreg.cells import in_batches
from bfgrn.bfreg.conditions import predictions_at
from bfgrn.bfreg.forecast.baselines import baseline_forecasts
from bfgrn.bfreg.forecast.data import Batch, ForecastData, Starts, prepare_forecast
from bfgrn.bfreg.forecast.decoders import Coupling, DenseDecoder, GeneDecoder
from bfgrn.bfreg.forecast.query import read_query
from bfgrn.bfreg.forecast.series import SAME_KNOT, Series, knot_weights
from bfgrn.bfreg.forecast.trend import Trend, measured_mean
from bfgrn.bfreg.network.backbone import Backbone, merged_edges
from bfgrn.messages import listed, note, warn
from bfgrn.metrics.forecasts import choose_noise
from bfgrn.report.forecasts import Tested, describe_forecasts
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.training.full_batch import as_tensors

HUBER = 0.4  # standard deviations of an average gene
COUPLING_NOISE = 0.2
FAR = 6.0  # standard deviations; a start this far out on average is unlike any in training


class ForecastTask(BFRegTask):
    """later = start + the condition's mean change + a linear path from the gene's own start + the network."""

    decay_all = True
    predicts_from = "the first time point of a series"
    mean_change: Tensor
    lasting: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        options, genes, self.knots = self.options, len(self.genes), blueprint["knots"]
        conditions, decoder = len(blueprint["conditions"]), blueprint["decoder"]
        self.reads_states = isinstance(self.backbone, Backbone) and (options.residual or decoder == "gene")
        own = 3 * options.residual + options.width * self.reads_states
        self.own = GeneDecoder(genes, own, len(self.knots), conditions) if own else None
        self.dense = None
        if decoder != "gene":
            self.dense = DenseDecoder(
                self.backbone.features, genes, self.knots, conditions, options, recurrent=decoder == "gru"
            )
        is_coupled = getattr(options, "coupling", False) and options.edges == "enhanced" and options.hops
        self.coupling = Coupling(merged_edges(self.prior), genes) if is_coupled else None
        self.register_buffer("lasting", torch.zeros(genes))  # the share of an offset that is not mere noise
        self.register_buffer("mean_change", torch.zeros(conditions, len(self.knots), genes))
        self.register_buffer("centre", torch.zeros(genes))  # the mean start
        self.register_buffer("spread", torch.ones(genes))
        self.noise = options.noise

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[ForecastData, dict[str, Any]]:
        if isinstance(adata.X, np.ndarray) and (is_empty := np.isnan(adata.X).all(axis=0)).any():
            warn(f"Never measured, and so not forecast: {listed(adata.var_names[is_empty])}.")
            adata = adata[:, ~is_empty].copy()
        return prepare_forecast(adata, settings)

    def initialise(self, data: ForecastData) -> None:
        self.load_pretrained(data.cells)
        self.spread.copy_(torch.tensor(data.batch.spread))
        train = data.batch.train
        trend = Trend.of(train, len(self.mean_change), self.knots)
        self.centre.copy_(torch.as_tensor(trend.centre))
        self.mean_change.copy_(torch.as_tensor(trend.changes))
        left = measured_mean(train.later - trend.forecast(train), axis=1)
        offset = train.starts.offset
        lasting = 1 + (left * offset).sum(0) / (np.square(offset).sum(0) + 1e-9)
        self.lasting.copy_(torch.as_tensor(lasting.clip(0, 1)))
        if self.noise is None:
            self.noise = choose_noise(trend.start(train.starts), left, data.series.group[train.series])
            note(f"Cross-validation on the training series chose model.noise={self.noise:g}.")

    def forward(self, starts: Starts, weights: Tensor) -> Tensor:
        """Standardised values [series, times, genes] at the times that `weights` [series, times, knots] make."""
        level = torch.where(starts.level.isnan(), self.centre, starts.level)
        centred = level - self.centre
        inputs = network_input(centred + self.lasting * starts.offset)
        if self.training:
            inputs = inputs + self.noise * torch.randn_like(inputs)
        # An offset that all genes of a sample share is likelier to be technical than one gene's own.
        shared = starts.offset.mean(1, keepdim=True).expand_as(level)
        own = [torch.stack([centred, 2 * starts.offset, 2 * shared], 2)] if self.options.residual else []
        if isinstance(self.backbone, Backbone):
            states = self.backbone.states(inputs)
            features = self.backbone.features_of(states)
            own += [0.1 * states.genes.permute(2, 0, 1)] if self.reads_states else []
        else:
            features = self.backbone(inputs)
        changes = torch.zeros_like(self.mean_change[starts.condition])
        if self.own is not None:
            changes = changes + self.own(torch.cat(own, 2), starts.condition)
        if self.dense is not None:
            changes = changes + self.dense(features, starts.condition)
        if self.coupling is not None:
            offset = starts.offset[:, None]  # the edges relate departures from the group, not from the start
            changes = self.spread * self.coupling.smooth((changes + offset) / self.spread) - offset
        start = (level + starts.offset)[:, None]
        if self.options.residual:
            return start + weights @ (changes + self.mean_change[starts.condition])
        return start + weights @ (changes - start)

    def loss(self, batch: Batch) -> Tensor:
        examples = batch.train if self.training else batch.val
        chosen = self._drawn(len(examples.series)) if self.training else slice(None)
        predicted = self(examples.starts[chosen], examples.weights[chosen])
        huber = HUBER if self.training and self.options.loss == "huber" else None
        loss = _masked_loss(self.weighted(predicted), self.weighted(examples.later[chosen]), huber)
        if self.training and self.coupling is not None:
            departures = batch.departures[self._drawn(len(batch.departures))]
            blurred = departures.nan_to_num() + COUPLING_NOISE * torch.randn_like(departures)
            loss = loss + _masked_loss(self.coupling(blurred), departures, 1.0)
        return loss

    def _drawn(self, count: int) -> Tensor:
        return torch.randperm(count, device=self.device)[: self.options.batch_size]

    @torch.no_grad()
    def _forecast(self, starts: Starts, weights: np.ndarray) -> np.ndarray:
        parts = [
            self(as_tensors(starts[rows], self.device), as_tensors(weights[rows], self.device)).cpu()
            for rows in in_batches(np.arange(len(weights)), 256)
        ]
        return torch.cat(parts).numpy()

    def _restored(self, standardised: np.ndarray) -> np.ndarray:
        return self.mean.cpu().numpy() + self.scale.cpu().numpy() * standardised

    def _in_data_units(self, standardised: np.ndarray) -> np.ndarray:
        return self.rescaling.restore(self._restored(standardised))

    def evaluate(self, data: ForecastData) -> Result:
        test, series, tested = data.examples(data.cells.split.test), data.series, None
        if len(test.series):
            guesses = {"model": self._forecast(test.starts, test.weights)}
            trend = Trend(self.centre.cpu().numpy(), self.mean_change.cpu().numpy())
            guesses |= baseline_forecasts(data, test, trend, self.settings)
            elapsed = series.times[test.series, 1:] - series.times[test.series, :1]
            if (elapsed[~np.isnan(test.later).all(2)] > self.knots[-1] * (1 + SAME_KNOT)).any():
                warn("Some test times lie after the last training time, whose forecast stands in for them.")
            guesses = {name: self._in_data_units(guess) for name, guess in guesses.items()}
            later = self._in_data_units(test.later)
            tested = Tested(guesses, later, elapsed, series.group[test.series], self.rescaling.weights)
        result = describe_forecasts(tested, self.genes, data.cells.split.unit)
        # Every later row that the data has, beside the part that it was in.
        numbers, steps = np.nonzero((series.rows[:, 1:] >= 0) & (data.starts.condition >= 0)[:, None])
        predictions = self._predictions(
            data.adata, series, data.starts, self.settings, numbers, series.times[:, 1:], steps
        )
        predictions.obs[keys.SPLIT] = pd.Categorical(data.cells.split.labels[series.rows[numbers, steps + 1]])
        result.arrays["predictions.h5ad"] = predictions
        result.tables |= self._edges(data)
        return result

    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        adata = self.require_data(adata)
        series, starts, times = read_query(adata, self.blueprint, settings)
        usable = np.flatnonzero(starts.condition >= 0)
        numbers, steps = usable.repeat(times.shape[1]), np.tile(np.arange(times.shape[1]), len(usable))
        predictions = self._predictions(adata, series, starts, settings, numbers, times, steps)
        result = Result(arrays={"predictions.h5ad": predictions})
        result.say(f"Forecast {len(usable):,} series at {times.shape[1]} times each.")
        is_far = np.sqrt(np.nanmean(np.square(starts.level + starts.offset)[numbers], axis=1)) > FAR
        predictions.obs[keys.UNFAMILIAR] = is_far
        if is_far.any():
            result.doubt(
                f"Do not rely on {len(set(numbers[is_far])):,} series that start far from all in training: "
                f"obs['{keys.UNFAMILIAR}'] marks them.",
            )
        return result

    def _predictions(
        self,
        adata: AnnData,
        series: Series,
        starts: Starts,
        settings: Settings,
        numbers: np.ndarray,
        times: np.ndarray,
        steps: np.ndarray,
    ) -> AnnData:
        """A row for each series in `numbers`, at its entry `steps` of `times` [series, any]."""
        values = self._forecast(starts, knot_weights(times - series.times[:, :1], self.knots))[numbers, steps]
        return predictions_at(
            self, adata, settings, series.rows[numbers, 0], times[numbers, steps], self._restored(values)
        )

    @torch.no_grad()
    def _edges(self, data: ForecastData) -> dict[str, pd.DataFrame]:
        if self.coupling is None:
            return edges.learned_edges(self, data.cells, self._mean_response)
        matrix = self.coupling.matrix()
        source, target, score = edges.strongest([matrix], len(matrix))
        signs = matrix[target, source]
        return {edges.EDGES_FILE: edges.edge_table(source, target, score, signs, self.genes, self.prior)}

    def _mean_response(self, level: Tensor) -> Tensor:
        """The forecast from these starts, averaged over knots and conditions."""
        weights = level.new_full((len(level), 1, len(self.knots)), 1 / len(self.knots))
        conditions = torch.arange(len(self.mean_change), device=self.device)[:, None].expand(-1, len(level))
        offset = torch.zeros_like(level)
        return torch.cat([self(Starts(level, offset, each), weights) for each in conditions], 1).mean(1)


def _masked_loss(predicted: Tensor, measured: Tensor, huber: float | None) -> Tensor:
    """The mean over the values that were measured."""
    errors = torch.where(measured.isnan(), 0, predicted - measured.nan_to_num())
    if huber is None:
        losses = errors.square()
    else:
        losses = functional.huber_loss(errors, torch.zeros_like(errors), "none", huber)
    return losses.sum() / (~measured.isnan()).sum().clamp(min=1)
