"""From AnnData to the snapshots that a density model is trained on."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData
from scipy import stats

from bfgrn.data.memory import require_memory, require_network
from bfgrn.data.populations import Populations, Snapshot, gather_populations
from bfgrn.data.times import clock_zero, require_times
from bfgrn.estimate.experiments import check_columns, held_out, is_logged, transformed
from bfgrn.estimate.particles import Particles
from bfgrn.estimate.scales import ParameterSpace, natural_scales
from bfgrn.messages import BfgrnError, listed, note
from bfgrn.settings import Settings
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.kernels import Array
from bfgrn.systems.origins import with_origins
from bfgrn.systems.system import System
from bfgrn.systems.treatments import with_knockouts
from bfgrn.training.full_batch import FullBatch

LEAST_SPREAD = -9.0  # in z: a spread or a noise level this far below its first guess counts as none
MOST_SHAPE_CELLS = 4096
MOST_GRID_GENES = 3  # for model=paper


@dataclass
class SnapshotProblem:
    cloud: Particles
    snapshots: list[Snapshot]  # counted from the system's origins
    is_fixed: Array  # [D], unknowns that this problem does not have
    shapes: Array  # [n, G], standardised first cells, NaN for a gene that starts out normal


class SnapshotData(FullBatch[SnapshotProblem]):
    def __init__(self, adata: AnnData, system: System, settings: Settings) -> None:
        if system.cells > 1:
            raise BfgrnError(
                f"The system is a tissue of {system.cells} cells, but snapshots do not say which cells "
                "were neighbours. Set tissue.cells=1, or use task=trajectory with tracked cells."
            )
        _refuse_other_designs(system)
        adata, self.transform = transformed(adata, system, settings.data)
        check_columns(adata, system, settings.data)
        times = require_times(adata, settings.data)
        populations = gather_populations(adata, times, system.inputs, held_out(adata, settings.data))
        self.replicate_count = populations.replicate_count
        problem = _build_problem(system, populations, settings, is_logged(system, self.transform))
        columns = [system.spelled(populations.columns).index(name) for name in problem.cloud.outputs]
        for snapshot in populations.snapshots:
            snapshot.values = snapshot.values[:, columns]
        self.held_out = [snapshot for snapshot in populations.snapshots if snapshot.is_held_out]
        _check_size(problem, settings)
        super().__init__(adata, problem, settings.model.steps if settings.model.name == "paper" else 1)


def _refuse_other_designs(system: System) -> None:
    entries = ("events", "conditions", "steady_start", "varies_by", "shared_noise")
    unused = [f"`{entry}`" for entry in entries if getattr(system, entry)]
    unused += ["noise that is not normal"] * bool(
        set(map(system.noise_of, system.names)) - {"auto", "normal"}
    )
    unused += ["a switch that moves with genes or parameters"] * system.has_moving_switch
    if unused:
        raise BfgrnError(
            f"task=snapshot cannot fit a system with {listed(unused)}. Write a treatment that changes with step(t - 2) "
            "in the equations, or fit the mean of each sample with task=trajectory."
        )


def _build_problem(
    system: System, populations: Populations, settings: Settings, is_logged: bool
) -> SnapshotProblem:
    snapshots = [snapshot for snapshot in populations.snapshots if not snapshot.is_held_out]
    times = sorted({snapshot.time for snapshot in snapshots})
    if len(times) < 2:
        raise BfgrnError(
            f"The data has one time point ({listed(times)}), and a fit needs at least two. Check data.time_key."
        )
    earliest = min(snapshot.time for snapshot in populations.snapshots)
    if earliest < times[0] and not system.initial:
        raise BfgrnError(
            f"The cells at time {earliest:g} are held out, but the population starts at the first fitted time, "
            f"{times[0]:g}, and cannot be run backwards. Hold out a later time."
        )
    system, conditions = with_knockouts(
        system, Conditions.constant(populations.inputs[:, None]), populations.knockouts
    )
    inputs, columns = conditions.before[:, 0], system.spelled(populations.columns)
    cells = dict(zip(columns, np.vstack([snapshot.values for snapshot in snapshots]).T, strict=True))
    system = system if is_logged else with_origins(system, cells, np.array(times))
    for snapshot in populations.snapshots:
        snapshot.values = snapshot.values - system.origins_of(columns)
    cells = {name: values - system.origins.get(name, 0) for name, values in cells.items()}
    first = dict(zip(columns, np.vstack([s.values for s in snapshots if s.time == times[0]]).T, strict=True))
    is_exact = settings.data.exact_start
    if is_exact:
        _check_exact_start(system, first)
        snapshots = [snapshot for snapshot in snapshots if snapshot.time > times[0]]
    is_seen = np.any([np.isfinite(snapshot.values[0]) for snapshot in snapshots], axis=0)
    seen = {name for name, is_in_use in zip(columns, is_seen, strict=True) if is_in_use}
    outputs = [name for name in (*system.genes, *system.observables) if name in seen]
    sizes = {
        name: float(np.sqrt(np.nanmean(v**2))) or 1.0 for name, v in cells.items() if np.isfinite(v).any()
    }
    origin = clock_zero(np.array(times)) if system.initial else times[0]
    if origin >= times[-1]:
        raise BfgrnError("The system's `initial` values hold at t = 0, and no snapshot comes after that.")
    if origin != times[0]:
        note(
            "The system's `initial` values hold at t = 0. Earlier snapshots count as measurements of that start."
        )
        times = sorted({origin, *times})
    for snapshot in populations.snapshots if is_logged else ():
        snapshot.values = np.log1p(snapshot.values)
    scale, _, space = natural_scales(system, sizes, np.abs(inputs).max(axis=0), times[-1] - origin)

    starts = np.column_stack([first.get(gene, np.nan * first[columns[0]]) for gene in system.genes])
    is_measured = np.isfinite(starts).any(axis=0)
    filled = np.where(is_measured, starts, scale * np.resize([0.8, 1.2], len(starts))[:, None])
    mean, spread = np.nanmean(filled, axis=0), np.maximum(np.nanstd(filled, axis=0), 1e-4 * scale)
    noise = np.array(
        [
            _narrowest(snapshots, columns.index(name), np.log1p(sizes[name]) if is_logged else sizes[name])
            / 2
            for name in outputs
        ]
    )
    intrinsic = 0.1 * scale / np.sqrt(times[-1] - times[0])
    space = _widened(space, mean / scale, scale, np.r_[spread, intrinsic, noise])

    has_intrinsic = settings.task.intrinsic_noise
    is_settled = np.isin(system.genes, list(system.initial)) | is_exact
    is_fixed = np.r_[
        [False] * len(system.infer),
        is_settled,
        is_settled,
        [not has_intrinsic] * len(scale),
        [False] * len(outputs),
    ]
    stops, is_present = [time for time in times if time >= origin], ~system.knocked_out(inputs)
    cloud = Particles(
        system,
        outputs,
        times,
        stops,
        inputs,
        is_present,
        system.is_written(inputs),
        is_logged,
        has_intrinsic,
        scale,
        space,
    )
    shapes = _shapes((starts - mean) / spread, is_exact, settings.seed)
    note(
        f"{sum(len(s.values) for s in snapshots):,} cells at {len(times)} times under {len(inputs)} condition(s), in "
        f"{populations.replicate_count} replicate(s), measuring {listed(outputs)}. "
        f"To estimate: {listed(system.infer, 20)}."
    )
    note(
        f"The initial population is {'shaped like the first snapshot' if len(shapes) else 'taken to be normal'}."
    )
    return SnapshotProblem(cloud, snapshots, is_fixed, shapes)


def _check_size(problem: SnapshotProblem, settings: Settings) -> None:
    cloud, model, genes = problem.cloud, settings.model, len(problem.cloud.gene_scale)
    # A particle has a state at each time, and the sines and cosines of at least 12 frequencies.
    particle = 8.0 * (2 * len(cloud.times) * len(cloud.inputs) * genes + 48)
    require_memory(particle * settings.task.particles, "The fit", "task.particles")
    if model.name != "paper":
        unknowns = len(cloud.space.size)
        require_memory(
            16.0 * model.starts * unknowns * (unknowns + 2 * len(cloud.times) * len(cloud.outputs)),
            "The fit",
            "model.starts",
        )
    else:
        is_whole = cloud.outputs == cloud.system.genes and all(
            np.isfinite(one.values).all() for one in problem.snapshots
        )
        is_plain = len(cloud.inputs) == 1 and not (cloud.has_intrinsic_noise or cloud.is_logged)
        if not (
            is_whole and is_plain and problem.snapshots[0].time == cloud.stops[0] and genes <= MOST_GRID_GENES
        ):
            raise BfgrnError(
                f"model=paper puts a grid over the genes, so it needs at most {MOST_GRID_GENES}, each measured in "
                "every cell from the start, one condition, no transform and no intrinsic noise. "
                "The default model needs none of that."
            )
        grids = model.bins**genes + model.normalisation_points
        points = model.pde_points + model.initial_points + len(cloud.times) * grids
        keys = "model.bins, model.pde_points, model.initial_points, model.normalisation_points"
        require_network(model.width, model.depth, points, keys)


def _check_exact_start(system: System, first: dict[str, np.ndarray]) -> None:
    if system.initial:
        raise BfgrnError("data.exact_start=true clashes with the system's `initial`. Leave one of them out.")
    if missing := [gene for gene in system.genes if not np.isfinite(first.get(gene, np.nan)).all()]:
        raise BfgrnError(
            f"data.exact_start=true needs every gene at the first time, but {listed(missing)} is empty there."
        )


def _narrowest(snapshots: list[Snapshot], column: int, size: float) -> float:
    """The least spread of an output in any snapshot, which its measurement noise cannot exceed."""
    return max(float(np.nanmin([snapshot.values[:, column].std() for snapshot in snapshots])), 1e-3 * size)


def _widened(
    space: ParameterSpace, means: np.ndarray, scale: np.ndarray, spreads: np.ndarray
) -> ParameterSpace:
    """The parameters' space, followed by the initial means in units of `scale`, and by all standard deviations."""
    genes, count = len(scale), len(spreads)
    return ParameterSpace(
        size=np.r_[space.size, scale, spreads],
        is_positive=np.r_[space.is_positive, [False] * genes, [True] * count],
        low=np.r_[space.low, np.where(means > 0.5, 0, -np.inf), [LEAST_SPREAD] * count],
        high=np.r_[space.high, [np.inf] * genes, [6.0] * count],
        centre=np.r_[space.centre, means, np.zeros(count)],
        origin=np.r_[space.origin, np.zeros(genes + count)],
    )


def _shapes(standardised: np.ndarray, is_exact: bool, seed: int) -> np.ndarray:
    """The first cells, if they show skew, heavy tails, several modes or correlation; otherwise none."""
    is_measured = np.isfinite(standardised).any(axis=0)
    cells = standardised[np.isfinite(standardised[:, is_measured]).all(axis=1)]
    own = cells[:, is_measured & (cells.std(axis=0) > 0.5)] if len(cells) else cells
    if not is_exact and (len(cells) < 30 or not own.size or _departure_from_normal(own) < 3):
        return cells[:0]
    return np.random.default_rng(seed).permutation(cells)[:MOST_SHAPE_CELLS]


def _departure_from_normal(cells: np.ndarray) -> float:
    """The largest z-score of any gene's skew or kurtosis, or of any pair's correlation."""
    correlations = np.triu(cells.T @ cells, 1).ravel() / np.sqrt(len(cells))
    return float(np.abs(np.r_[stats.skewtest(cells)[0], stats.kurtosistest(cells)[0], correlations]).max())
