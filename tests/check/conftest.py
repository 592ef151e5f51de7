import pytest

from tests.harness import make_pipeline


@pytest.fixture(scope="package", autouse=True)
def mini_in_cache(cache_dir):
    """Otherwise every check would make a copy of its own."""
    make_pipeline("mnist_mini")
