import json
import tarfile

import filelock
import pytest

from tests.support import external


@pytest.fixture
def pool(tmp_path):
    return tmp_path / "pool"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def expected():
    return json.loads(external("scoring/expected.json").read_text())["submissions"]


@pytest.fixture(scope="session")
def competition(cache_dir):
    """The v0.5 external-tuning logs, unpacked once for all workers."""
    archive = external("scoring/v05_external_tuning_logs.tar.xz")
    folder = cache_dir.parent / "competition"
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tarfile.open(archive) as tar:
                tar.extractall(folder.with_suffix(".part"), filter="data")
            folder.with_suffix(".part").rename(folder)
    return folder / "external_tuning"
