"""Versions, rulesets, budgets and targets, on made-up pools."""

import json
import math

import pytest

from algorithmic_efficiency import rules
from tests.scoring.pools import (
    goal,
    our_metadata,
    read_csv,
    rows_hitting,
    score,
    write_times,
    write_trial,
)

INF = math.inf
V06 = "--benchmark_version=v0.6"
OGBG = (V06, "--workloads=ogbg")


@pytest.mark.parametrize("ruleset", rules.RULESETS)
@pytest.mark.parametrize("name", ["v0.5", "v0.6", "2026"])
def test_a_complete_official_pool_needs_no_flags_and_passes_strict(pool, out, name, ruleset):
    version = rules.version(name)
    for workload in (*version.scored, *version.held_out):
        budget = version.goals[workload].budget_s
        limit = budget * version.budget_factor(ruleset)
        files = {
            "flags_0": {"tuning_ruleset": ruleset},
            # An outdated target in official metadata has no say.
            "meta_data_0": {
                "workload.max_allowed_runtime_sec": budget,
                "workload.validation_target_value": 1e-3,
            },
        }
        for submission, seconds in {"half": limit / 2, "last": limit, "late": limit + 1}.items():
            for study in range(version.studies):
                for trial in range(1, 6 if ruleset == "external" else 2):
                    rows = rows_hitting(workload, seconds)
                    write_trial(pool, submission, workload, rows, study=study, trial=trial, **files)
    done = score(pool, out, "--strict", "--base=late")
    assert (done.json["benchmark_version"], done.json["ruleset"]) == (name, ruleset)
    assert done.json["is_benchmark_score"]
    assert done.scores == pytest.approx({"half": 1, "last": 66.5 / 99, "late": 0})
    assert done.entries["half"]["time_vs_baseline"] == pytest.approx(0.5, abs=1e-3)
    assert list(done.json["findings"]) == ["over_budget"]


def test_logs_that_fit_several_versions_ask_for_the_flag(pool, out):
    write_times(pool, {"a": {"ogbg": 100}, "b": {"ogbg": 200}})
    assert "--benchmark_version=v0.5, v0.6 or 2026" in score(pool, out, status=2).stderr
    assert not out.exists()
    assert "which give the same times" in score(pool / "a", out).stdout
    write_times(pool, {"slow": {"ogbg": goal("ogbg").budget_s + 1}})
    assert "--benchmark_version" in score(pool / "slow", out, status=2).stderr


def test_the_divisor_counts_workloads_that_nobody_ran(pool, out):
    write_times(pool, {"a": {"ogbg": 100, "wmt": 100}, "b": {"ogbg": 100}})
    done = score(pool, out, V06)
    assert done.scores == {"a": 2 / 8, "b": 1 / 8}
    assert "b: wmt" in done.stderr
    assert "no submission has criteo1tb, fastmri" in done.stderr
    subset = score(pool, out, V06, "--workloads=ogbg,wmt")
    assert subset.scores == {"a": 1, "b": 1 / 2}
    assert "Not a benchmark score" in subset.stdout


def test_the_two_trial_rules(pool, out):
    for trial, (seconds, row) in enumerate([(310, 2), (300, 2), (200, 5), (None, 1)], start=1):
        write_trial(pool, "a", "ogbg", rows_hitting("ogbg", seconds, row=row), trial=trial)
    write_times(pool, {"b": {"ogbg": 250}})
    done = score(pool, out, *OGBG)
    assert done.seconds["a", "ogbg"] == 300
    assert "--trial_rule=fastest would change 2 scores" in done.stdout
    assert "and the ranking" in done.stdout
    assert score(pool, out, *OGBG, "--trial_rule=fastest").seconds["a", "ogbg"] == 200


def test_the_median_is_over_the_studies_present(pool, out):
    studies = {"odd": [10, None, 30], "even": [10, 20], "half": [10, None], "most": [9, None, None]}
    write_times(pool, {name: {"ogbg": times} for name, times in studies.items()})
    done = score(pool, out, *OGBG)
    assert [done.seconds[name, "ogbg"] for name in studies] == [30, 15, INF, INF]
    assert "even/ogbg has 2 of 3 studies: no study_2" in done.stderr
    assert "Counting missing studies as misses would change" in done.stdout


def test_scoring_on_steps(pool, out):
    meta = our_metadata("ogbg")
    write_trial(pool, "cheap", "ogbg", rows_hitting("ogbg", 10, steps=900), meta_data_0=meta)
    write_trial(pool, "few", "ogbg", rows_hitting("ogbg", 20, steps=300), meta_data_0=meta)
    done = score(pool, out, "--workloads=ogbg")
    assert "cheap wins on seconds" in done.stdout
    assert "10.0 s, 900 steps" in done.stdout
    assert "With --score_on=steps, few would come first" in done.stdout
    done = score(pool, out, "--workloads=ogbg", "--score_on=steps", "--integral=exact")
    assert done.scores == pytest.approx({"few": 1, "cheap": 1 / 3})
    assert [row["ogbg"] for row in read_csv(out / "steps_to_targets.csv")] == ["900.0", "300.0"]


