import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfgrn.data.times import held_out_rows, parse_times
from bfgrn.io.reading import read_data
from bfgrn.messages import BfgrnError, collect_findings
from bfgrn.settings import DataSettings

SPELLINGS = [
    ["D{}", "day {}", "Day_{}", "{}d", " {} days"],
    ["{}h", "{} hr", "hour {}", "t={}h"],
    ["{} min", "{}mins"],
    ["E{}", "e {}"],
    ["{}", "t{}"],
]
NUMBERS = st.integers(1, 4000).map(lambda quarters: quarters / 4)


@given(st.sampled_from(SPELLINGS).flatmap(lambda unit: st.lists(st.tuples(st.sampled_from(unit), NUMBERS))))
def test_labels_of_one_unit_give_their_numbers(pairs):
    labels = [form.format(f"{number:g}") for form, number in pairs]
    assert list(parse_times(labels)) == [number for _, number in pairs]


@given(st.permutations(SPELLINGS), NUMBERS, NUMBERS, st.integers(0, 1))
def test_two_units_never_mix(units, first, second, form):
    with pytest.raises(BfgrnError, match="mix units"):
        parse_times([units[0][form].format(first), units[1][form].format(second)])


@given(st.text("dhE 01.,-_:e", max_size=6))
def test_any_text_is_a_finite_time_a_gap_or_a_message(text):
    try:
        (time,) = parse_times([text])
    except BfgrnError as error:
        assert text in str(error)
    else:
        assert np.isfinite(time) == any(map(str.isdigit, text))


@pytest.mark.parametrize(
    "label", ["Day-1", "1-2h", "E7_5", "1:30", "2024-01-05", "1,440", "sample3", "d2h", "inf"]
)
def test_ambiguous_labels_stop(label):
    with pytest.raises(BfgrnError, match=label):
        parse_times([label])


def test_zero_negative_missing_and_float32():
    np.testing.assert_array_equal(parse_times(["0", "0h", "day -1", "D2", None]), [0, 0, -1, 2, np.nan])
    assert list(parse_times(pd.Series([0.1], dtype="float32"))) == [0.1]
    with pytest.raises(BfgrnError, match="mix units"):
        parse_times(["E18.5", "P0"])


def test_the_mapping_is_printed_and_holdout_times_follow_it():
    with collect_findings() as findings:
        adata = read_data(pd.DataFrame({"time": ["D10", "D2", "D0"], "u": [0.1, 0.2, 0.3]}), DataSettings())
    assert any("D0 = 0, D2 = 2, D10 = 10" in finding.text for finding in findings)
    assert list(held_out_rows(adata, DataSettings(holdout_times=["day 2", 10]))) == [True, True, False]
    for wrong, message in (("2h", "in hours, but .* in days"), (3, "the times are 0, 2, 10")):
        with pytest.raises(BfgrnError, match=message):
            held_out_rows(adata, DataSettings(holdout_times=[wrong]))
