"""Whether rows are tracks, snapshots or pseudotime, and which of them follow one another."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.groups import group_rows
from bfgrn.data.names import find_column
from bfgrn.data.roles import as_list
from bfgrn.data.times import parse_times, require_times
from bfgrn.data.tracks import knockout_names
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import Settings

MOST_SNAPSHOTS = 30  # with more times than this, cells are binned
LONGEST_UNEVEN_TRACK = 100
FEWEST_BRANCH_CELLS = 20
_PSEUDOTIME = re.compile(r"pseudo|dpt|latent|slingshot|palantir|branch|lineage", re.IGNORECASE)


@dataclass
class TimeCourse:
    """A track, the snapshots of one experiment, or one branch of an experiment."""

    rows: np.ndarray  # in the order of time
    times: np.ndarray  # of each row
    experiment: int

    def progress(self) -> np.ndarray:
        """The share of the rows that are earlier than each."""
        return np.searchsorted(self.times, self.times) / len(self.rows)


@dataclass
class Timing:
    kind: str  # tracks, snapshots or pseudotime
    courses: list[TimeCourse]
    resting: list[np.ndarray]  # the rows of each knockout experiment with one time, which is a steady state

    def clock(self, count: int) -> np.ndarray:
        """How far through its course each of `count` rows is, by rank, from 0 to 1."""
        clock = np.ones(count)
        for course in self.courses:
            clock[course.rows] = course.progress()
        return clock


def given_times(adata: AnnData, settings: Settings) -> np.ndarray:
    """[n, branches], NaN where a row is not on a branch."""
    columns = [find_column(name, adata.obs.columns) for name in as_list(settings.data.time_key)]
    if not columns or None in columns:
        try:
            require_times(adata, settings.data)
        except BfgrnError as error:
            raise BfgrnError(f"{error} Or name a root cell with task.root, to compute pseudotime.") from None
    # scanpy marks cells that are cut off from the root with an infinite pseudotime.
    given = (adata.obs[column] for column in columns)
    return np.column_stack([parse_times(column.mask(column.isin([np.inf, "inf"]))) for column in given])


def arrange(adata: AnnData, times: np.ndarray, inputs: pd.DataFrame, settings: Settings) -> Timing:
    """Group the rows into courses. `times` is [n, branches]."""
    design = pd.DataFrame({"knockout": knockout_names(adata.obs), "time": np.fmin.reduce(times, axis=1)})
    for key in (keys.CONDITION, keys.SERIES, keys.CELL):
        design[key] = adata.obs[key].cat.codes.to_numpy() if key in adata.obs else 0
    # Series that are each seen once are samples, and cells that are each seen once have mere names.
    for key in (keys.SERIES, keys.CELL):
        if design.groupby(key)["time"].nunique().max() <= 1:
            design[key] = 0
    experiment = design.groupby(["knockout", keys.CONDITION, keys.SERIES, keys.CELL]).ngroup().to_numpy()
    kind = _kind(design.assign(experiment=experiment).dropna(), times.shape[1], settings)
    if kind == "tracks":
        _refuse_empty_keys(adata, design)
    if kind == "pseudotime" and inputs.shape[1]:
        is_split = design["time"].groupby(experiment).transform(_are_side_by_side, dose := _doses(inputs))
        experiment = design.groupby([experiment, dose * is_split]).ngroup().to_numpy()

    # Ties in time are ordered by the values, so that the order of the rows changes nothing.
    tiebreak = np.nan_to_num(adata.to_df().to_numpy(float)) @ np.sqrt(np.arange(2, adata.n_vars + 2))
    courses: list[TimeCourse] = []
    resting, fewest = [], FEWEST_BRANCH_CELLS if kind == "pseudotime" else 2
    for members in group_rows(experiment).values():
        ordered = members[np.argsort(tiebreak[members], kind="stable")]
        branches = (_in_order(ordered, column, len(courses)) for column in times.T)
        found = [one for one in branches if len(one.rows) >= fewest and np.ptp(one.times) > 0]
        courses += found if kind != "snapshots" else [part for one in found for part in _by_dose(one, inputs)]
        if not found and keys.KNOCKOUT in adata.obs and design["time"][members].nunique() <= 1:
            resting.append(ordered)
    timing = Timing(kind, courses, resting)
    _describe(timing, adata.n_obs)
    return timing


def _in_order(rows: np.ndarray, times: np.ndarray, experiment: int) -> TimeCourse:
    """Those of `rows` that have one of `times` [n]."""
    rows = rows[~np.isnan(times[rows])]
    rows = rows[np.argsort(times[rows], kind="stable")]
    return TimeCourse(rows, times[rows], experiment)


def _kind(design: pd.DataFrame, branches: int, settings: Settings) -> str:
    asked = settings.task.rows
    by_experiment = design.groupby("experiment")["time"]
    is_course = by_experiment.transform("nunique") > 1
    has_repeats = design[is_course].duplicated(["experiment", "time"]).any()
    if asked == "tracks" and has_repeats:
        raise BfgrnError(
            "task.rows=tracks needs one row for each series and time, but some have several. "
            "Tell them apart with data.series_key or data.cell_key."
        )
    if branches > 1 or settings.task.root:
        if asked not in ("auto", "pseudotime"):
            raise BfgrnError(
                f"task.rows={asked} does not go with a root or several time columns. Leave it out."
            )
        return "pseudotime"
    if asked != "auto":
        return asked
    longest = np.unique(design["time"][by_experiment.transform("size") == by_experiment.size().max()])
    if len(longest) > MOST_SNAPSHOTS and _PSEUDOTIME.search(settings.data.time_column):
        return "pseudotime"
    if not has_repeats:
        # Nobody samples a long track at random times, so those are cells that were put in order.
        gaps = np.diff(longest)
        is_uneven = len(longest) > LONGEST_UNEVEN_TRACK and len(np.unique((gaps / gaps.mean()).round(2))) > 30
        return "pseudotime" if is_uneven and design[keys.CELL].nunique() == 1 else "tracks"
    if by_experiment.nunique().max() <= MOST_SNAPSHOTS:
        if (is_repeat := design.duplicated(["experiment", "time"])).mean() < 0.2:
            raise BfgrnError(
                f"The rows look like tracks, but {is_repeat.sum()} times there are two rows for one series and time. "
                "Remove the repeats or tell them apart with data.series_key; for populations, set task.rows=snapshots."
            )
        return "snapshots"
    if design.duplicated(["experiment", "time"]).mean() < 0.05 and design["experiment"].nunique() > 1:
        warn("A few series repeat a time, so the rows are not read as tracks. Check data.series_key.")
    return "pseudotime"


def _refuse_empty_keys(adata: AnnData, design: pd.DataFrame) -> None:
    for key, setting in ((keys.SERIES, "series_key"), (keys.CELL, "cell_key")):
        if (is_empty := (design[key] < 0) & design["time"].notna()).any():
            raise BfgrnError(
                f"The column of data.{setting} is empty in {is_empty.sum()} of {adata.n_obs} rows, first in data "
                f"row {is_empty.argmax() + 1}. Fill it in, also where a sheet had merged cells."
            )


def _doses(inputs: pd.DataFrame) -> np.ndarray:
    """A number for each row's levels of the inputs."""
    return inputs.groupby(list(inputs)).ngroup().to_numpy() if inputs.shape[1] else np.zeros(len(inputs), int)


