"""The `model.*` keys that the tasks built on BFReg-NN share. docs/bfreg.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Le

from bfgrn.settings.base import (
    Count,
    Fraction,
    ModelSettings,
    NonNegative,
    Positive,
    Width,
)

Level = Literal["gene", "protein", "pathway"]


@dataclass(kw_only=True)
class NetworkSettings(ModelSettings):
    """The head and the training, for BFReg-NN and the networks it is compared with."""

    width: Width = 4
    head: Width = 64
    dropout: Fraction = 0.2
    batch_size: Count = 64
    epoch_size: Count = 8192  # the most cells in an epoch
    learning_rate: Positive = 1e-2
    weight_decay: NonNegative = 2.0  # at 1,000 training samples; it shrinks as they grow
    optimiser: Literal["scaled", "plain"] = "scaled"
    patience: Count = 10
    freeze: bool = True  # of a pretrained backbone
    epochs: ClassVar[int] = 30


@dataclass(kw_only=True)
class BFRegSettings(NetworkSettings):
    name: str = "bfreg"
    levels: list[Level] | None = None  # None: those that the prior has
    edges: Literal["basic", "enhanced"] = "enhanced"
    hops: Annotated[int, Ge(0), Le(1000)] = 1
    hierarchy: bool = True
    alpha: Fraction = 5e-3
    rank: Annotated[int, Ge(0), Le(100_000)] = 16
    gene_specific: bool = True
    genes_to_head: bool = True


# The keys that shape a backbone's weights. A pretrained backbone brings its own.
BACKBONE_KEYS = (
    "width",
    "levels",
    "edges",
    "hops",
    "hierarchy",
    "alpha",
    "rank",
    "gene_specific",
    "genes_to_head",
)
# What turns the default into the form of Dai et al.
PAPER: dict[str, Any] = {
    "name": "paper",
    "alpha": 1e-4,
    "rank": 0,
    "gene_specific": False,
    "genes_to_head": False,
    "head": 256,
    "dropout": 0.0,
    "optimiser": "plain",
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
}
# Names of `model=` that put another network in the backbone's place.
BASELINES = ("mlp", "spectral", "gcn", "gat", "pnet", "dcell")
