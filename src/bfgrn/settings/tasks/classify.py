"""Settings of task=classify."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Le

from bfgrn.settings.base import Fraction, NonNegative, TaskSettings, TaskSpec
from bfgrn.settings.bfreg import BASELINES, PAPER, BFRegSettings, NetworkSettings


@dataclass(kw_only=True)
class Classify(TaskSettings):
    name: str = "classify"
    baselines: list[Literal["forest", "xgboost"]] = field(default_factory=list)  # beside logistic regression


@dataclass(kw_only=True)
class Classifier(NetworkSettings):
    linear_path: bool = True
    masking: Fraction = 0.2  # the share of values hidden in each training step
    noise: NonNegative = 1.0  # added to the features that the head reads
    balance: Annotated[NonNegative, Le(1)] = 0.5  # a cell weighs (size of its class) ** -balance
    epochs: ClassVar[int] = 15


@dataclass(kw_only=True)
class BFRegClassifier(BFRegSettings, Classifier):
    epochs: ClassVar[int] = Classifier.epochs


@dataclass(kw_only=True)
class PaperClassifier(BFRegClassifier):
    epochs: ClassVar[int] = 100


_PLAIN: dict[str, Any] = {"linear_path": False, "masking": 0.0, "noise": 0.0, "balance": 0.0}

SPEC = TaskSpec(
    question="which type is each cell?",
    task=Classify(),
    models=[
        BFRegClassifier(),
        PaperClassifier(**PAPER, **_PLAIN),
        # Only the MLP's features have unit scale, as the backbone's do; the noise would drown the others'.
        *(Classifier(name=name, linear_path=False, noise=float(name == "mlp")) for name in BASELINES),
    ],
    module="bfgrn.bfreg.classify:ClassifyTask",
    headline_metrics=("macro_f1", "accuracy", "macro_auc"),
    higher_is_better=True,
    summary="bfgrn.bfreg.sweeps:summarise",
)
