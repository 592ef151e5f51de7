"""The 2024 competition, from its real logs to its published figures."""

import itertools
import json
import math

import pytest

from algorithmic_efficiency import api, rules
from tests.scoring.pools import read_csv, score
from tests.support import external


@pytest.fixture(scope="module")
def scored(competition, tmp_path_factory):
    out = tmp_path_factory.mktemp("scored")
    done = score(competition, out, "--save_results", "--save_results_to_filename=parsed.json")
    done.out = out
    return done


def near(value):
    return pytest.approx(float(value), rel=1e-9, abs=0)


def test_every_score_is_the_published_one(scored, expected):
    scores = {row["submission"]: float(row["score"]) for row in read_csv(scored.out / "scores.csv")}
    assert len(scores) == 11
    assert scores == pytest.approx({k: v["score"] for k, v in expected.items()}, abs=1e-9)
    assert all(f"{entry['published_score']:.4f}" in scored.stdout for entry in expected.values())
    assert "Benchmark v0.5 (inferred from the workloads), external tuning" in scored.stdout


def test_every_time_is_the_published_one(scored, expected):
    rows = {row.pop("submission"): row for row in read_csv(scored.out / "time_to_targets.csv")}
    assert rows.keys() == expected.keys()
    for name, entry in expected.items():
        assert list(rows[name]) == sorted(entry["time_to_target_s"])
        for workload, seconds in entry["time_to_target_s"].items():
            cell = rows[name][workload]
            assert cell == "" if seconds is None else float(cell) == near(seconds)


def test_studies_ratios_and_speedups(scored, expected):
    for name, entry in expected.items():
        ours = scored.entries[name]
        assert ours["time_vs_baseline"] == near(entry["geomean_time_vs_baseline"])
        for workload, studies in entry["per_study_s"].items():
            by_study = ours["workloads"].get(workload, {}).get("seconds_by_study", {})
            assert {k: float(v) for k, v in by_study.items()} == {
                study: near(seconds) for study, seconds in studies.items() if seconds is not None
            }
        for workload, ratio in entry["performance_ratio"].items():
            assert float(ours["workloads"].get(workload, {}).get("ratio", "inf")) == near(ratio)
    rows = [row for row in read_csv(scored.out / "speedups.csv") if "shampoo" in row["submission"]]
    assert math.prod(float(row["ratio"]) for row in rows) ** (1 / 8) == pytest.approx(0.7213, 1e-4)


def test_the_profile_integrates_to_the_score(scored):
    for row in read_csv(scored.out / "performance_profile_score.csv"):
        name = row.pop("submission")
        points = [(float(tau), float(share)) for tau, share in row.items()]
        area = sum((b[0] - a[0]) * (a[1] + b[1]) / 2 for a, b in itertools.pairwise(points))
        assert len(points) == 100
        assert area / 3 == pytest.approx(scored.scores[name], abs=1e-12)


def test_the_summaries_have_every_readable_trial(scored):
    assert sum(len(read_csv(path)) for path in scored.out.glob("*_summary.csv")) == 3700


@pytest.mark.parametrize(
    "flag, key",
    [
        ("--trial_rule=fastest", "score_fastest_trial_rule"),
        ("--integral=exact", "score_exact_integral"),
    ],
)
def test_the_other_rules_from_saved_results(scored, expected, out, flag, key):
    assert f"{flag} would change" in scored.stdout
    done = score(None, out, f"--results_txt={scored.out / 'parsed.json'}", flag)
    assert done.scores == pytest.approx({k: v[key] for k, v in expected.items()}, abs=1e-9)
    for name, entry in expected.items() if "fastest" in flag else ():
        for workload, seconds in entry.get("time_fastest_trial_rule_s", {}).items():
            assert done.seconds[name, workload] == near(seconds)


def test_the_bootstrap_agrees_with_an_independent_one(scored):
    entries = scored.json["submissions"]
    upsets = [b["chance_to_beat"][a["name"]] for a, b in itertools.pairwise(entries)]
    # The reference is in whole percent, and both have a sampling error of up to half a point.
    reference = [0.25, 0.05, 0.54, 0.36, 0.12, 0.05, 0.41, 0, 0.03, 0]
    assert upsets == pytest.approx(reference, abs=0.02)
    assert entries[0]["interval"] == pytest.approx([0.64, 0.91], abs=0.01)
    deviations = [entry["standard_deviation"] for entry in entries]
    assert (round(min(deviations), 2), round(max(deviations), 2)) == (0.01, 0.08)


def test_the_gaps_are_named(scored):
    findings = scored.json["findings"]
    assert sum(item.count("trial_") for item in findings["unreadable"]) == 181
    assert "schedule_free_prodigy: criteo1tb, criteo1tb_embed_init" in findings["missing_workloads"]
    assert findings["missing_studies"] == [
        "lawa_ema/librispeech_deepspeech has 3 of 5 studies: no study_3, study_4"
    ]
    assert len(findings["stray_trials"]) == 18
    assert "over_budget" not in findings
    assert "ogbg_gelu (baseline)" in findings["unscored"]
    warnings = (scored.out / "warnings.txt").read_text()
    assert all(item in warnings for items in findings.values() for item in items)


def test_a_whole_official_trial_is_placed_by_its_metadata(out):
    (trial,) = external("scoring/example_trial").glob("*/*/*/trial_*")
    done = score(trial, out)
    assert "v0.5 (inferred from the recorded budgets), external tuning (recorded" in done.stdout
    assert done.seconds["baseline", "librispeech_deepspeech"] == pytest.approx(36024.03, abs=0.005)
    assert "needs a competitor" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize("ours, theirs", [("v0.5", "v0.5"), ("v0.6", "v0.6"), ("2026", "current")])
def test_the_rules_hold_the_official_constants(ours, theirs):
    facts = json.loads(external("scoring/targets.json").read_text())["versions"][theirs]
    version = rules.version(ours)
    assert set(version.scored) == set(facts["workloads"])
    assert version.held_out == {name: entry["base"] for name, entry in facts["held_out"].items()}
    assert version.studies == facts["studies"]
    assert version.self_tuning_factor == facts["self_tuning_budget_factor"]
    assert facts["trials_per_study"]["external"] == rules.EXTERNAL_TRIALS_PER_STUDY
    for name, entry in (facts["workloads"] | facts["held_out"]).items():
        goal = version.goals[name]
        assert goal.higher_is_better == (entry["better"] == "higher")
        for key in entry.keys() - {"better", "base"}:
            assert getattr(goal, key) == entry[key], (name, key)


def test_load_results_gives_every_trial_the_scorers_time(competition, scored):
    trials = api.load_results(competition).trials.dropna(subset="status")
    loaded = {
        (t.submission, f"study_{t.study}", f"{t.workload}_{t.framework}", f"trial_{t.trial}"): (
            t.time_to_target_s if t.status == "reached" else math.inf
        )
        for t in trials.itertuples()
    }
    assert loaded == {
        (name, row["study"], row["workload"], row["trial"]): float(row["time to target on val (s)"])
        for name in scored.scores
        for row in read_csv(scored.out / f"{name}_summary.csv")
    }
