"""From AnnData to the problem that a trajectory fit solves."""

import dataclasses

import numpy as np
from anndata import AnnData

from bfgrn.data.memory import require_network
from bfgrn.data.times import time_text
from bfgrn.estimate.building import build_problem
from bfgrn.estimate.experiments import held_out, is_logged, tracks_of, transformed
from bfgrn.estimate.problem import Problem
from bfgrn.messages import BfgrnError, listed, note
from bfgrn.pinn.trajectory.mesh import bytes_per_start
from bfgrn.settings import Settings
from bfgrn.systems.system import System
from bfgrn.training.full_batch import FullBatch

MOST_BYTES = 1.6e10


class CourseData(FullBatch[Problem]):
    """The batch is `problem` with its replicates pooled, and `group` is the place of each series in it."""

    def __init__(self, adata: AnnData, system: System, settings: Settings) -> None:
        adata, self.transform = transformed(adata, system, settings.data)
        self.is_logged, self.is_held_out = is_logged(system, self.transform), held_out(adata, settings.data)
        self.tracks = tracks_of(adata, system, settings.data)
        for name, column in system.varies_by.items():
            if column not in self.tracks.labels:
                raise BfgrnError(f"{name} varies by '{column}', but the data has no such column.")
        values = self.tracks.values.copy()
        values[tuple(index[self.is_held_out] for index in self.tracks.place)] = np.nan
        fitted = dataclasses.replace(self.tracks, values=values)
        self.problem = problem = build_problem(
            system, fitted, adata.obs, settings.data.exact_start, settings.task.noise, self.is_logged
        )
        if not np.isfinite(problem.values[problem.times > problem.conditions.since[:, :1]]).any():
            raise BfgrnError(
                "No series has a measurement after its first time point, and a fit needs at least two times. "
                "Check data.time_key, data.series_key and data.cell_key."
            )
        finite = problem.times[np.isfinite(problem.times)]
        self.end = float(finite.max()) if (finite > problem.conditions.origin.min()).any() else np.inf
        _check_design(problem, self.end)
        _describe(problem)

        model = settings.model
        pooled, self.group = problem.pooled()
        self.beyond_network = _beyond_network(problem) if model.name != "shooting" else ""
        has_network = model.name != "shooting" and not self.beyond_network
        if not has_network and (model.name == "paper" or not settings.task.polish):
            raise BfgrnError(
                f"model=paper and task.polish=false give a PINN's own estimate, but no PINN is trained on "
                f"{self.beyond_network or 'model=shooting'}. Leave them out."
            )
        if has_network:
            _check_size(pooled, settings)
        super().__init__(adata, pooled, model.steps if model.name == "paper" else 1)


def _check_design(problem: Problem, end: float) -> None:
    system, conditions = problem.system, problem.conditions
    is_fitted = np.isin(
        np.arange(len(problem.names)), problem.places[np.isfinite(problem.values).any(axis=(1, 2, 3))]
    )
    if not is_fitted.all():
        raise BfgrnError(
            f"No fitted row has a measurement for {listed(np.array(problem.names)[~is_fitted])}. Remove those rows, or "
            "hold out only some of them."
        )
    is_flat = conditions.is_settled.all() and (conditions.inputs == conditions.before[:, None]).all()
    if is_flat and np.isfinite(end) and not (system.events or system.is_forced):
        raise BfgrnError(
            "Every series starts at its steady state and nothing changes, so no course would move. Name the inputs "
            f"before the treatment, as in `steady_start: {{{next(iter(system.inputs), 'dose')}: 0}}`."
        )


def _beyond_network(problem: Problem) -> str:
    """What the problem has that a smooth network of time, from a given start, cannot represent."""
    features = {
        "events": problem.system.events,
        "steady states": problem.conditions.is_settled.any() or np.isinf(problem.times).any(),
        "a switch that moves with genes or parameters": problem.system.has_moving_switch,
    }
    return " or ".join(name for name, is_present in features.items() if is_present)


def _check_size(problem: Problem, settings: Settings) -> None:
    if (needed := bytes_per_start(problem)) > MOST_BYTES:
        raise BfgrnError(
            f"{len(problem.times)} series of {problem.system.cells} coupled cells need about {needed / 1e9:.0f} GB, "
            f"and the limit is {MOST_BYTES / 1e9:.0f} GB. Fit a smaller tissue or fewer series, or set model=shooting."
        )
    note(f"The fit needs about {max(needed / 1e6, 1):.0f} MB of memory for each start.")
    if (model := settings.model).name == "paper":
        require_network(
            model.width, model.depth, model.collocation_points, "model.collocation_points", len(problem.times)
        )


def _describe(problem: Problem) -> None:
    system = problem.system
    cells = f" of {system.cells} cells" if system.cells > 1 else ""
    note(
        f"{len(problem.times)} series{cells}, from t = {time_text(problem.conditions.origin.min())} to "
        f"{time_text(problem.times.max())}, with {np.isfinite(problem.values).sum()} measured values "
        f"of {listed(problem.outputs)}."
    )
    if hidden := [gene for gene in system.genes if gene not in problem.outputs]:
        note(f"Not measured directly: {listed(hidden)}.")
    if system.dosed:
        note(f"Knocked out in some series, and held off there: {listed(system.dosed)}.")
    note(f"To estimate: {listed(problem.names, 20)}, and {problem.is_free.sum()} initial values.")