def _are_side_by_side(times: pd.Series, dose: np.ndarray) -> bool:
    """Whether an experiment's cells, at `times`, share a stretch of pseudotime under different doses [n].

    Doses that follow one another are instead one stimulus, which changes in the course of one experiment.
    """
    by_dose = times.groupby(dose[times.index])
    middles = by_dose.quantile(np.array([0.25, 0.75])).unstack()[by_dose.count() >= FEWEST_BRANCH_CELLS]
    early, late = middles.sort_values(0.25).to_numpy().T
    return bool((early[1:] < late[:-1]).any())


def _by_dose(course: TimeCourse, inputs: pd.DataFrame) -> list[TimeCourse]:
    """Cells that share a time but not a dose are separate experiments. Untreated first cells start each."""
    dose = _doses(inputs.iloc[course.rows])
    is_first = course.times == course.times[0]
    if pd.Series(dose).groupby(course.times).nunique().max() == 1:
        return [course]
    if 2 * len(set(dose)) > len(dose):
        raise BfgrnError(
            f"The levels of {listed(inputs)} differ from cell to cell, but an input takes one for each dose. "
            "Round them, or leave the column out of task.inputs so that it is read as a gene."
        )
    shared = is_first & (len(set(dose[is_first])) == 1)
    members = [shared | (dose == level) for level in np.unique(dose[~is_first])]
    parts = (TimeCourse(course.rows[mask], course.times[mask], course.experiment) for mask in members)
    return [part for part in parts if np.ptp(part.times) > 0]


def _describe(timing: Timing, count: int) -> None:
    courses = timing.courses
    if not courses:
        raise BfgrnError(
            f"No series has two different times, or for pseudotime {FEWEST_BRANCH_CELLS} cells. "
            "Check data.time_key, data.series_key and data.cell_key."
        )
    used = len(np.unique(np.concatenate([course.rows for course in courses])))
    what = {
        "tracks": f"{len(courses):,} series, with one row for each time",
        "snapshots": f"{used:,} cells in {len(courses)} experiment(s), paired from one time to the next",
        "pseudotime": f"{len(courses)} branch(es) of {listed(len(course.rows) for course in courses)} cells",
    }
    note(f"The rows are read as {timing.kind}: {what[timing.kind]}. task.rows changes that.")
    if resting := sum(map(len, timing.resting)):
        note(f"{resting:,} rows of experiments with a single time are taken as steady states.")
    if unused := count - used - resting:
        warn(
            f"{unused:,} of {count:,} rows are not used: they have no time, or too few others share their series."
        )
