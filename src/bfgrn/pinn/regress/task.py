"""The feed-forward baseline of Mircea et al. (Fig. 3), which knows simulations but no equations."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor, nn

from bfgrn import keys
from bfgrn.analysis.simulation import simulate
from bfgrn.estimate.experiments import tracks_of
from bfgrn.io.writing import as_table
from bfgrn.messages import BfgrnError
from bfgrn.pinn.regress.data import Layout, RegressionData, Simulations
from bfgrn.pinn.regress.novelty import Novelty
from bfgrn.pinn.regress.ranges import system_and_ranges
from bfgrn.report.regression import draw_recovery
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain
from bfgrn.systems.files import system_from
from bfgrn.training.full_batch import as_tensors
from bfgrn.training.task import Task

CALIBRATION_SIMULATIONS = 500


class RegressTask(Task):
    always_simulates = True

    low: Tensor  # [P], the training ranges
    high: Tensor
    margin: Tensor  # [P], the error that 95% of fresh simulations stay within

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.automatic_optimization = False
        model, self.names = settings.model, list(blueprint["ranges"])
        sizes = pairwise([blueprint["width"], *[model.width] * model.depth])
        hidden = [layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())]
        # Training drops inputs by itself. Saved models count the layers from 1.
        self.network = nn.Sequential(nn.Identity(), *hidden, nn.Linear(model.width, len(self.names)))
        self.novelty = Novelty(blueprint["width"], settings.task.simulations)
        for name, ends in zip(("low", "high"), zip(*blueprint["ranges"].values(), strict=True), strict=True):
            self.register_buffer(name, torch.tensor(ends, dtype=torch.float64), persistent=False)
        self.register_buffer("margin", torch.zeros(len(self.names)))

    @classmethod
    def simulate(cls, settings: Settings) -> AnnData:
        system, ranges = system_and_ranges(settings, may_read_values=True)
        settings.task.ranges = ranges
        middles = {name: sum(span) / 2 for name, span in ranges.items()}
        system = system.replace(parameters=middles | system.parameters)
        return simulate(system, settings.simulation, settings.seed)

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[RegressionData, dict[str, Any]]:
        system, ranges = system_and_ranges(settings, may_read_values=False)
        data = RegressionData(adata, system, ranges, settings)
        blueprint = {"system": system.blinded().to_dict(), "ranges": ranges}
        return data, plain(blueprint | {"layout": data.layout, "width": data.width})

    def initialise(self, data: RegressionData) -> None:
        data.batch = data.drawn(self.settings.task.simulations, stream=1)
        self.novelty.fit(torch.from_numpy(data.batch.features))

    def forward(self, features: Tensor) -> Tensor:
        """[N, P] from [N, F]. Inside, both are scaled, so that units do not matter."""
        return self.low + (self.high - self.low) * (0.5 + self.network(self.novelty.standardise(features)))

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.Adam(self.parameters(), self.settings.model.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
            optimiser, self.settings.trainer.max_epochs or 1
        )
        return [optimiser], [schedule]

    def training_step(self, simulations: Simulations, index: int) -> None:
        """A whole epoch, since an update of so small a network takes less time than Lightning's hooks around it."""
        model, optimiser = self.settings.model, self.trainer.optimizers[0]
        order = torch.randperm(len(simulations.features), device=self.device)
        features = self.novelty.standardise(simulations.features[order])
        features *= torch.rand_like(features).ge_(model.dropout).div_(1 - model.dropout)
        targets = ((simulations.parameters[order] - self.low) / (self.high - self.low) - 0.5).float()
        for inputs, wanted in zip(
            features.split(model.batch_size), targets.split(model.batch_size), strict=True
        ):
            loss = nn.functional.l1_loss(self.network(inputs), wanted)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            self.track(loss=loss)
        self.lr_scheduler_step(self.trainer.lr_scheduler_configs[0].scheduler, None)

    @torch.no_grad()
    def evaluate(self, data: RegressionData) -> Result:
        fresh = as_tensors(data.drawn(CALIBRATION_SIMULATIONS, stream=2), self.device)
        self.margin = (self(fresh.features) - fresh.parameters).abs().quantile(0.95, dim=0).float()
        self.novelty.calibrate(fresh.features)

        tests, parameters, varied = data.test_set()
        estimates, is_flagged = self._estimate(tests)
        truth, estimate = (values[np.arange(len(varied)), varied] for values in (parameters, estimates))
        table = pd.DataFrame({"name": np.array(self.names)[varied], "truth": truth, "estimate": estimate})
        table["inside"] = table["truth"].between(data.low[varied], data.high[varied])
        table["flagged"] = is_flagged
        errors = np.abs(estimate - truth) / (data.high - data.low)[varied]
        result = self.apply_to(data.adata, self.settings)
        for side, chosen in (("inside", table["inside"]), ("outside", ~table["inside"])):
            if chosen.any():
                error, flagged = errors[chosen].mean(), is_flagged[chosen].mean()
                result.metrics |= {f"error_{side}": error, f"flagged_{side}": flagged}
                result.verdict.append(
                    f"On {chosen.sum()} test simulations {side} the training ranges, the mean error is "
                    f"{error:.1%} of a range's width, and {flagged:.0%} are flagged as unfamiliar."
                )
        result.tables["test_simulations.csv"] = table
        result.figures = {"Estimates against the truth": partial(draw_recovery, table, data.ranges)}
        return result

    @torch.no_grad()
    def apply_to(self, adata: AnnData | None, settings: Settings) -> Result:
        if adata is None:
            raise BfgrnError(
                "A regression network estimates parameters from time courses. Give data.path=FILE."
            )
        tracks = tracks_of(adata, system_from(self.blueprint["system"]), settings.data)
        estimates, is_flagged = self._estimate(Layout(**self.blueprint["layout"]).features(tracks))
        obs = tracks.labels.assign(**{keys.UNFAMILIAR: is_flagged}).rename(index=str)
        by_series = AnnData(estimates, obs, pd.DataFrame(index=self.names))

        # Series that share their parameters are pooled; flagged ones only if there are no others.
        is_sound = not is_flagged.all()
        estimate = np.median(estimates[~is_flagged] if is_sound else estimates, axis=0)
        margin = self.margin.numpy()
        table = pd.DataFrame(
            {"name": self.names, "estimate": estimate, "low": estimate - margin, "high": estimate + margin}
        )
        table["identified"] = is_sound & (margin < (self.high - self.low).numpy() / 4)
        if not is_sound:
            table[["low", "high"]] = np.nan
        verdict = (
            f"{is_flagged.sum()} of {len(obs)} series are unlike the training simulations, and their estimates "
            "mean nothing. Widen task.ranges, match simulation.noise to the data, or use task=trajectory."
            if is_flagged.any()
            else f"All {len(obs)} series resemble the training simulations. The estimates hold only inside task.ranges."
        )
        tables = {"parameters.csv": table, "series.csv": as_table(by_series)}
        metrics = {"unfamiliar": is_flagged.mean()}
        return Result(
            [verdict], not is_flagged.any(), metrics, tables, arrays={"predictions.h5ad": by_series}
        )

    def _estimate(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = torch.tensor(features).float()
        estimates = self(values)
        is_beyond = ((estimates < self.low - self.margin) | (estimates > self.high + self.margin)).any(1)
        return estimates.double().numpy(), (self.novelty.is_unfamiliar(values) | is_beyond).numpy()
