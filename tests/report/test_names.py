from hypothesis import given
from hypothesis import strategies as st

from bfgrn.report.names import literal, text_width


@given(st.text(max_size=200), st.floats(1.5, 4))
def test_a_name_fits_its_room_and_keeps_its_unit(name, room):
    shown = literal(f"{name} (hours)", room)
    assert shown.endswith(" (hours)") and shown.isprintable() and "$" not in shown.replace(r"\$", "")
    assert text_width(shown.replace(r"\$", "$")) <= room


def test_long_names_that_differ_at_either_end_stay_apart():
    names = [f"{start}_{'x' * 60}_{end}" for start in "ab" for end in "12"]
    assert len({literal(name) for name in names}) == 4 and literal("Sox2") == "Sox2"
