"""Time labels such as `D2`, `day 10`, `24h` and `E7.5` as numbers."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.names import find_column
from bfgrn.data.numbers import GROUPED, MISSING
from bfgrn.messages import BfgrnError, listed, note, suggest, warn
from bfgrn.settings import DataSettings

EPOCH = 1e6  # a brief run of times beyond this is read off a calendar, and not counted from the start

_SPELLINGS = {
    "seconds": "s sec secs second seconds",
    "minutes": "min mins minute minutes",
    "hours": "h hr hrs hour hours hpf hpi",
    "days": "d day days dpf dpi dpc div",
    "weeks": "w wk wks week weeks pcw gw",
    "months": "mo month months",
    "years": "y yr yrs year years",
    "m": "m",  # minutes or months: either will do as long as it stands alone
    "embryonic days": "e",
    "postnatal days": "p",
    "": "t tp time timepoint",
}
_UNIT_OF = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
_LABEL = re.compile(
    r"(?:(?P<before>[a-z]+)[ _=]*)?"
    r"(?P<number>[+-]?(?:\d+[.,]?\d*|\.\d+)(?:e[+-]?\d+)?)[ _]*(?P<after>[a-z]*)\.?"
)
_STEADY = ("inf", "+inf", "infinity", "∞", "steady", "steady state", "steady_state", "steady-state")
_ADVICE = "Give times as numbers, or as labels in one unit such as D2, day 10, 24h or E7.5."


def parse_times(values: Iterable[Any], steady: bool = False) -> np.ndarray:
    """The number in each label, NaN where there is none. Units must agree; they are never converted.

    With `steady`, a label may also be `inf` or `steady state`.
    """
    column = values if isinstance(values, pd.Series) else pd.Series(list(values))
    if column.dtype in (np.float64, np.int64) and not np.isinf(column).any():
        return column.to_numpy(dtype=float, copy=True)
    # Through text, so that float32's 0.1 is 0.1. From pandas 3 on, a gap stays a gap in that.
    codes, labels = pd.factorize(column.astype(str).fillna(""))
    parsed = [_parse(label) for label in labels]
    for label, (number, _) in zip(labels, parsed, strict=True):
        if np.isinf(number) and not steady:
            raise BfgrnError(f"The time '{label}' is infinite. {_ADVICE}")
    # Zero is zero on every clock, but E0 and P0 are weeks apart.
    units = {
        unit: label
        for label, (number, unit) in zip(labels, parsed, strict=True)
        if np.isfinite(number) and (number != 0 or unit.endswith(" days"))
    }
    if len(units) > 1:
        raise BfgrnError(
            f"The times mix units: {listed(map(repr, units.values()))}. Write them all in one unit."
        )
    return np.array([number for number, _ in parsed], dtype=float)[codes]


def describe_times(column: pd.Series) -> None:
    """Print the times of a column, with the mapping where they are labels."""
    labels = pd.Series(column.dropna().unique())
    pairs = sorted(
        (t, str(label)) for t, label in zip(parse_times(labels, True), labels, strict=True) if t == t
    )
    if any(re.search(r"^[^\W\d]|[^\W\d]$", label.strip()) for t, label in pairs if t < np.inf):
        note(f"Times in '{column.name}': {listed((f'{label} = {t:g}' for t, label in pairs), 30)}.")
    elif pairs:
        count = len({t for t, _ in pairs})
        note(
            f"Times in '{column.name}' run from {time_text(pairs[0][0])} to {time_text(pairs[-1][0])} "
            f"({count:,} distinct)."
        )
    numbered = all(re.fullmatch(r"t[a-z]*[ _]?\d+", label.casefold()) for _, label in pairs)
    if numbered and len(pairs) > 2 and all(np.diff([t for t, _ in pairs]) == 1):
        warn("These time labels may only count the samples. If those are unevenly spaced, give real times.")


def wanted_times(labels: Iterable[Any] | None, steady: bool = False) -> np.ndarray | None:
    """The setting `times`, as numbers in ascending order."""
    if labels is None:
        return None
    times = np.unique(parse_times(labels, steady))
    if not len(times) or np.isnan(times).any():
        raise BfgrnError(f"times={labels} has an empty entry, or none. Give times such as times=[6,12].")
    return times


def require_times(adata: AnnData, settings: DataSettings, steady: bool = False) -> np.ndarray:
    """The time of every row, for a task that cannot do without; or the reason why there is none."""
    if not isinstance(settings.time_key, str) and len(settings.time_key) > 1:
        raise BfgrnError("data.time_key lists several columns, which only task=topology reads. Name one.")
    column = find_column(settings.time_column, adata.obs.columns)
    if keys.TIME in adata.obs:
        times = parse_times(adata.obs[keys.TIME], steady)
    elif column is not None:
        times = parse_times(adata.obs[column], steady)
    else:
        columns = [name for name in adata.obs.columns if name not in vars(keys).values()]
        raise BfgrnError(
            f"This task needs times, but the data has no column '{settings.time_column}'. Name the column with "
            f"data.time_key. {suggest(settings.time_column, [*columns, *adata.var_names[:200]])}"
        )
    empty = {column or settings.time_column: np.isnan(times)}
    for key, setting in ((keys.SERIES, settings.series_key), (keys.CELL, settings.cell_key)):
        if key in adata.obs:
            empty[str(setting)] = adata.obs[key].isna().to_numpy()
    for name, gaps in empty.items():
        if gaps.any():
            raise BfgrnError(
                f"The column '{name}' is empty in {gaps.sum()} of {len(gaps)} rows, first in data row "
                f"{np.argmax(gaps) + 1}. Fill it in, also where a sheet had merged cells, or remove those "
                "rows."
            )
    return times


def time_unit(adata: AnnData, settings: DataSettings) -> str:
    """The unit of the data's time labels, such as "days"; "" for plain numbers, or no times."""
    column = find_column(settings.time_column, adata.obs.columns)
    if column is None or keys.TIME not in adata.obs:
        return ""
    return _unit_of(adata.obs[column].unique())


