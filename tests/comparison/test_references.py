"""The reference results that ship with the package are those that today's code would give.

If one of these fails after a change that was meant, run `python -m benchmarks.reference_results`.
"""

import math

import pytest

from algorithmic_efficiency.config import values
from algorithmic_efficiency.loading import finding, registry, source_hash, submission
from algorithmic_efficiency.results import tuned
from algorithmic_efficiency.rules import SUITES, search_space
from algorithmic_efficiency.study.comparison import search
from algorithmic_efficiency.study.comparison.search import Candidate
from tests.harness import FRAMEWORKS, Records, run

REFERENCES = tuned.references()
WORKLOADS = SUITES["laptop"].workloads


def test_adamw_has_its_whole_ladder_and_all_have_every_workload():
    for own in REFERENCES[tuned.BASELINE].workloads.values():
        steps = [run.steps for run in own.runs]
        assert sorted(steps) == [factor * steps[0] for factor in tuned.LADDER]
    assert all((*reference.workloads,) == WORKLOADS for reference in REFERENCES.values())


@pytest.mark.parametrize("name", REFERENCES)
def test_the_search_would_try_the_same_points_from_the_same_start(name):
    assert REFERENCES[name].submission_hash == source_hash.of_bundled_algorithm(
        registry.algorithms()[name]
    )
    functions = submission.load(finding.find_file(name, "pytorch"))
    defaults = functions.init_optimizer_state.values_at(search_space.as_hyperparameters({}))
    for own in REFERENCES[name].workloads.values():
        length = own.runs[0].steps
        by_steps = {run.steps: run for run in own.runs}
        for steps, stored in by_steps.items():
            start, named = (
                function(steps) if function else {}
                for function in (functions.get_starting_point, functions.get_values_to_tune)
            )
            assert stored.start == defaults | search.COMMON_START | start
            near = (
                None if steps == length else by_steps[steps // 2 if steps > length else steps * 2]
            )
            tuning = search.search(
                steps, stored.start, named, near and Candidate(near.steps, near.changes)
            )
            trials, losses = iter(stored.trials), None
            with pytest.raises(StopIteration) as stop:
                while True:
                    wanted = tuning.send(losses)
                    found = [next(trials, None) for _ in wanted]
                    assert wanted == [trial and (trial.steps, trial.changes) for trial in found]
                    losses = [math.inf if t.value is None else t.value for t in found]
            assert (stop.value.value, next(trials, None)) == (stored.changes, None)


@pytest.mark.parametrize(
    ("name", "workload", "framework"),
    [
        pytest.param(
            *(name, workload, framework),
            marks=[] if (name, framework) == (tuned.BASELINE, "pytorch") else [pytest.mark.slow],
        )
        for name in REFERENCES
        for workload in WORKLOADS
        for framework in FRAMEWORKS
    ],
)
def test_a_winner_begins_as_it_did(tmp_path, name, workload, framework):
    own = REFERENCES[name].workloads[workload]
    stored = own.runs[0]
    seed = next(
        s for s, final in zip(stored.seeds, stored.finals, strict=True) if final is not None
    )
    hparams = ",".join(values.as_assignments(stored.hparams, "--hparams"))
    flags = f"--steps={stored.steps}", f"--max_global_steps={stored.curve_steps[1]}"
    flags += f"--hparams={hparams}", f"--trial_seed={seed}", "--eval_splits=validation"
    (tmp_path / "space.json").write_text("[{}]")
    tuning = {"tuning_ruleset": "external", "tuning_search_space": tmp_path / "space.json"}
    run(tmp_path, *flags, submission_path=name, workload=workload, framework=framework, **tuning)
    records = Records(tmp_path)
    assert records.summary["identity"]["data_hash"] == own.data_hash
    untrained, trained = records.column(own.metric)
    assert untrained == pytest.approx(stored.curves[0][0], rel=1e-4)
    # Another processor or framework rounds differently, and training amplifies that.
    assert trained == pytest.approx(stored.curves[0][1], rel=1e-2)
