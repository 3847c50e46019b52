"""Find the key columns that the settings name, and copy them to the fixed names of `keys`."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from bfgrn import keys
from bfgrn.data.names import find_column, unguarded
from bfgrn.data.numbers import MISSING_LABELS
from bfgrn.data.times import describe_times, parse_times
from bfgrn.messages import BfgrnError, listed, note, suggest, warn
from bfgrn.settings import DataSettings

SETTING_OF = {
    keys.TIME: "time_key",
    keys.SERIES: "series_key",
    keys.CELL: "cell_key",
    keys.GIVEN_LABEL: "label_key",
    keys.CONDITION: "condition_key",
    keys.KNOCKOUT: "knockout_key",
    keys.PERTURBATION: "perturbation_key",
    keys.GROUP: "group_key",
    keys.GIVEN_SPLIT: "split_key",
}

Roles = dict[str, list[str]]  # the user's columns for each key of obs that is to be written


def as_list(value: str | Sequence[str] | None) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def key_names(settings: DataSettings, extra: Sequence[str]) -> list[str]:
    """Every name that the settings give to a column that is not a gene."""
    values = [getattr(settings, setting) for setting in (*SETTING_OF.values(), "ignore")]
    return [name for value in values for name in as_list(value)] + list(extra)


def find_roles(columns: Iterable[str], settings: DataSettings, extra: Sequence[str], query: bool) -> Roles:
    """Match the settings to columns. An `extra` one or a key left at its default may be absent; in a query any may."""
    columns = list(columns)
    wanted = {key: as_list(getattr(settings, setting)) for key, setting in SETTING_OF.items()}
    roles, ignored = {}, {find_column(name, columns) for name in as_list(settings.ignore)} - {None}
    for key, names in (wanted | {name: [name] for name in extra}).items():
        found = [find_column(name, columns) for name in names]
        if _is_default(key, settings) and ignored.intersection(found):
            continue
        if names and None not in found:
            roles[key] = [str(column) for column in found]
        elif names and key in SETTING_OF and (any(found) or not (query or _is_default(key, settings))):
            name = names[found.index(None)]
            raise BfgrnError(
                f"data.{SETTING_OF[key]} names the column '{name}', which the data lacks. {suggest(name, columns)}"
            )
    return roles


def assign_roles(obs: pd.DataFrame, roles: Roles, settings: DataSettings, query: bool) -> pd.DataFrame:
    """A copy of `obs` with the key columns under their fixed names."""
    assigned = obs.drop(columns=list(SETTING_OF), errors="ignore")  # from an earlier run
    for key, columns in roles.items():
        if key not in SETTING_OF:
            assigned[key] = obs[columns[0]].array
        elif key != keys.TIME:
            labels = _combined([as_labels(obs[column]) for column in columns])
            if labels.notna().any() or not (query or _is_default(key, settings)):
                assigned[key] = labels
                _describe(labels, key, columns)
    if keys.TIME in roles:
        column = obs[roles[keys.TIME][0]]
        try:
            assigned[keys.TIME] = parse_times(column, steady=True)
            describe_times(column)
        except BfgrnError:
            # The column may have nothing to do with the task. One that needs it calls `require_times`.
            if not (query or _is_default(keys.TIME, settings)):
                raise
            note(f"The column '{column.name}' does not hold times that can be read.")
    used = {*chain(*roles.values()), *as_list(settings.time_key)}
    if unused := {
        name: column for name, column in obs.items() if name not in used and name not in SETTING_OF
    }:
        note(f"Other columns, which reports and uploads do not show: {listed(unused)}.", unused)
    return assigned


def as_labels(column: pd.Series) -> pd.Categorical:
    """A column of any type as categories of text, in natural order: s2 before s10, and 1.0 as 1."""
    codes, values = pd.factorize(column)
    texts = [unguarded(unicodedata.normalize("NFC", " ".join(str(value).split()))) for value in values]
    if all(re.fullmatch(r"-?\d+([.,]0+)?", text) for text in set(texts) - MISSING_LABELS):
        texts = [re.sub(r"[.,]0+$", "", text) for text in texts]
    return _categories(np.array([*texts, ""], dtype=object)[codes])


def _categories(texts: np.ndarray) -> pd.Categorical:
    def natural(text: str) -> tuple[list[str], str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)], text

    order = pd.Index(sorted(set(texts) - MISSING_LABELS, key=natural), dtype=object)
    return pd.Categorical.from_codes(order.get_indexer(texts), order)


def _combined(parts: list[pd.Categorical]) -> pd.Categorical:
    if len(parts) == 1:
        return parts[0]
    # An empty part is a value like any other here: an untreated series has no drug.
    texts = [
        [value.replace("/", r"\/") if isinstance(value, str) else "" for value in part] for part in parts
    ]
    joined = [" / ".join(row) if any(row) else "" for row in zip(*texts, strict=True)]
    return _categories(np.array(joined, dtype=object))


def _is_default(key: str, settings: DataSettings) -> bool:
    return key in SETTING_OF and getattr(settings, SETTING_OF[key]) == getattr(DataSettings, SETTING_OF[key])


def _describe(labels: pd.Categorical, key: str, columns: list[str]) -> None:
    names = labels.categories
    empty = f"; empty in {labels.isna().sum():,} of {len(labels):,} rows" if labels.isna().any() else ""
    # These may name people, and the report repeats every note.
    shown = f"{len(names):,} distinct" if key in (keys.SERIES, keys.CELL, keys.GROUP) else listed(names, 5)
    note(f"data.{SETTING_OF[key]} is '{listed(columns)}': {shown}{empty}.")
    alike = names[names.map(lambda name: "".join(name.split()).casefold()).duplicated(keep=False)]
    if len(alike):
        warn(
            f"In '{listed(columns)}', these differ only in case or spaces but count as different: "
            f"{listed(alike)}."
        )
