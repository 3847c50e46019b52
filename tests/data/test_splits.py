import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfgrn import keys
from bfgrn.data.splits import split_rows
from bfgrn.io.reading import read_data
from bfgrn.messages import BfgrnError
from bfgrn.settings import DataSettings

CELLS = pd.DataFrame(
    {
        "barcode": [f"c{row}" for row in range(126)],
        "type": ["T"] * 100 + ["B"] * 20 + ["rare"] + [None] * 5,
        "donor": [f"d{row % 7}" for row in range(126)],
        "series": [f"s{row % 14}" for row in range(126)],
        "time": np.arange(126) // 14,
        "u": 0.5,
    }
)


def split(frame=CELLS, seed=0, stratify=False, unit=None, never_test=None, **settings):
    settings = DataSettings(label_key="type", **settings)
    adata = read_data(frame, settings)
    return split_rows(adata, settings, seed, stratify=stratify, unit=unit, never_test=never_test)


def test_classes_keep_their_shares():
    result = split(stratify=True)
    counts = pd.crosstab(CELLS["type"].fillna("none"), result.labels)[["train", "val", "test", "unused"]]
    expected = {"T": [65, 15, 20, 0], "B": [13, 3, 4, 0], "rare": [1, 0, 0, 0], "none": [0, 0, 0, 5]}
    assert counts.T.to_dict("list") == expected
    assert result.unit == "cells"


def test_the_seed_decides_and_the_row_order_does_not():
    shuffled = CELLS.sample(frac=1, random_state=0)
    first = split(stratify=True).labels
    assert list(split(shuffled.reset_index(drop=True), stratify=True).labels) == list(first[shuffled.index])
    assert list(split(stratify=True, seed=1).labels) != list(first)


@given(st.integers(0, 2**32 - 1), st.sampled_from([None, keys.SERIES]))
def test_groups_stay_whole_and_every_class_is_trained_on(seed, unit):
    result = split(seed=seed, stratify=True, unit=unit, group_key="donor")
    used = CELLS.assign(part=result.labels).dropna()
    assert (used.groupby("donor")["part"].nunique() == 1).all()
    assert set(used["part"]) == {"train", "val", "test"}
    assert set(CELLS["type"][result.train]) == {"T", "B", "rare"}


def test_a_series_across_groups_ties_them_together():
    frame = CELLS.assign(donor=[f"d{row % 28}" for row in range(126)])
    labels = pd.Series(split(frame, unit=keys.SERIES, group_key="donor").labels)
    assert (labels.groupby(frame["series"]).nunique() == 1).all()


def test_two_groups_test_on_one_and_validate_within_the_other():
    frame = CELLS.assign(donor=["a", "b"] * 63)
    result = split(frame, group_key="donor")
    assert len(result.test) == 63
    assert (
        set(frame["donor"][result.val])
        == set(frame["donor"][result.train])
        != set(frame["donor"][result.test])
    )


def test_given_parts_and_held_out_times_are_kept():
    result = split(CELLS.assign(part=["Training"] * 100 + ["TEST"] * 26), split_key="part")
    assert list(result.test) == list(range(100, 126))
    assert len(result.val) == 15
    result = split(holdout_times=[3])
    assert list(result.test) == list(np.flatnonzero(CELLS["time"] == 3))
    assert result.unit == "time points"


@pytest.mark.parametrize("settings", [{}, {"group_key": "donor"}, {"split_key": "part"}])
def test_what_a_pretrained_model_saw_is_never_tested_on(settings):
    seen = (CELLS["donor"] < "d5").to_numpy()
    result = split(CELLS.assign(part=["train", "test"] * 63), never_test=seen, **settings)
    assert len(result.test) >= 18
    assert not seen[result.test].any()


@pytest.mark.parametrize(
    ("message", "frame", "arguments"),
    [
        ("at least 2 series", CELLS.assign(series="a"), {"unit": keys.SERIES}),
        ("holds d0", CELLS, {"split_key": "donor"}),
        (
            "in several parts",
            CELLS.assign(x=["train", "test"] * 63),
            {"split_key": "x", "group_key": "donor"},
        ),
        ("Give every row a group", CELLS, {"group_key": "type"}),
        ("No row is left", CELLS.assign(type=None), {"stratify": True}),
        ("saw every row", CELLS, {"never_test": np.ones(126, dtype=bool)}),
        ("leave no training rows", CELLS, {"val_fraction": 0.5, "test_fraction": 0.5}),
    ],
)
def test_impossible_splits_stop(message, frame, arguments):
    with pytest.raises(BfgrnError, match=message):
        split(frame, **arguments)
