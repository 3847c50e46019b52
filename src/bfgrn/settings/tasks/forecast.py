"""Settings of task=forecast. docs/forecast.md describes each."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from bfgrn.settings.base import Count, NonNegative, TaskSettings, TaskSpec
from bfgrn.settings.bfreg import BASELINES, PAPER, BFRegSettings, NetworkSettings


@dataclass(kw_only=True)
class Forecast(TaskSettings):
    name: str = "forecast"
    pool_group: bool = True  # a series is also given the first time points of the rest of its group
    baselines: list[Literal["kernel_ridge", "forest", "xgboost"]] = field(default_factory=list)


@dataclass(kw_only=True)
class Forecaster(NetworkSettings):
    decoder: Literal["auto", "gene", "mlp", "gru"] = "auto"
    residual: bool = True  # predict what is left after the start and its condition's mean change
    noise: NonNegative | None = None  # on the backbone's input; None: by cross-validation
    loss: Literal["huber", "squared"] = "huber"
    early_stopping: bool = False
    batch_size: Count = 128
    weight_decay: NonNegative = 0.5
    epochs: ClassVar[int] = 12


@dataclass(kw_only=True)
class BFRegForecaster(Forecaster, BFRegSettings):
    name: str = "bfreg"
    coupling: bool = True  # edges between the changes of genes at one time


@dataclass(kw_only=True)
class PaperForecaster(BFRegForecaster):
    epochs: ClassVar[int] = 100


_PAPER_SIZES: dict[str, Any] = {"width": 16, "alpha": 5e-3}

SPEC = TaskSpec(
    question="where will each series be later?",
    task=Forecast(),
    models=[
        BFRegForecaster(),
        PaperForecaster(
            **PAPER | _PAPER_SIZES,
            decoder="mlp",
            residual=False,
            noise=0.0,
            loss="squared",
            early_stopping=True,
            coupling=False,
        ),
        *(Forecaster(name=name, decoder="mlp", early_stopping=True) for name in BASELINES),
    ],
    module="bfgrn.bfreg.forecast.task:ForecastTask",
    headline_metrics=("mse", "mean_change_mse"),
    summary="bfgrn.bfreg.sweeps:summarise",
)
