"""Seeded splits into training, validation and test rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bfgrn import keys
from bfgrn.data.repeats import originals
from bfgrn.data.times import held_out_rows
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import DataSettings

PARTS = ("train", "val", "test")
UNUSED = "unused"
_PART_OF = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
_ALL_SEEN = (
    "The pre-trained model saw every row that could be tested on, so a score would flatter it. Pre-train on "
    "other rows, or set data.test_fraction=0."
)
_DRAWS = 64  # of whole groups, from which the best balanced is kept


@dataclass(frozen=True)
class Split:
    """Which part each row is in."""

    labels: np.ndarray  # per row: train, val, test or unused
    unit: str  # what was held out for testing, in words

    @property
    def train(self) -> np.ndarray:
        return np.flatnonzero(self.labels == "train")

    @property
    def val(self) -> np.ndarray:
        return np.flatnonzero(self.labels == "val")

    @property
    def test(self) -> np.ndarray:
        return np.flatnonzero(self.labels == "test")


def split_rows(
    adata: AnnData,
    settings: DataSettings,
    seed: int,
    *,
    stratify: bool = False,
    unit: str | None = None,
    never_test: np.ndarray | None = None,
) -> Split:
    """Split the rows. Those that share a value of the obs key `unit`, or a group, stay together.
    So do copies of a row, or of a whole unit.

    `data.split_key` and `data.holdout_times` fix parts, and a part they leave empty is drawn from the
    training rows. With `stratify`, classes keep their shares and unlabelled rows are in no part.
    `never_test` marks rows that a pre-trained model saw: they and their units are not tested on.
    """
    if settings.val_fraction + settings.test_fraction >= 1:
        raise BfgrnError("data.val_fraction and data.test_fraction leave no training rows. Lower them.")
    obs = adata.obs
    if stratify and keys.GIVEN_LABEL not in obs:
        raise BfgrnError("This task needs labels. Name their column with data.label_key.")
    classes = obs[keys.GIVEN_LABEL].cat.codes.to_numpy() if stratify else np.zeros(adata.n_obs, dtype=int)
    labels = _given_parts(obs, settings)
    words = f"the rows marked in '{settings.split_key}'"
    if (held := held_out_rows(adata, settings)).any():
        labels[held], words = "test", "time points"
    labels[classes < 0] = UNUSED
    if not (labels == "train").any():
        raise BfgrnError("No row is left to train on: all are unlabelled, or marked for another part.")

    levels = _levels(adata, settings, unit, labels != UNUSED)
    marked = np.count_nonzero(labels == "test")
    seen = _keep_out_of_test(labels, levels[0][1], never_test)
    if lost := marked - np.count_nonzero(labels == "test"):
        words += f", less {lost:,} of their {marked:,} rows that the pre-trained model was trained on"
    rng = np.random.default_rng(seed)
    order = _name_order(adata)
    share = 1.0  # of all rows, still in training
    for part, fraction in (("test", settings.test_fraction), ("val", settings.val_fraction)):
        if fraction == 0 or (labels == part).any():
            continue
        pool = order[labels[order] == "train"]
        # Validation only steers training, so it may use finer units where one group is all that is left.
        allowed = levels[:1] if part == "test" else levels
        usable = [(name, ids) for name, ids in allowed if _can_spare(ids[pool], classes[pool], part == "val")]
        if not usable and part == "test":
            raise BfgrnError(
                f"Testing needs at least 2 {levels[0][0]}, but the data has one. Give more, hold out rows "
                "with data.holdout_times or data.split_key, or set data.test_fraction=0."
            )
        if not usable:
            warn(f"There are too few {levels[-1][0]} to keep any for validation.")
            continue
        name, ids = usable[0]
        draw = (
            _draw_by_class if name == "cells" or _spare_of_a_class(ids[pool], classes[pool]) else _draw_units
        )
        free = ~seen[pool] if part == "test" else np.ones(len(pool), dtype=bool)
        if not free.any():
            raise BfgrnError(_ALL_SEEN)
        labels[pool[draw(ids[pool], classes[pool], free, min(fraction / share, 1), rng)]] = part
        if part == "test":
            words, share = name, 1 - fraction
        elif name != levels[0][0]:
            note(f"Too few {levels[0][0]} are left for validation, which uses {name} of the training part.")
    if unit is None and not held.any():
        _set_copies_aside(labels, levels[-1][1])
    split = Split(labels, words if (labels == "test").any() else levels[0][0])
    _describe(split, obs, stratify)
    return split


def _given_parts(obs: pd.DataFrame, settings: DataSettings) -> np.ndarray:
    if keys.GIVEN_SPLIT not in obs:
        return np.full(len(obs), "train", dtype=object)
    given = obs[keys.GIVEN_SPLIT].cat
    parts = [_PART_OF.get(name.casefold(), name.casefold()) for name in given.categories]
    if unknown := set(parts) - {*PARTS, UNUSED}:
        raise BfgrnError(
            f"The column '{settings.split_key}' holds {listed(sorted(unknown))}, where train, val or test "
            "was expected. To keep groups of rows together, use data.group_key instead."
        )
    labels = np.array([*parts, UNUSED], dtype=object)[given.codes]
    if keys.GROUP in obs:
        used = labels != UNUSED
        sides = pd.Series(labels[used]).groupby(obs[keys.GROUP].to_numpy()[used]).nunique()
        if (sides > 1).any():
            raise BfgrnError(
                f"'{settings.split_key}' puts these groups of '{settings.group_key}' in several parts: "
                f"{listed(sides.index[sides > 1])}. Correct the column or, to allow it, give "
                f"'{settings.group_key}' to data.ignore and not to data.group_key."
            )
    return labels


def _levels(
    adata: AnnData, settings: DataSettings, unit: str | None, used: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """The units that may be drawn, coarsest first: their name, and the unit of each row."""
    obs, copies = adata.obs, originals(adata.X)
    if unit is None:
        finest = ("cells", copies)
        if repeated := np.count_nonzero(copies != np.arange(len(obs))):
            note(f"{repeated:,} rows repeat another row, and stay on its side of the split.")
    else:
        ids = pd.Categorical(obs[unit]).codes.astype(int) + 1 if unit in obs else np.zeros(len(obs), int)
        content = pd.Series(pd.util.hash_array(copies)).groupby(ids).sum()
        ids = content.index.to_series().groupby(content).transform("min")[ids].to_numpy()
        finest = ({keys.SERIES: "series", keys.CELL: "tracked cells"}.get(unit, f"values of '{unit}'"), ids)
    if keys.GROUP not in obs:
        return [finest]
    groups = obs[keys.GROUP].cat.codes.to_numpy().astype(int) + 1
    if gaps := np.count_nonzero((groups == 0) & used):
        raise BfgrnError(
            f"The column '{settings.group_key}' is empty in {gaps} rows. Give every row a group."
        )
    if unit is not None:
        # A series that spans two groups ties them together.
        links = sparse.csr_matrix((np.ones(len(obs)), (groups, finest[1])))
        groups = connected_components(links @ links.T)[1][groups]
    return [(f"groups of '{settings.group_key}'", groups), finest]


def _keep_out_of_test(labels: np.ndarray, ids: np.ndarray, never_test: np.ndarray | None) -> np.ndarray:
    """The rows of every unit that holds a `never_test` row. Those marked for testing are set aside."""
    seen = np.zeros(len(ids), dtype=bool) if never_test is None else np.isin(ids, ids[never_test])
    if (marked := seen & (labels == "test")).any():
        if marked.sum() == (labels == "test").sum():
            raise BfgrnError(_ALL_SEEN)
        labels[marked] = UNUSED
        warn(f"{marked.sum():,} test rows are left out, since the pre-trained model saw them or their group.")
    return seen


def _set_copies_aside(labels: np.ndarray, copies: np.ndarray) -> None:
    """Where groups or `data.split_key` part a row from its copy, the one that would be scored is not used."""
    before = np.count_nonzero(labels == UNUSED)
    for place, part in enumerate(PARTS[1:], 1):
        labels[(labels == part) & np.isin(copies, copies[np.isin(labels, PARTS[:place])])] = UNUSED
    if count := np.count_nonzero(labels == UNUSED) - before:
        warn(f"{count:,} rows for validation or testing repeat a row of another part, and are left out.")


def _name_order(adata: AnnData) -> np.ndarray:
    """Rows in the order of their names, so that shuffling a file with named rows changes no split."""
    names = adata.obs_names
    if names.str.isdigit().all():  # mere row numbers: a table keeps its barcodes in a column
        texts = (column for _, column in adata.obs.items() if column.dtype.kind == "O")
        names = next((column.astype(str) for column in texts if column.is_unique), names)
    return np.argsort(names.to_numpy(dtype=object), kind="stable")


def _spare_of_a_class(ids: np.ndarray, classes: np.ndarray) -> bool | None:
    """Where each unit is of one of several classes, whether some class has two. Otherwise None."""
    pairs = pd.DataFrame({"unit": ids, "class": classes}).drop_duplicates()
    if pairs["unit"].is_unique and pairs["class"].nunique() > 1:
        return not pairs["class"].is_unique
    return None


def _can_spare(ids: np.ndarray, classes: np.ndarray, keep_classes: bool) -> bool:
    return len(set(ids)) > 1 and not (keep_classes and _spare_of_a_class(ids, classes) is False)


def _draw_by_class(
    ids: np.ndarray, classes: np.ndarray, free: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """The same share of every class's units, at least one where the class has two, and never its last."""
    firsts = np.sort(np.unique(ids, return_index=True)[1])
    drawn = []
    for label in np.unique(classes[firsts]):
        members = firsts[classes[firsts] == label]
        count = min(max(1, round(fraction * len(members))), len(members) - 1)
        drawn.append(rng.permutation(members[free[members]])[:count])
    return np.isin(ids, ids[np.concatenate(drawn)])


