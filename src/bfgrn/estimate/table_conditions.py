"""What a table says was done to each series."""

import numpy as np
import pandas as pd

from bfgrn.data.times import clock_zero, time_text
from bfgrn.data.tracks import Tracks, input_column
from bfgrn.messages import BfgrnError, listed, note
from bfgrn.systems.conditions import Conditions, Schedule
from bfgrn.systems.system import System
from bfgrn.systems.treatments import named_schedules, rests_until_zero, treated, with_knockouts


def conditions_in(
    obs: pd.DataFrame, system: System, tracks: Tracks, exact_start: bool
) -> tuple[System, Conditions]:
    """The system with a dose for each knockout, and the conditions of the N series."""
    names = tracks.labels.get("condition", pd.Series("", tracks.labels.index)).to_numpy(str)
    is_set = {name for condition in system.conditions for name in system.levels(condition)}
    if "condition" not in tracks.labels and (lacking := is_set - set(obs)):
        raise BfgrnError(
            f"The data has no column 'condition' to pick from {listed(system.conditions)}, and none for "
            f"{listed(sorted(lacking))}. Add one, or name it with data.condition_key."
        )
    schedules, columns = named_schedules(system, names), {}
    for index, name in enumerate(system.inputs):
        is_named = np.isin(names, [key for key, entry in system.conditions.items() if name in entry])
        if name in obs or not is_named.all():
            columns[index] = tracks.gridded(input_column(obs, name))
        if not is_named.all():
            schedules.append(_schedule_in(index, name, columns[index], tracks, ~is_named))

    inputs = np.zeros((len(names), system.cells, len(system.inputs)))
    origin = _origins(system, tracks, names, schedules, exact_start)
    conditions = treated(system, Conditions.constant(inputs, origin), names, schedules)
    for index, levels in columns.items():
        is_other = ~np.isnan(levels) & ~np.isclose(levels, conditions.at(tracks.times)[..., index], atol=0)
        if (clashes := is_other.any(axis=2) & (tracks.times > origin.clip(min=0)[:, None])).any():
            raise BfgrnError(
                f"In {tracks.name(int(clashes.any(axis=1).argmax()))}, the column '{system.inputs[index]}' differs "
                "from what the system file sets for that condition. Remove one of them."
            )
    return with_knockouts(system, conditions, tracks.knockouts)


def _origins(
    system: System, tracks: Tracks, names: np.ndarray, schedules: list[Schedule], exact_start: bool
) -> np.ndarray:
    """[N]: when each series starts."""
    zero, first = clock_zero(tracks.times), tracks.times[:, 0]
    rests = rests_until_zero(system, names, schedules, (first < 0) & (tracks.times[:, -1] > 0))
    origin = np.where(rests | np.isinf(first), np.maximum(first, zero) if exact_start else zero, first)
    if (np.isfinite(first) & (first != origin)).any():
        earlier = " Earlier samples count as measurements of that start." * bool((first < origin).any())
        note(f"Series start at t = {zero:.12g}, and not at their first sample.{earlier}")
    return np.asarray(np.nan_to_num(origin, posinf=zero))


def _schedule_in(index: int, name: str, levels: np.ndarray, tracks: Tracks, series: np.ndarray) -> Schedule:
    """Each of `levels` [N, T, C] holds from its row's time on."""
    times, steps = tracks.times, np.arange(tracks.times.shape[1])[:, None]
    has_row, is_filled = ~np.isnan(tracks.gridded(np.zeros(len(tracks.place[0])))), ~np.isnan(levels)
    latest = np.maximum.accumulate(np.where(is_filled, steps, -1), axis=1)
    is_unclear = ((latest < 0) & has_row & (times >= 0)[..., None]).any(axis=1) | (
        has_row.any(axis=1) & ~is_filled.any(axis=1)
    )
    if (unclear := series & is_unclear.any(axis=1)).any():
        raise BfgrnError(
            f"The input '{name}' has no number at the first time of {tracks.name(int(unclear.argmax()))}. Write its "
            "level there, in each cell, and then at each time that it changes. If it was not given yet, write 0."
        )
    levels = np.take_along_axis(
        levels, np.where(latest < 0, is_filled.argmax(axis=1)[:, None], latest), axis=1
    )
    # A cell that was never seen has what all the others have.
    low, high = (fold.reduce(levels, axis=2, keepdims=True) for fold in (np.fmin, np.fmax))
    levels = np.where(series[:, None, None], np.where(low == high, low, levels), 0)
    is_change = (np.diff(levels, axis=1) != 0).any(axis=2)
    is_unclear = ~np.isfinite(levels).all(axis=(1, 2)) | (is_change & np.isinf(times[:, 1:])).any(axis=1)
    if is_unclear.any():
        raise BfgrnError(
            f"In {tracks.name(int(is_unclear.argmax()))}, the input '{name}' changes at steady state, or is not known "
            "for every cell. Give each dose a series of its own, and each cell a row."
        )
    # After a baseline sample, the treatment begins at 0.
    changes = np.where((times[:, :-1] < 0) & (times[:, 1:] > 0), 0, times[:, 1:])
    if is_change.any():
        _refuse_untreated_zero(name, levels, is_change, tracks)
        moments = listed(map(time_text, np.unique(changes[is_change])))
        note(f"The input '{name}' changes at t = {moments}, and each level holds from then until the next.")
    used = np.flatnonzero(is_change.any(axis=0))
    return Schedule(index, changes[:, used], levels[:, np.r_[0, used + 1]], series)


def _refuse_untreated_zero(name: str, levels: np.ndarray, is_change: np.ndarray, tracks: Tracks) -> None:
    """Many tables give the sample of time 0 a dose of 0, though the dose was added right after it."""
    is_measured = np.isfinite(tracks.values[:, 1:]).any(axis=(2, 3))
    follows_zero = is_change & is_measured & (tracks.times[:, :-1] == 0) & ~levels[:, :-1].any(axis=2)
    for series, step in np.argwhere(follows_zero & (is_change.sum(axis=1) == 1)[:, None]):
        later = tracks.times[series, step + 1]
        raise BfgrnError(
            f"In {tracks.name(series)}, '{name}' is 0 at t = 0 and not from the next sample on. If it was given at 0, "
            f"write its level in that row too. If it was given at {later:g}, add a row at t = {later / 2:g} with a "
            "level of 0 and no measurements."
        )
