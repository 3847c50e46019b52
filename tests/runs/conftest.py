import pytest
import small_cases


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return small_cases.cases(tmp_path_factory.mktemp("cases"))
