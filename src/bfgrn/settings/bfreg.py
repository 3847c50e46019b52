"""The `model.*` keys that the tasks built on BFReg-NN share. docs/bfreg.md describes each."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge

from bfgrn.settings.base import Count, Fraction, ModelSettings, NonNegative, Positive

Level = Literal["gene", "protein", "pathway"]
Size = Annotated[int, Ge(0)]


@dataclass(kw_only=True)
class NetworkSettings(ModelSettings):
    """The head and the training, for BFReg-NN and the networks it is compared with."""

    width: Count = 4
    head: Count = 64
    dropout: Fraction = 0.2
    batch_size: Count = 64
    epoch_size: Count = 4096  # the most cells in an epoch
    learning_rate: Positive = 3e-3
    weight_decay: NonNegative = 0.1
    schedule: Literal["cosine", "constant"] = "cosine"
    patience: Count = 10
    freeze: bool = True  # of a pretrained backbone
    epochs: ClassVar[int] = 30


@dataclass(kw_only=True)
class BFRegSettings(NetworkSettings):
    name: str = "bfreg"
    levels: list[Level] | None = None  # None: those that the prior has
    edges: Literal["basic", "enhanced"] = "enhanced"
    hops: Size = 1
    hierarchy: bool = True
    alpha: Fraction = 5e-3
    rank: Size = 16
    gene_specific: bool = True
    genes_to_head: bool = True