def test_a_mini_has_its_budget_in_steps_alone(pool, out):
    name = "ogbg_mini"
    limit = int(goal(name).budget_steps * rules.VERSIONS["mini"].self_tuning_factor)
    for submission, seconds, steps in (("slow", 1e6, limit), ("long", 1, limit + 1)):
        rows = rows_hitting(name, seconds, steps=steps)
        write_trial(pool, submission, name, rows, meta_data_0=our_metadata(name))
    done = score(pool, out)
    assert done.seconds == {("slow", name): 1e6, ("long", name): INF}
    assert f"{limit + 1} of {limit} steps" in done.stderr


@pytest.mark.parametrize(("offset", "is_paired"), [(0, True), (10, False)])
def test_studies_on_the_same_seeds_are_resampled_together(pool, out, offset, is_paired):
    # b is a little slower on every seed, and has them in another order.
    by_seed = {"a": {1: 10, 2: 20, 3: 30}, "b": {3 + offset: 31, 1 + offset: 11, 2 + offset: 21}}
    for name, times in by_seed.items():
        for study, (seed, seconds) in enumerate(times.items()):
            rows, facts = rows_hitting("ogbg", seconds), our_metadata("ogbg", trial_seed=seed)
            write_trial(pool, name, "ogbg", rows, study=study, meta_data_0=facts)
    chance = score(pool, out, *OGBG).entries["a"]["chance_to_beat"]["b"]
    # The median of three draws is the middle one with probability 13/27, and else either other.
    assert chance == (
        1 if is_paired else pytest.approx((1 + (7**2 * 2 + 13**2) / 27**2) / 2, abs=0.02)
    )


def test_intervals_are_seeded_and_need_repeats(pool, out):
    times = {"a": [10, 12, 17], "b": [11, 13, 15], "once": [14]}
    write_times(pool, {name: {"ogbg": studies} for name, studies in times.items()})
    first, again, other = (score(pool, out, *OGBG, f"--bootstrap_seed={s}") for s in (1, 1, 2))
    assert first.entries == again.entries != other.entries
    assert first.entries["once"]["interval"] is None
    assert list(first.entries["a"]["chance_to_beat"]) == ["b"]
    assert "No interval for once: one study" in first.stdout
    low, high = first.entries["b"]["interval"]
    assert low < first.scores["b"] < high


@pytest.mark.parametrize("workload", ["mnist", "mnist_mini", "ogbg_gelu"])
def test_unscored_workloads_are_ranked_and_labelled(pool, out, workload):
    times = {"a": {workload: 10}, "b": {workload: 25}}
    write_times(pool, times, meta_data_0=our_metadata(workload))
    done = score(pool, out, "--integral=exact")
    assert done.scores == {"a": 1, "b": 0.5}
    assert f"does not score {workload}" in done.stdout
    assert not done.json["is_benchmark_score"]


@pytest.mark.parametrize(
    "targets, seconds, said",
    [
        ((0.5, 0.5), 2, "Not a benchmark score"),
        ((0.7, 0.5), 2, "ogbg_custom was run to 0.7 and is scored at 0.5 (a)"),
        ((None, None), INF, "no target (best 0.8)"),
    ],
)
def test_a_custom_workload_has_its_target_in_the_metadata(pool, out, targets, seconds, said):
    for name, target in zip("ab", targets, strict=True):
        meta = our_metadata("ogbg_mini") | {"workload.validation_target_value": target}
        rows = [(1, 1, 0.1), (2, 2, 0.6), (3, 3, 0.8)]
        metric = meta["workload.target_metric_name"]
        write_trial(pool, name, "ogbg_custom", rows, metric=metric, meta_data_0=meta)
    done = score(pool, out)
    assert set(done.seconds.values()) == {seconds}
    assert said in done.output


def test_a_target_of_the_users_is_never_replaced_silently(pool, out):
    easy = {"workload.validation_target_value": 0.1, "official": False, "unofficial_reason": "easy"}
    for name in "ab":
        rows = [(1, 1, 0.05), (2, 2, 0.15)]
        write_trial(pool, name, "ogbg", rows, meta_data_0=our_metadata("ogbg", **easy))
    done = score(pool, out)
    assert done.seconds["a", "ogbg"] == 2
    assert "Not a benchmark score: the target of ogbg is mean_average_precision 0.1" in done.stdout

    write_times(pool, {"proper": {"ogbg": 50}}, meta_data_0=our_metadata("ogbg"))
    done = score(pool, out)
    assert (done.seconds["a", "ogbg"], done.seconds["proper", "ogbg"]) == (INF, 50)
    assert "ogbg was run to 0.1 and is scored at 0.28098 (a, b)" in done.stderr


