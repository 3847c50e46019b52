"""Settings of task=topology. docs/topology.md describes each key."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Le

from bfgrn.settings.base import Count, ModelSettings, Positive, TaskSettings, TaskSpec


@dataclass(kw_only=True)
class Topology(TaskSettings):
    name: str = "topology"
    rows: Literal["auto", "tracks", "snapshots", "pseudotime"] = "auto"
    root: str | None = None  # a cell's name, or a label of data.label_key
    regulators: list[str] | str | None = None
    inputs: list[str] | str | None = None
    decay: Positive | dict[str, Positive] = field(default_factory=dict)
    dropouts: bool | None = None
    circuit: bool = True
    around: list[str] | str | None = None
    circuit_size: Annotated[int, Ge(2), Le(200)] = 50


@dataclass(kw_only=True)
class SparseHill(ModelSettings):
    name: str = "sparse_hill"
    penalty: Positive | None = None  # chosen on held-out transitions unless it is given
    prior_discount: Annotated[Positive, Le(1)] = 0.4
    circuit_steps: Count = 100
    epochs: ClassVar[int] = 20  # each is one resample


SPEC = TaskSpec(
    question="who regulates whom, and with what sign?",
    task=Topology(),
    models=[SparseHill()],
    module="bfgrn.topology.task:TopologyTask",
    headline_metrics=("auprc", "auroc", "held_out_gain", "circuit_explained"),
    summary="bfgrn.topology.sweeps:summarise",
    fits_equations=True,
)
