"""The settings that all tasks share. docs/settings.md describes each key."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Lt
from pydantic import BeforeValidator

from bfgrn.settings.base import MOST, Count, Fraction, NonNegative, Positive, Section

MOST_CELLS = 2500  # of a tissue


def _spelt_out(size: Any) -> Any:
    """A system file's values come as text, and "1e3" is no integer until it is a float."""
    return float(size) if isinstance(size, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", size) else size


Steady = Annotated[Literal["inf"], BeforeValidator(str)]  # as text, which JSON can hold
TissueSize = Annotated[int, Ge(1), Le(MOST_CELLS), BeforeValidator(_spelt_out)]


@dataclass(kw_only=True)
class DataSettings(Section):
    """Where the data is and what its columns mean."""

    path: str | None = None
    example: Literal["pbmc68k_reduced"] | None = None
    time_key: str | list[str] = "time"  # a list holds the pseudotime of each branch
    series_key: str | list[str] = "series"
    cell_key: str = "cell"
    label_key: str | None = None
    condition_key: str | None = None
    knockout_key: str | None = None
    perturbation_key: str | None = None
    group_key: str | None = None
    split_key: str | None = None
    holdout_times: list[float | str] | None = None
    genes: Annotated[int, Ge(1)] | list[str] | str | None = None
    ignore: list[str] | str | None = None
    layer: str = "X"
    gene_key: str = "var_names"
    genes_in_rows: bool | None = None  # None: they are columns, unless the table looks otherwise
    transform: Literal["auto", "none", "log1p", "lognorm"] = "auto"
    stream: bool | None = None  # None: if the matrix is large
    exact_start: bool = False
    val_fraction: Fraction = 0.15
    test_fraction: Fraction = 0.2

    @property
    def time_column(self) -> str:
        """`time_key`, or the first of a list."""
        return self.time_key if isinstance(self.time_key, str) else next(iter(self.time_key), "")


@dataclass(kw_only=True)
class PriorSettings(Section):
    """Files of known relations between genes."""

    grn: str | None = None
    ppi: str | None = None
    pathways: str | None = None
    aliases: str | None = None
    use: Literal["real", "shuffled", "none"] = "real"


@dataclass(kw_only=True)
class TissueSettings(Section):
    """Which cells communicate. A key given here replaces the system file's."""

    cells: TissueSize | None = None
    layout: Literal["complete", "grid", "line", "ring"] | None = None
    shape: tuple[TissueSize, TissueSize] | None = None
    edges: list[tuple[int, int]] | str | None = None


@dataclass(kw_only=True)
class SimulationSettings(Section):
    """How data is made from a system. Never applied to a user's file."""

    series: Count = 1
    end: Positive = 50.0
    points: Annotated[int, Ge(2), Le(MOST)] = 25
    times: list[float | Steady] | None = None
    end_points_only: bool = False
    initial_range: tuple[float, float] = (0.0, 1.0)
    initial_normal: tuple[float, NonNegative] | None = None  # a mean and a spread, in place of the range
    snapshot_cells: Count | None = None  # fresh cells at each time, in place of tracked ones
    intrinsic_noise: NonNegative = 0.0
    noise: NonNegative = 0.0
    relative_noise: NonNegative = 0.0  # the standard deviation of the logarithm
    clip: bool = False
    genes: list[str] | None = None
    exact_start: bool | None = None  # true for tracked cells, false for snapshots
    inputs: dict[str, float | list[float] | dict[float, float]] = field(default_factory=dict)
    conditions: list[str] | str | None = None  # of the system file; by default all
    knockout: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class TrainerSettings(Section):
    """What is handed to Lightning's Trainer."""

    max_epochs: Count | None = None
    accelerator: Literal["cpu", "gpu", "cuda", "auto"] = "cpu"
    devices: Annotated[int, Ge(1), Le(512)] | Literal["auto"] = 1  # on each node
    num_nodes: Annotated[int, Ge(1), Le(100_000)] = 1
    precision: Literal[32, "bf16-mixed"] = 32
    progress_bar: bool = True


@dataclass(kw_only=True)
class LoggerSettings(Section):
    """Where the course of training is recorded."""

    name: Literal["csv", "wandb", "none"] = "csv"
    project: str = "bfgrn"
    entity: str | None = None
    group: str | None = None  # in a sweep, the name of its folder
    offline: bool = False
    log_model: bool = False


@dataclass(kw_only=True)
class Settings(Section):
    """Everything a command is told. `task` and `model` hold the dataclasses of the chosen task's spec."""

    task: Any = None
    model: Any = None
    analysis: Any = None
    system: str | None = None
    parameters: dict[str, float] = field(default_factory=dict)
    tissue: TissueSettings = field(default_factory=TissueSettings)
    simulation: SimulationSettings = field(default_factory=SimulationSettings)
    data: DataSettings = field(default_factory=DataSettings)
    prior: PriorSettings = field(default_factory=PriorSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    logger: LoggerSettings = field(default_factory=LoggerSettings)
    seed: Annotated[int, Ge(0), Lt(2**32)] = 0
    out: str | None = None
    run: str | None = None
    pretrained: str | None = None
    reference: str | None = None
    times: list[float | str] | None = None
    density: bool = False  # predict with a flow: also give each cell's log-density
    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        # The data.* keys that the caller spelt out. `predict` takes all others from the model.
        self.given_data: dict[str, Any] = {}
