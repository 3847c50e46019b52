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
from bfgrn.data.writing import as_table
from bfgrn.dynamics.simulation import simulate
from bfgrn.dynamics.system import System
from bfgrn.dynamics.system_file import load_system, system_from
from bfgrn.messages import BfgrnError
from bfgrn.nn.novelty import Novelty
from bfgrn.report.regression import draw_recovery
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain
from bfgrn.tasks.base import Task
from bfgrn.tasks.regress.data import Layout, RegressionData, parameter_ranges
from bfgrn.tasks.trajectory.data import tracks_of

CALIBRATION_SIMULATIONS = 500


class RegressTask(Task):
    always_simulates = True
    headline_metrics = ("error_inside", "error_outside", "flagged_outside")

    low: Tensor  # [P], the training ranges
    high: Tensor
    margin: Tensor  # [P], the error that 95% of fresh simulations stay within

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.automatic_optimization = False
        model, self.names = settings.model, list(blueprint["ranges"])
        sizes = pairwise([blueprint["width"], *[model.width] * model.depth])
        hidden = [layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())]
        self.network = nn.Sequential(
            nn.Dropout(model.dropout), *hidden, nn.Linear(model.width, len(self.names))
        )
        self.novelty = Novelty(blueprint["width"], settings.task.simulations)
        for name, ends in zip(("low", "high"), zip(*blueprint["ranges"].values(), strict=True), strict=True):
            self.register_buffer(name, torch.tensor(ends).float(), persistent=False)
        self.register_buffer("margin", torch.zeros(len(self.names)))

    @classmethod
    def simulate(cls, settings: Settings) -> AnnData:
        system, ranges = _system_and_ranges(settings, may_read_values=True)
        settings.task.ranges = ranges
        middles = {name: sum(span) / 2 for name, span in ranges.items()}
        return simulate(
            system.replace(parameters=middles | system.parameters), settings.simulation, settings.seed
        )

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[RegressionData, dict[str, Any]]:
        system, ranges = _system_and_ranges(settings, may_read_values=False)
        data = RegressionData(adata, system, ranges, settings)
        return data, plain(
            {
                "system": system.blinded().to_dict(),
                "ranges": ranges,
                "layout": data.layout,
                "width": data.width,
            }
        )

    def initialise(self, data: RegressionData) -> None:
        data.simulate_training_set()
        self.novelty.fit(torch.tensor(data.features).float())

    def forward(self, features: Tensor) -> Tensor:
        """[N, P] from [N, F]. Inside, both are scaled, so that units do not matter."""
        return self.low + (self.high - self.low) * (0.5 + self.network(self.novelty.standardise(features)))

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.Adam(self.parameters(), self.settings.model.learning_rate, fused=True)
        return [optimiser], [
            torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.settings.trainer.max_epochs or 1)
        ]

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> None:
        loss, optimiser = (
            ((self(batch[0]) - batch[1]) / (self.high - self.low)).abs().mean(),
            self.trainer.optimizers[0],
        )
        optimiser.zero_grad()
        self.manual_backward(loss)
        optimiser.step()
        self.track(loss=loss)

    def on_train_epoch_end(self) -> None:
        self.lr_scheduler_step(self.trainer.lr_scheduler_configs[0].scheduler, None)

    @torch.no_grad()
    def evaluate(self, data: RegressionData) -> Result:
        features, parameters = (
            torch.tensor(part).float() for part in data.drawn(CALIBRATION_SIMULATIONS, stream=2)
        )
        self.margin = (self(features) - parameters).abs().quantile(0.95, dim=0)
        self.novelty.calibrate(features)

        tests, truth, varied = data.test_set()
        estimates, is_flagged = self._estimate(tests)
        rows = np.arange(len(varied))
        table = pd.DataFrame(
            {
                "name": np.array(self.names)[varied],
                "truth": truth[rows, varied],
                "estimate": estimates[rows, varied],
            }
        )
        table = table.assign(
            inside=table["truth"].between(data.low[varied], data.high[varied]), flagged=is_flagged
        )
        errors = (table["estimate"] - table["truth"]).abs() / (data.high - data.low)[varied]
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
        estimate, margin = (
            np.median(estimates[~is_flagged] if is_sound else estimates, axis=0),
            self.margin.numpy(),
        )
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
        return Result(
            [verdict],
            not is_flagged.any(),
            {"unfamiliar": is_flagged.mean()},
            tables,
            arrays={"predictions.h5ad": by_series},
        )

    def _estimate(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = torch.tensor(features).float()
        estimates = self(values)
        is_beyond = ((estimates < self.low - self.margin) | (estimates > self.high + self.margin)).any(1)
        return estimates.double().numpy(), (self.novelty.is_unfamiliar(values) | is_beyond).numpy()


def _system_and_ranges(
    settings: Settings, may_read_values: bool
) -> tuple[System, dict[str, tuple[float, float]]]:
    """The system with the parameters to learn as its `infer`. Only without data may their values set the ranges."""
    system = load_system(settings)
    ranges = parameter_ranges(system, settings, may_read_values)
    return system.replace(infer=tuple(ranges)), ranges
