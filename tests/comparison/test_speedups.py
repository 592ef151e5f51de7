"""Speed-ups and their intervals, on made-up losses whose true speed-up is known."""

import math

import numpy as np
import pytest

from algorithmic_efficiency.results.tuned import (
    LADDER,
    Compared,
    TunedRun,
    TunedSubmission,
    WorkloadRuns,
)
from algorithmic_efficiency.scoring.comparison import outputs, speedups, wording
from algorithmic_efficiency.scoring.comparison.board import Board
from tests.scoring.pools import read_csv

STEPS = 400


def loss_after(steps):
    return 2 + 10 * steps**-0.4


def run(finals, steps=STEPS, batches=1, **fields):
    empty = {"trials": [], "changes": {}, "hparams": {}, "start": {}, "seeds": []}
    curves = {"curve_steps": [1, steps], "curves": [[9, f] for f in finals if f is not None]}
    return TunedRun(
        steps=steps, finals=list(finals), examples=batches * steps, **empty, **curves, **fields
    )


def worth(speedup, luck=(0, 0, 0), steps=STEPS, sign=-1, **fields):
    return run([-sign * loss_after(speedup * steps * 2**each) for each in luck], steps, **fields)


def ladder(luck=lambda: (0, 0, 0), sign=-1):
    factors = sorted(LADDER, key=lambda factor: factor != 1)
    runs = [worth(1, luck(), int(factor * STEPS), sign) for factor in factors]
    return WorkloadRuns(data_hash="", metric="validation/loss", sign=sign, runs=runs)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("true", [0.3, 0.7, 1, 1.35, 2.9])
def test_a_speedup_is_read_off_the_ladder(true, sign):
    found = speedups.on_workload(worth(true, sign=sign), ladder(sign=sign))
    assert found.value == pytest.approx(true, rel=0.01) and found.bound == ""
    assert found.low < true < found.high


def test_a_submission_is_charged_for_the_batches_that_it_draws():
    assert speedups.on_workload(worth(2, batches=2), ladder()).value == pytest.approx(1)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (worth(9), ("at least", 4, 4, math.inf)),
        (worth(0.1), ("at most", 0.25, 0, 0.25)),
        (run([2.1, None, 2.1]), ("at most", 0.25, 0, 0.25)),
    ],
)
def test_beyond_the_ladder_a_speedup_is_a_bound(own, expected):
    found = speedups.on_workload(own, ladder())
    assert (found.bound, found.value, found.low, found.high) == expected
    assert speedups.overall([found, speedups.on_workload(worth(1), ladder())]).bound == found.bound


def test_lengths_at_which_adamw_overfits_are_left_out():
    rungs = ladder()
    rungs.runs[-1] = run([9, 9, 9], 4 * STEPS)
    found = speedups.on_workload(worth(3), rungs)
    assert (found.bound, found.value) == ("at least", 2)
    rungs.runs[1:] = [run([9, 9, 9], 2 * STEPS)]
    assert not speedups.on_workload(worth(3), rungs).is_known


def test_intervals_cover_the_truth_and_luck_that_seeds_share_cancels():
    random, covered, widths = np.random.RandomState(0), [], []
    for _ in range(300):
        found = []
        for _ in range(4):
            shared = random.normal(0, 0.3, 4)

            def luck(shared=shared):
                return shared + random.normal(0, 0.08, 4)

            tuning = 2 ** random.normal(0, speedups.TUNING_DEVIATION)
            found.append(speedups.on_workload(worth(1.3 * tuning, luck()), ladder(luck)))
        overall = speedups.overall(found)
        covered.append([one.low < 1.3 < one.high for one in (found[0], overall)])
        widths.append(overall.high / overall.value)
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)
    assert np.median(widths) < 1.08


def test_the_verdict_the_table_and_names_that_look_like_markup(tmp_path):
    def results(name, runs):
        workloads = {w: WorkloadRuns(**vars(ladder()) | {"runs": runs}) for w in ("a", "b")}
        facts = {"submission_hash": "", "framework": "pytorch", "rng_seed": 0, "machine": "<b>"}
        return TunedSubmission(name=name, workloads=workloads, **facts)

    def entry(name, speedup):
        return results(name, [worth(speedup, step_cost=1.5)])

    baseline = ladder().runs
    baseline[0] = worth(1, step_cost=1.0)
    board = Board(
        Compared(
            baseline=results("adamw", baseline),
            submissions=[entry("=my_<i>", 1.4), entry("same", 1.02), entry("slow", 0.5)],
            rivals=[entry("muon", 2)],
            confirmations={},
            computed=[],
            warnings=[],
        )
    )
    better, same, worse = (" ".join(wording.sentences(board, one)) for one in board.asked)
    assert "ran as it is, is better than tuned AdamW" in better and "about 1.5 times" in better
    assert "place 2, after muon and before adamw" in better
    assert "no measurable difference" in same and "is worse than" in worse
    page = outputs.write(board, tmp_path).read_text()
    assert "=my_&lt;i&gt;" in page and "<i>" not in page
    assert r"=my\_\textless{}i" in (tmp_path / "compare.tex").read_text()
    row = read_csv(tmp_path / "compare.csv")[2]
    assert [*row][:6] == ["submission", "workload", "speedup", "low", "high", "step_cost"]
    assert (row["submission"], row["workload"]) == ("'=my_<i>", "all")
    assert float(row["speedup"]) == pytest.approx(1.4, rel=0.01)
