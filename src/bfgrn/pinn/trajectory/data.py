"""From AnnData to the course that a trajectory PINN is trained on."""

import dataclasses

import numpy as np
from anndata import AnnData

from bfgrn.data.memory import require_network
from bfgrn.data.times import require_times, time_text
from bfgrn.data.tracks import Tracks, gather_tracks
from bfgrn.estimate.matching import check_columns, held_out, transformed
from bfgrn.estimate.problem import Course, build_course
from bfgrn.messages import BfgrnError, listed, note, suggest
from bfgrn.pinn.trajectory.mesh import bytes_per_start
from bfgrn.settings import DataSettings, Settings
from bfgrn.systems.system import System
from bfgrn.training.full_batch import FullBatch

MOST_BYTES = 1.6e10


class CourseData(FullBatch[Course]):
    def __init__(self, adata: AnnData, system: System, settings: Settings) -> None:
        adata, self.transform = transformed(adata, system, settings.data)
        self.tracks = tracks_of(adata, system, settings.data)
        self.is_held_out = held_out(adata, settings.data)
        values = self.tracks.values.copy()
        values[tuple(index[self.is_held_out] for index in self.tracks.place)] = np.nan
        course = build_course(
            system, dataclasses.replace(self.tracks, values=values), settings.data.exact_start
        )
        _check_fit_is_possible(course)
        if (model := settings.model).name == "paper":
            require_network(
                model.width,
                model.depth,
                model.collocation_points,
                "model.collocation_points",
                len(course.times),
            )
        self.given_noise = _given_noise(settings.task.noise, course.outputs)
        _describe(course)
        super().__init__(adata, course, settings.model.steps)


def tracks_of(adata: AnnData, system: System, settings: DataSettings) -> Tracks:
    check_columns(adata, system, settings)
    times = require_times(adata, settings)
    tracks = gather_tracks(adata, times, system.cells if system.tissue else None, system.inputs)
    tracks.columns = system.spelled(tracks.columns)
    return tracks


def _check_fit_is_possible(course: Course) -> None:
    system = course.system
    if not np.isfinite(course.values[course.times > course.times[:, :1]]).any():
        raise BfgrnError(
            "No series has a measurement after its first time point, and a fit needs at least two times. "
            "Check data.time_key, data.series_key and data.cell_key."
        )
    if (needed := bytes_per_start(course)) > MOST_BYTES:
        raise BfgrnError(
            f"{len(course.times)} series of {system.cells} coupled cells need about {needed / 1e9:.0f} GB, and the "
            f"limit is {MOST_BYTES / 1e9:.0f} GB. Fit a smaller tissue or fewer series."
        )
    note(f"The fit needs about {max(needed / 1e6, 1):.0f} MB of memory for each start.")


def _given_noise(noise: float | dict[str, float], outputs: list[str]) -> np.ndarray:
    if not isinstance(noise, dict):
        return np.full(len(outputs), noise)
    for name in noise:
        if name not in outputs:
            raise BfgrnError(f"task.noise names '{name}', which is not measured. {suggest(name, outputs)}")
    return np.array([noise.get(name, np.nan) for name in outputs])


def _describe(course: Course) -> None:
    system = course.system
    cells = f" of {system.cells} cells" if system.cells > 1 else ""
    note(
        f"{len(course.times)} series{cells}, from t = {time_text(course.times.min())} to "
        f"{time_text(course.times.max())}, with {np.isfinite(course.values).sum()} measured values "
        f"of {listed(course.outputs)}."
    )
    if hidden := [gene for gene in system.genes if gene not in course.outputs]:
        note(f"Not measured directly: {listed(hidden)}.")
    if system.dosed:
        note(f"Knocked out in some series, and held at 0 there: {listed(system.dosed)}.")
    note(f"To estimate: {listed(system.infer, 20)}, and {course.is_free.sum()} initial values.")
