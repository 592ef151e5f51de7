"""The scorer agrees with what the runs recorded, and says where their records disagree."""

import json
import math
import shutil

import pytest

from algorithmic_efficiency import api, rules
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files
from algorithmic_efficiency.results import layout
from tests.released.samples import unpack
from tests.scoring.pools import LOG, goal, our_metadata, read_csv, rows_hitting, write_trial
from tests.support import ROOT, external

INF = math.inf
MINI = "mnist_mini"
BUDGET = rules.VERSIONS["mini"].budget(goal(MINI), "self").steps


class Scored:
    """Scores in this process, which takes a few milliseconds."""

    def __init__(self, logs, out, **flags):
        flags |= {"submission_directory": logs, "output_dir": out, "bootstrap_draws": 0}
        self._flags = {"compute_performance_profiles": True, "report": False, **flags}
        times = api.score(**self._flags).times
        self.steps = dict(zip(times.submission, times.steps, strict=True))
        self.json = json.loads((out / "leaderboard.json").read_text())
        self.findings = self.json["findings"]
        self.markdown = (out / "leaderboard.md").read_text()

    @property
    def passes_strict(self):
        try:
            api.score(**self._flags, strict=True, quiet=True)
        except InputError as error:
            assert "fail --strict" in str(error)
            return False
        return True


def write_studies(pool, name, steps, workload=MINI, summary=None, first=0, **metadata):
    """Writes a study for each number of steps to the target. None is a miss."""
    return [
        write_trial(
            pool,
            name,
            workload,
            rows_hitting(workload, count and count / 10, steps=count),
            study=study,
            meta_data_0=our_metadata(workload, **{"trial_seed": study, **metadata}),
            **({"summary": summary} if summary else {}),
        )
        for study, count in enumerate(steps, start=first)
    ]


def note_failure(pool, name, study, cause="ImportError: nowhere"):
    note = pool / layout.STUDY_NOTES / name / f"study_{study}" / f"{MINI}_jax" / "trial_1.json"
    note.parent.mkdir(parents=True)
    note.write_text(json.dumps({"state": "failed", "detail": cause}))


def on_mini(pool, out, **flags):
    return Scored(pool, out, **{"workloads": [MINI], "score_on": "steps", **flags})


@pytest.mark.parametrize(
    "summary, kind, status",
    [
        ({"status": "failed", "error": "MemoryError: full"}, "crashed", "failed"),
        ({"status": "missed", "end_reason": "hung"}, "crashed", "failed"),
        ({"status": "diverged", "end_reason": "diverged"}, None, "diverged"),
        ({"status": "running"}, "killed", "failed"),
        (None, "crashed", "failed"),
    ],
)
def test_a_trial_that_ends_before_its_first_evaluation_is_a_miss(pool, out, summary, kind, status):
    write_studies(pool, "steady", [400] * 3)
    for study, trial in enumerate(write_studies(pool, "flaky", [100] * 3, summary=summary)[:2]):
        (trial / LOG).unlink()
        layout.trial_lock(trial).touch()
        if summary is None:
            shutil.rmtree(trial.parents[1])
            note_failure(pool, "flaky", study)
    done = on_mini(pool, out, save_results_to_filename="saved.json")
    assert done.steps == {"steady": 400, "flaky": INF}
    assert "miss (1 of 3 hit)" in done.markdown
    assert {name: len(items) for name, items in done.findings.items()} == (
        {kind: 2} if kind else {}
    )
    assert done.passes_strict == (kind != "killed")
    assert on_mini(None, out, load_results_from_filename="saved.json").json == done.json
    assert on_mini(pool / "flaky", out).steps == {"flaky": INF}
    assert list(api.load_results(pool).trials.status[:2]) == [status] * 2


def test_a_submission_without_a_folder_is_ranked_last_and_changes_no_rule(pool, out, tmp_path):
    own_goal = {"workload.validation_target_value": 0.5, "workload.budget_steps": 9000}
    write_studies(pool, "steady", [5000] * 3, **own_goal)
    note_failure(pool, "broken", 0)
    done = on_mini(pool, out, report=True)
    assert done.steps == {"steady": 1, "broken": INF}
    assert done.json["targets"][MINI]["budget_steps"] == 13_500
    assert "trial_1 (ImportError: nowhere)" in (out / "report.html").read_text()
    assert on_mini(pool, out, exclude_submissions=["broken"]).steps == {"steady": 1}
    trials = api.load_results(tmp_path).trials
    assert list(trials.iloc[0][["submission", "error"]]) == ["pool/broken", "ImportError: nowhere"]


def test_a_crash_in_a_study_of_the_first_release(out):
    trials = api.load_results(ROOT / "tests/samples/study_v1").trials
    assert list(trials.status) == ["reached", "failed"]
    assert on_mini(ROOT / "tests/samples/study_v1/obedient", out).steps == {"obedient": INF}


