import pytest


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    """Starting processes would take longer than these few images do."""
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "1")