@pytest.mark.parametrize(
    "changes, heading",
    [
        ({"cpu_model_name": "Other CPU"}, "mixes hardware"),
        ({"device": "cuda", "gpu_model_name": "Some GPU"}, "1 x Some GPU (odd)"),
        ({"tuning_ruleset": "external"}, "another ruleset"),
        ({"benchmark_version": "v0.5"}, "another benchmark version"),
        ({"harness": None}, "mixes harnesses"),
        ({"data_hash": "b" * 64}, "different data"),
        ({"official": False, "unofficial_reason": "--batch_size=2"}, "--batch_size=2 (odd)"),
    ],
)
def test_a_mixed_pool_is_a_warning_and_fails_strict(pool, out, changes, heading):
    meta = our_metadata("ogbg", data_hash="a" * 64)
    write_times(pool, {"usual": {"ogbg": [10, 11, 12]}}, meta_data_0=meta)
    write_times(pool, {"odd": {"ogbg": [10, 11, 12]}}, meta_data_0=meta | changes)
    assert heading in score(pool, out, "--workloads=ogbg", "--strict", status=2).stderr
    assert heading in score(pool, out, "--workloads=ogbg").stderr


OURS = {
    "format_version": 1,
    "workloads": {
        "ogbg": {"validation_target": 0.2},
        "mine": {"metric": "error", "better": "lower", "validation_target": 2, "budget_s": 5},
    },
    "held_out": {"ogbg_gelu": {"base": "ogbg"}},
}
OFFICIAL_NAMES = {
    "base_workloads": ["ogbg", "mine"],
    "held_out_workloads": ["ogbg_gelu"],
    "workloads": {
        "ogbg": {"target_metric_name": "mean_average_precision", "validation_target_value": 0.2},
        "mine": {
            "target_metric_name": "error",
            "better": "lower",
            "validation_target_value": 2,
            "max_allowed_runtime_sec": 5,
        },
    },
}


@pytest.mark.parametrize("content", [OURS, OFFICIAL_NAMES])
def test_a_targets_file_chooses_workloads_and_targets(pool, out, tmp_path, content):
    (tmp_path / "targets.json").write_text(json.dumps(content), encoding="utf-8-sig")
    for name, seconds, variant in (("a", 4, 10), ("b", 6, None)):
        write_trial(pool, name, "ogbg", [(1, 1, 0.1), (2, 2, 0.21)])
        write_trial(pool, name, "mine", [(1, 1, 3), (seconds, 2, 1)], metric="error")
        write_times(pool, {name: {"ogbg_gelu": variant}})
    done = score(pool, out, f"--workload_targets={tmp_path / 'targets.json'}")
    assert (done.seconds["b", "ogbg"], done.seconds["b", "mine"]) == (2, INF)
    assert done.scores == {"a": 1, "b": 0}
    assert "Not a benchmark score" in done.stdout


def test_a_targets_file_with_a_versions_workloads_selects_that_version(pool, out, tmp_path):
    workloads = {name: {} for name in rules.version("v0.6").scored}
    (tmp_path / "targets.json").write_text(json.dumps({"workloads": workloads}))
    write_times(pool, {"a": {"ogbg": 100}, "b": {"ogbg": goal("ogbg").budget_s + 1}})
    done = score(pool, out, f"--workload_targets={tmp_path / 'targets.json'}")
    assert (done.json["benchmark_version"], done.json["is_benchmark_score"]) == ("v0.6", True)
    assert done.scores == {"a": 1 / 8, "b": 0}


@pytest.mark.parametrize(
    "text, cause",
    [
        ("{,}", "not valid JSON"),
        ('{"ogbg": 0.2}', 'needs an object "workloads"'),
        ('{"format_version": 2, "workloads": {"ogbg": {}}}', "format_version is 2"),
        ('{"workloads": {"ogbg": {}, "ogbg": {}}}', "appears twice"),
        ('{"workloads": {"ogbg": {"validation_target": "0,2"}}}', "'0,2', but must be a number"),
        ('{"workloads": {"ogbg": {"validation_target": null}}}', "must be a number"),
        ('{"workloads": {"ogbg": {"validation_targt": 0.2}}}', "unknown key 'validation_targt'"),
        ('{"workloads": {"mine": {"metric": "error", "validation_target": 1}}}', '"better"'),
        ('{"workloads": {"ogbg": {}}, "held_out": {"wmt_glu_tanh": {}}}', 'needs a "base"'),
    ],
)
def test_a_bad_targets_file(pool, out, tmp_path, text, cause):
    (tmp_path / "targets.json").write_text(text)
    flag = f"--workload_targets={tmp_path / 'targets.json'}"
    assert cause in score(pool, out, flag, status=2).stderr