def test_a_trial_that_holds_its_lock_is_running_and_not_killed(pool, out):
    (trial,) = write_studies(pool, "a", [None], summary={"status": "running"})
    with files.locked(layout.trial_lock(trial)):
        assert "(running)" in on_mini(pool, out).findings["unfinished"][0]
        assert list(api.load_results(pool).trials.status) == ["running"]
    assert "killed" in on_mini(pool, out).findings


@pytest.mark.parametrize("status", ["missed", "unfinished", "finished"])
def test_a_capped_trial_is_unfinished(pool, out, status):
    capped = {"status": status, "end_reason": "max_global_steps"}
    write_studies(pool, "full", [400] * 3)
    write_studies(pool, "open", [100, None, None], summary=capped)
    write_studies(pool, "lost", [None, None])
    write_studies(pool, "lost", [None], summary=capped, first=2)
    done = on_mini(pool, out, base="open")
    assert len(done.findings["unfinished"]) == 3 and not done.passes_strict
    assert "| open | 0.0000 | 1.00x | unfinished (1 of 3 hit" in done.markdown
    assert "| lost | 0.0000 | - | miss (0 of 3 hit" in done.markdown
    assert "| full | 1.0000 | - |" in done.markdown


@pytest.mark.parametrize(
    "limit, hint, status", [(200, 900, "unfinished"), (201, 900, "missed"), (200, 200, "missed")]
)
def test_an_official_trial_is_unfinished_at_a_cap_below_its_step_hint(pool, limit, hint, status):
    records = {"flags_0": {"max_global_steps": limit}, "meta_data_0": {"workload.step_hint": hint}}
    write_trial(pool, "a", "ogbg", rows_hitting("ogbg", None), **records)
    assert list(api.load_results(pool).trials.status) == [status]


@pytest.mark.parametrize("budget, steps, expected", [(9000, 13_500, 13_500), (100, 151, INF)])
def test_the_budget_is_the_recorded_one(pool, out, budget, steps, expected):
    for name in "ab":
        write_studies(pool, name, [steps] * 3, **{"workload.budget_steps": budget})
    done = on_mini(pool, out)
    assert done.steps == {"a": expected, "b": expected} and done.passes_strict
    assert done.json["targets"][MINI]["budget_steps"] == budget * 1.5
    assert "the budget or the direction of mnist" in done.markdown


def test_different_budgets_are_named(pool, out):
    write_studies(pool, "long", [BUDGET + 1] * 3, **{"workload.budget_steps": 9000})
    write_studies(pool, "usual", [BUDGET + 1] * 3)
    done = on_mini(pool, out)
    assert done.steps == {"long": BUDGET + 1, "usual": INF} and not done.passes_strict
    assert done.findings["mixed_budgets"] == [
        f"{MINI} with 13,500 steps (long)",
        f"{MINI} with {BUDGET:,} steps (usual)",
    ]


@pytest.mark.parametrize("options, expected", [([], INF), (["step_hint=9000"], 5000)])
def test_only_a_step_hint_overrides_a_targets_file(pool, out, tmp_path, options, expected):
    (tmp_path / "t.json").write_text(json.dumps({"workloads": {MINI: {"budget_steps": 100}}}))
    summary = {"identity": {"workload_options": options}}
    write_studies(pool, "a", [5000], summary=summary, **{"workload.budget_steps": 9000})
    done = on_mini(pool, out, workload_targets=tmp_path / "t.json")
    assert done.steps == {"a": expected}
    assert ("other_budget" in done.findings) == (expected == INF)


def test_an_official_run_is_held_to_the_versions_budget(pool, out):
    longer = {"workload.max_allowed_runtime_sec": 99_000}
    write_trial(pool, "a", "ogbg", rows_hitting("ogbg", 50_000), meta_data_0=longer)
    done = Scored(pool, out, benchmark_version="v0.6")
    assert done.steps == {"a": INF}
    assert done.findings["other_budget"] == [
        "ogbg was run with 99,000 s and is scored with 12,011 s (a)"
    ]


def used(kind, fingerprint, owner="submission", name="x"):
    one = {"owner": owner, "kind": kind, "name": name, "fingerprint": fingerprint}
    return {"summary": {"dependencies": [one]}}


@pytest.mark.parametrize(
    "first, second, said",
    [
        ({"submission_hash": "aa"}, {"submission_hash": "bb"}, "a: its source is aa in"),
        # The first release's hash of this algorithm.
        ({"submission_hash": "0259174171be8fff"}, {"submission_hash": "nadamw@1"}, None),
        (used("file", "1"), used("file", "2"), "a: the submission's file x is 1 in a/study_0/"),
        (used("package", "1"), used("package", "2"), "and 2 in a/study_2/"),
        (used("outside", "1", "workload"), used("outside", "2", "workload"), f"{MINI}: the work"),
        (used("bundled", "1"), used("bundled", "2"), None),
        (used("file", "1"), used("file", "2", name="y"), None),
    ],
)
def test_different_code_under_one_name(pool, out, first, second, said):
    write_studies(pool, "a", [100, 200], **first)
    write_studies(pool, "a", [300], first=2, **second)
    done = on_mini(pool, out, save_results_to_filename="saved.json")
    assert [said in item for item in done.findings.get("mixed_code", ())] == [True] * bool(said)
    assert done.passes_strict == (not said)
    assert on_mini(None, out, load_results_from_filename="saved.json").findings == done.findings


