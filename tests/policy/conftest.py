import pytest

from tests.cli.conftest import wakeful  # noqa: F401
from tests.policy.shop import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