def check_unit(labels: Iterable[Any], unit: str) -> None:
    """Stop if time labels name another unit than the training data's. Plain numbers are taken to be in it."""
    if unit and (found := _unit_of(labels)) not in ("", unit):
        raise BfgrnError(
            f"These times are in {found}, but those of the training data are in {unit}. Convert them."
        )


def time_text(time: float) -> str:
    """For a message; with all the digits that tell epoch seconds apart."""
    return f"{time:.13g}" if abs(time) > EPOCH else f"{time:g}"


def is_at(times: np.ndarray, time: float | np.ndarray, tolerance: float | np.ndarray) -> np.ndarray:
    """Which `times` are `time`. The tolerance is a duration: a share of 1e9 epoch seconds would be a long one."""
    return np.abs(times - time) <= tolerance + 4 * np.spacing(np.abs(time))


def clock_zero(times: np.ndarray) -> float:
    """The time at which an experiment starts: 0, but the first of `times` on a clock such as epoch seconds."""
    times = times[np.isfinite(times)]
    return float(times.min()) if times.size and times.min() > max(EPOCH, 100 * np.ptp(times)) else 0.0


def held_out_rows(adata: AnnData, settings: DataSettings) -> np.ndarray:
    """Which rows lie at one of `data.holdout_times`."""
    held = np.zeros(adata.n_obs, dtype=bool)
    if not settings.holdout_times:
        return held
    times = require_times(adata, settings, steady=True)
    span = np.ptp(finite) if len(finite := times[np.isfinite(times)]) else 0.0
    for wanted in settings.holdout_times:
        check_unit([wanted], time_unit(adata, settings))
        time = _parse(str(wanted))[0]
        here = np.isinf(times) if np.isinf(time) else is_at(times, time, 1e-9 * span)
        if not here.any():
            known = listed(map(time_text, np.unique(times)), 20)
            raise BfgrnError(f"data.holdout_times has {wanted}, but the times are {known}.")
        held |= here
    if held.all():
        raise BfgrnError("data.holdout_times holds every time point, which leaves nothing to train on.")
    return held


def _unit_of(labels: Iterable[Any]) -> str:
    return max((unit for number, unit in map(_parse, map(str, labels)) if number != 0), default="")


def _parse(label: str) -> tuple[float, str]:
    text = " ".join(label.replace("−", "-").casefold().split())
    if text in MISSING:
        return np.nan, ""
    if text in _STEADY:
        return np.inf, ""
    match = _LABEL.fullmatch(text)
    words = [word for word in match.group("before", "after") if word] if match else []
    units = {_UNIT_OF.get(word) for word in words} - {""}
    if not match or None in units or len(units) > 1 or match["after"] in ("e", "p"):
        raise BfgrnError(f"'{label}' cannot be read as a time. {_ADVICE}")
    number = match["number"]
    if match["before"] and text.startswith(match["before"] + "-"):
        raise BfgrnError(
            f"The time '{label}' could be {number} or {number[1:]}. Write '{match['before']} {number}' or "
            f"'{match['before']} {number[1:]}'."
        )
    if re.fullmatch(GROUPED[","], number):
        raise BfgrnError(
            f"The time '{label}' could hold a decimal comma or thousands. Write it without a comma."
        )
    if np.isinf(value := float(number.replace(",", "."))):
        raise BfgrnError(f"The time '{label}' is infinite. {_ADVICE}")
    return value, str(units.pop()) if units else ""
