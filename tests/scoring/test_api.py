"""Scoring from Python."""

import math
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.errors import InputError
from tests.scoring.pools import our_metadata, write_times


@pytest.fixture
def flags(pool, out):
    times = {"fast": [10, 11, 12], "slow": [25, 27.5, 30], "never": [None] * 3}
    write_times(pool, {k: {"ogbg": v} for k, v in times.items()}, meta_data_0=our_metadata("ogbg"))
    return {"submission_directory": pool, "output_dir": out, "workloads": ["ogbg"]}


def test_the_tables_and_quiet(flags, capsys):
    scores = api.score(**flags, integral="exact", quiet=True)
    assert capsys.readouterr().out == ""
    assert scores.leaderboard[["submission", "rank", "score"]].to_numpy().tolist() == [
        ["fast", 1, 1],
        ["slow", 2, 0.5],
        ["never", 3, 0],
    ]
    low, high = scores.leaderboard.interval[1]
    assert low < 0.5 < high
    assert list(scores.times.seconds) == [11, 27.5, math.inf]
    assert scores.report is None
    alone = api.score(**flags, include_submissions=["slow"])
    assert "needs a competitor" in capsys.readouterr().out
    assert (len(alone.leaderboard), list(alone.times.steps)) == (0, [200])


def test_reports_from_two_threads_leave_matplotlib_as_it_was(flags, out):
    def report(name):
        return api.score(**flags | {"output_dir": out / name}, compute_performance_profiles=True)

    with matplotlib.rc_context({"font.size": 31}):
        before = dict(matplotlib.rcParams.copy())
        with ThreadPoolExecutor(2) as threads:
            first, second = threads.map(report, "ab")
        assert dict(matplotlib.rcParams.copy()) == before
    assert first.report.read_bytes() == second.report.read_bytes()


@pytest.mark.parametrize(
    "mistake, said", [({"workload": "ogbg"}, "mean 'workloads'"), ({"score_on": "step"}, "'steps'")]
)
def test_a_mistake_raises(flags, mistake, said):
    with pytest.raises(InputError, match=said):
        api.score(**flags, **mistake)
