"""`algoeff compare` in real processes."""

import pandas as pd
import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import tuned
from algorithmic_efficiency.study.comparison import search
from tests.harness import snapshot, write_submission
from tests.scoring.test_report import browse
from tests.support import algoeff
from tests.sweep.support import sweep_arguments, table


def compare(folder, *flags, status=0, **settings):
    arguments = sweep_arguments(folder, *flags, **{"num_seeds": 2, "steps": 16, **settings})
    return algoeff("compare", *arguments[1:], status=status, timeout=900)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tune": "learning_rate=1,2"}, "always tuned"),
        ({"tune": {"eps": [1, 2]}, "hparams": {"eps": 1}}, "Keep one"),
        ({"submissions": "adamw=lion"}, "called 'adamw'"),
        ({"metric": "train/loss"}, "validation/"),
        ({"num_seeds": 1}, "at least 2"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(tmp_path, options, words):
    given = {"submissions": "lion", "framework": "pytorch", "experiment_dir": tmp_path / "out"}
    with pytest.raises(InputError, match=words):
        api.compare(**given | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.end_to_end
def test_on_a_users_workload_the_ladder_is_built_and_nothing_runs_twice(tmp_path):
    idle = write_submission(tmp_path, name="idle.py")
    # Long enough for a quarter of it to beat no training at all.
    settings = {"submissions": f"again=adamw,{idle}", "steps": 48, "num_seeds": 3}
    done = compare(tmp_path, **settings)
    assert "again shows no measurable difference" in done.stdout
    assert "idle, which has nothing to tune and ran as it is, is worse" in done.stdout
    rows = table(tmp_path, "compare.csv").query("workload == 'all'").set_index("submission")
    assert rows.speedup.to_dict() == {"again": pytest.approx(1), "idle": 0.25}
    assert rows.is_tuned.to_dict() == {"again": True, "idle": False}

    results = tmp_path / "grid" / "results"
    ladder = tuned.read(results / "tuned" / "adamw.json").workloads["line"].runs
    # Nothing is better than AdamW at twice the length, so four times is not needed.
    assert [run.steps for run in ladder] == [48, 24, 96, 12]
    trials = api.load_results(tmp_path / "grid").trials.query("submission == 'again'")
    tuning, reruns = (trials.query(f"steps == 48 and study {test}") for test in ("== 0", "> 0"))
    assert len(tuning) <= search.BUDGET and not {*tuning.seed} & {*reruns.seed}
    winner = tuning.loc[tuning["validation/loss"].idxmin()]
    assert {*reruns.learning_rate} == {winner.learning_rate}
    assert reruns["validation/loss"].tolist() == pytest.approx(ladder[0].finals)
    assert "Chosen settings" in browse(results)["text"]

    before = snapshot(tmp_path / "grid" / "again")
    again = compare(tmp_path, **settings)
    assert "Round" not in again.stderr and snapshot(tmp_path / "grid" / "again") == before


@pytest.mark.slow
def test_a_submission_names_values_and_a_crash_in_tuning_is_a_bad_setting(tmp_path):
    (tmp_path / "mine.py").write_text("""
import torch
from algorithmic_efficiency.submissions.pytorch import define_submission

def make(model, h):
    if h.kind == "broken":
        raise KeyError("no such kind")
    assert h.period == h.step_hint // 2 and h.kept == 3
    return getattr(torch.optim, h.kind)(model.parameters(), h.learning_rate * (h.kind != "SGD"))

define_submission(globals(), make, {"learning_rate": 0.1, "kind": "SGD", "period": 0, "kept": 0})

def get_starting_point(steps):
    return {"period": steps // 2}

def get_values_to_tune(steps):
    return {"kind": ["Adam", "broken"]}
""")
    done = compare(tmp_path, "--hparams=kept=3", submissions=tmp_path / "mine.py")
    assert "It offers no weight_decay or beta1 or beta2" in done.stdout
    assert "1 tuning trial(s) of mine on line have crashed" in done.stderr
    found = tuned.read(tmp_path / "grid" / "results" / "tuned" / "mine.json")
    assert found.workloads["line"].runs[0].hparams["kind"] == "Adam"
    typo = compare(tmp_path, "--tune=knid=Adam", submissions=tmp_path / "mine.py", status=2)
    assert "Did you mean 'kind'" in typo.stderr


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_on_the_suite_only_the_submission_is_paid_for(tmp_path, framework):
    path = write_submission(tmp_path, name="idle.py")
    flags = f"--submissions={path}", "--workloads=conv_laptop", f"--framework={framework}"
    done = algoeff("compare", *flags, f"--experiment_dir={tmp_path / 'grid'}", timeout=900)
    assert "reference results" in done.stdout and "not used" not in done.stderr
    assert len([*tmp_path.glob("grid/adamw/*/*/trial_*")]) == 1
    ranked = pd.read_csv(tmp_path / "grid" / "results" / "leaderboard.csv").submission
    assert {*ranked} == {"idle", *tuned.references()}