def _draw_units(
    ids: np.ndarray, classes: np.ndarray, free: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Whole units: of several draws, the one that leaves most classes to train on and is best balanced."""
    units, ids = np.unique(ids, return_inverse=True)
    classes = np.unique(classes, return_inverse=True)[1]
    sizes = np.zeros((len(units), classes.max() + 1))
    np.add.at(sizes, (ids, classes), 1)
    count = min(max(1, round(fraction * len(units))), len(units) - 1)

    def flaws(chosen: np.ndarray) -> tuple[int, int, bool]:
        taken, totals = sizes[chosen].sum(axis=0), sizes.sum(axis=0)
        lopsided = not 0.5 < taken.sum() / totals.sum() / fraction < 2
        return int((taken == totals).sum()), int((taken == 0).sum()), lopsided

    choices = np.unique(ids[free])
    return np.isin(ids, min((rng.permutation(choices)[:count] for _ in range(_DRAWS)), key=flaws))


def _describe(split: Split, obs: pd.DataFrame, stratify: bool) -> None:
    unused = np.count_nonzero(split.labels == UNUSED)
    note(
        f"Split by {split.unit}: {len(split.train):,} rows to train on, {len(split.val):,} to validate and "
        f"{len(split.test):,} to test" + (f"; {unused:,} are unlabelled or in no part." if unused else ".")
    )
    if not stratify:
        return
    given = obs[keys.GIVEN_LABEL]
    trained, tested = set(given.iloc[split.train]), set(given.iloc[split.test])
    if unseen := set(given.dropna()) - trained:
        warn(f"These classes have no training row, so they are never predicted: {listed(sorted(unseen))}.")
    if tested and (untested := trained - tested):
        warn(
            f"These classes have no test row, so the scores say nothing of them: {listed(sorted(untested))}."
        )
