"""Settings of task=impute."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Lt

from bfgrn.settings.base import Count, Positive, TaskSettings, TaskSpec
from bfgrn.settings.bfreg import BASELINES, PAPER, BFRegSettings, NetworkSettings


@dataclass(kw_only=True)
class Impute(TaskSettings):
    name: str = "impute"
    hidden: Annotated[Positive, Lt(1)] = 0.6  # the share of measured values hidden for scoring
    dropouts: bool = False  # treat zeros as not measured


@dataclass(kw_only=True)
class Imputer(NetworkSettings):
    linear_path: bool = True
    hurdle: bool = True  # predict whether a value is zero and, apart, its size if it is not
    vary_hidden: bool = True  # train with few and with many gaps, not with task.hidden alone
    batch_size: Count = 32
    learning_rate: Positive = 3e-3
    epochs: ClassVar[int] = 40


@dataclass(kw_only=True)
class BFRegImputer(BFRegSettings, Imputer):
    batch_size: Count = Imputer.batch_size
    learning_rate: Positive = Imputer.learning_rate
    epochs: ClassVar[int] = Imputer.epochs


SPEC = TaskSpec(
    question="what are the missing values?",
    task=Impute(),
    models=[
        BFRegImputer(),
        BFRegImputer(**PAPER, linear_path=False, hurdle=False, vary_hidden=False),
        *(Imputer(name=name, linear_path=False) for name in BASELINES),
    ],
    module="bfgrn.bfreg.impute:ImputeTask",
    headline_metrics=("mse", "factor_mse"),
    summary="bfgrn.bfreg.sweeps:summarise",
)