@pytest.mark.parametrize(
    "seed", [{"trial_seed": 7}, {"harness": None, "trial_seed": None, "rng_seed": 7}]
)
def test_one_seed_under_several_studies(pool, out, seed):
    write_studies(pool, "a", [100, 200], **seed)
    write_studies(pool, "a", [300], first=2, **seed | {"trial_seed": 8})
    done = on_mini(pool, out)
    assert done.findings == {"repeated_seed": [f"a/{MINI}: study_0, study_1 (seed 7)"]}
    assert not done.passes_strict


@pytest.mark.parametrize("source", ["release", "official"])
@pytest.mark.parametrize("change", ["none", "last", "middle", "added", "all"])
def test_a_changed_log_without_a_checksum(tmp_path, out, source, change, caplog):
    if source == "release":
        unpack(tmp_path, "studies")
        trial = tmp_path / "studies/self/schedule_free/study_0/mnist_mini_pytorch/trial_1"
    else:
        shutil.copytree(
            external("scoring/example_trial"), tmp_path / "pool", copy_function=shutil.copyfile
        )
        trial = next((tmp_path / "pool").rglob("trial_3"))
    lines = (trial / LOG).read_text().splitlines(keepends=True)
    kept = {
        "last": lines[:-1],
        "middle": lines[:1] + lines[2:],
        "added": lines + lines[-1:],
        "all": lines[:1],
    }
    (trial / LOG).write_text("".join(kept.get(change, lines)))
    api.load_results(trial)
    assert ("disagrees with its trial" in caplog.text) == (change != "none")


def test_the_first_releases_results_raise_no_alarm(tmp_path, caplog):
    unpack(tmp_path, "studies", "trials", "calibration")
    assert len(api.load_results(tmp_path).trials) > 30
    assert not caplog.text


@pytest.mark.parametrize(
    "own, base, shown, bound, sentence",
    [
        (100, 400, "4.00x", "exact", "75.0% fewer steps"),
        (400, 100, "0.25x", "exact", "300.0% more steps"),
        (100, None, ">15.01x", "upper bound", "at least 93.3% fewer steps"),
        (None, 100, "<0.07x", "lower bound", "at least 1401.0% more steps"),
        (None, None, "-", "both missed", "counts as a tie"),
    ],
)
def test_a_speedup_with_a_miss_is_a_bound(pool, out, capsys, own, base, shown, bound, sentence):
    for name, steps in (("mine", own), ("baseline", base)):
        write_studies(pool, name, [steps] * 3, **{"workload.budget_steps": 1000})
    done = on_mini(pool, out, comparison="mine", save_results=True)
    printed = capsys.readouterr().out
    assert f" {shown} " in printed and sentence in printed and "faster" not in printed
    assert f"| {shown} |" in done.markdown.replace("\\", "")
    latex = shown.replace(">", r"\textgreater{}").replace("<", r"\textless{}")
    assert f"& {latex} &" in (out / "leaderboard.tex").read_text()
    assert {s["name"]: s["time_vs_baseline_is"] for s in done.json["submissions"]} == {
        "mine": bound,
        "baseline": "exact",
    }
    assert [row["ratio_is"] for row in read_csv(out / "speedups.csv")] == [bound]


def test_misses_on_both_sides_leave_no_bound(pool, out):
    for name, hit, missed in (("mine", "ogbg", "wmt"), ("baseline", "wmt", "ogbg")):
        write_studies(pool, name, [1000], hit)
        write_studies(pool, name, [None], missed)
    done = Scored(pool, out, workloads=["ogbg", "wmt"])
    ogbg, wmt = (1.5 * goal(name).budget_s + 1 for name in ("ogbg", "wmt"))
    assert f"\\~{math.sqrt(ogbg / wmt):.2f}x" in done.markdown


@pytest.mark.parametrize(
    "workload, unit, is_shown",
    [(MINI, "seconds", True), (MINI, "steps", False), ("ogbg", "steps", True)],
)
def test_clock_warnings_are_shown_where_seconds_matter(pool, out, capsys, workload, unit, is_shown):
    sentence = "The trial was suspended for 9.0 of its 10.0 s on the clock."
    write_studies(pool, "a", [100] * 3, workload, summary={"clock_warnings": [sentence]})
    write_studies(pool, "b", [200] * 3, workload)
    done = Scored(pool, out, workloads=[workload], score_on=unit)
    assert (sentence in capsys.readouterr().out) == (sentence in done.markdown) == is_shown
    assert done.passes_strict
