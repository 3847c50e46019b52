import pytest


@pytest.fixture(scope="session")
def odd_names():
    """Names as they come: with markup, a leading underscore, other scripts, and too long."""
    return [
        "ENSG00000141510_WWWW_a_name_that_goes_on_" + "and_on_" * 20,
        "$x^{2$",
        "<b>x</b>",
        "_x",
        "基因",
        "Генβ",
    ]
