"""Whole runs, as a user starts them: seeds, trials, flags, and what is left on disk."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import termios

import pytest

from algorithmic_efficiency.loading import registry
from tests.harness import FRAMEWORKS, Records, run, run_arguments, write_submission
from tests.support import algoeff, python

RATES = {"learning_rate": {"min": 1e-3, "max": 1e-2, "scaling": "log"}}


def external(folder, space):
    path = folder / "space.json"
    path.write_text(json.dumps(space))
    return {"tuning_ruleset": "external", "tuning_search_space": path}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_trial_is_the_same_alone_and_among_others(tmp_path, framework):
    settings = {
        **external(tmp_path, RATES),
        "workload": "ogbg_mini",
        "framework": framework,
        "num_tuning_trials": 2,
        "max_global_steps": 10,
        # Sums that threads share are where a run could differ from itself. They must not spin
        # while they wait, because another test has the other core. XLA always uses every core.
        "env": {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"} if framework != "jax" else {},
    }
    run(tmp_path, **settings)
    run(tmp_path, experiment_name="alone", hparam_start_index=1, **settings)
    first, second, alone = Records(tmp_path), Records(tmp_path, 2), Records(tmp_path, 2, "alone")
    assert alone.json("hparams.json") == second.json("hparams.json") != first.json("hparams.json")
    assert alone.untimed_rows() == second.untimed_rows()
    # The first loss comes before any update, so only the seed can change it.
    assert first.untimed_rows()[0]["loss"] != second.untimed_rows()[0]["loss"]
    assert not (alone.folder.parent / "trial_1").exists()


def test_a_drawn_seed_is_recorded_and_repeats_the_run(tmp_path):
    run(tmp_path, rng_seed=None, max_global_steps=2)
    seed = Records(tmp_path).json("meta_data_0.json")["rng_seed"]
    for name, given in {"same": seed, "negated": -seed}.items():
        run(tmp_path, rng_seed=given, max_global_steps=2, experiment_name=name)
        rows = Records(tmp_path, name=name).untimed_rows()
        assert (rows == Records(tmp_path).untimed_rows()) == (name == "same")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_diverged_trial_is_reported_and_the_next_one_scores(tmp_path, framework):
    points = [{"learning_rate": rate} for rate in (1e30, 0.003, 1e-9)]
    done = run(
        tmp_path,
        **external(tmp_path, points),
        framework=framework,
        num_tuning_trials=3,
        validation_target=0.8,
        max_global_steps=400,
    )
    summaries = [Records(tmp_path, trial).summary for trial in (1, 2, 3)]
    assert [summary["status"] for summary in summaries] == ["diverged", "reached", "unfinished"]
    assert summaries[0]["global_step"] == 25
    *before, hit = Records(tmp_path, 2).rows()
    assert max(row["validation/accuracy"] for row in before) <= 0.8 < hit["validation/accuracy"]
    time_s, steps = f"{hit['score']:.2f} s", int(hit["global_step"])
    cells = ("2", "reached", f"{hit['validation/accuracy']:.4f}", time_s, steps, "learning_rate")
    assert re.search(" +".join(map(str, cells)), done.stdout)
    assert re.search(r"1 +diverged", done.stdout)
    assert f"Score: {time_s}, by trial 2" in done.stdout


def test_divergence_is_noticed_without_evaluations(tmp_path):
    path = write_submission(tmp_path, "next(params.parameters()).data.fill_(float('nan'))")
    run(tmp_path, "--skip_evals", submission_path=path, max_global_steps=2)
    assert Records(tmp_path).summary["status"] == "diverged"


@pytest.mark.parametrize("where", ["step", "evaluation"])
def test_an_error_fails_the_trial_with_its_traceback(tmp_path, where):
    broken = """
    def broken(*arguments):
        raise RuntimeError("out of luck")
    """
    step = "broken()" if where == "step" else "params.forward = broken"
    done = run(tmp_path, submission_path=write_submission(tmp_path, step, extra=broken), status=1)
    assert "Traceback" in done.stderr and "out of luck" in done.stderr
    assert Records(tmp_path).summary["error"] == "RuntimeError: out of luck"
    assert re.search(r"1 +failed", done.stdout)


def test_what_the_submission_is_given_and_may_do(tmp_path):
    step = """
    assert hyperparameters is None and loss_type is workload.loss_type
    assert optimizer_state.get("prepared_at") == (1 if global_step else None)
    assert [step for step, _ in eval_results] == ([1] if global_step else [])
    if global_step:
        eval_results[0][1]["validation/accuracy"] = 1.0
        assert train_state["accumulated_eval_time"] > 0
    KEYS.add(tuple(rng))
    assert len(KEYS) == global_step + 1
    if global_step == 1030:
        raise spec.TrainingCompleteError
    """
    prepare = "optimizer_state = {'prepared_at': global_step}"
    path = write_submission(tmp_path, step, prepare, "KEYS = set()")
    run(tmp_path, submission_path=path, eval_period_steps=5000)
    records = Records(tmp_path)
    assert records.column("global_step") == [1, 1031]
    assert (records.summary["end_reason"], records.summary["status"]) == ("submission", "missed")


def test_a_run_goes_on_until_the_test_target_is_met_too(tmp_path):
    before = """
    import dataclasses
    from algorithmic_efficiency import rules
    goals = rules.VERSIONS["mini"].goals
    goals["mnist_mini"] = dataclasses.replace(
        goals["mnist_mini"], validation_target=0.01, test_target=0.5
    )
    """
    run(tmp_path, before=before)
    records = Records(tmp_path)
    *earlier, last = records.column("test/accuracy")
    assert max(earlier) <= 0.5 < last
    assert records.summary["steps_to_target"] == 1


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_logs_have_the_official_layout(tmp_path, framework):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    done = run(tmp_path, framework=framework, tuning_ruleset=None, max_global_steps=60)
    records = Records(tmp_path)
    assert records.folder == tmp_path / "test" / f"mnist_mini_{framework}" / "trial_1"
    assert {path.name for path in records.folder.glob("[!e]*")} == {
        *("hparams.json", "flags_0.json", "meta_data_0.json", "measurements.csv", "summary.json"),
        "source",
        *("checkpoint_1", "checkpoint_25", "checkpoint_50", "checkpoint_60"),
    }
    published = registry.algorithms()["nadamw"] / "tuning_search_space.json"
    assert records.json("hparams.json") == json.loads(published.read_text())[0]
    assert records.json("flags_0.json")["max_global_steps"] == 60
    facts = records.json("meta_data_0.json")
    assert (facts["benchmark_version"], facts["official"], facts["rng_seed"]) == ("mini", True, 0)
    assert facts["workload.target_metric_name"] == "accuracy"

    header = (records.folder / "eval_measurements.csv").read_text().partition("\n")[0].split(",")
    assert header == sorted(header)
    assert set(header) >= {
        *(f"accumulated_{part}_time" for part in ("eval", "logging", "submission")),
        *("global_step", "preemption_count", "score", "total_duration"),
        *(f"{s}/{m}" for s in ("train", "validation", "test") for m in ("loss", "accuracy")),
        *("validation/num_examples", "test/num_examples"),
    }
    rows = records.rows("measurements.csv")
    assert rows[0].keys() >= {"global_step", "loss", "grad_norm"}
    assert [row for row in rows if "test/loss" in row] == records.rows()
    assert rows[-1].keys() == {"global_step", "score", "preemption_count"}

    events = EventAccumulator(str(records.folder)).Reload().Scalars("validation/loss")
    assert [event.step for event in events] == [1, 25, 50, 60]
    assert [event.value for event in events] == pytest.approx(records.column("validation/loss"))
    assert "step 50, loss " in done.stderr and "\r" not in done.stderr


def test_rows_are_appended(tmp_path):
    step = """
    workload.metrics_logger.append_scalar_metrics({"loss": 1 / (1 + global_step)}, global_step)
    if global_step > 0:
        with open(os.environ["CSV"], "rb") as file:
            # Held open, so that its number is not used for a replacement.
            HELD.append(os.dup(file.fileno()))
            assert os.path.samestat(os.fstat(HELD[0]), os.stat(file.name))
            assert f"{1 / (1 + global_step)}".encode() in file.readlines()[-1]
    """
    log = tmp_path / "test" / "mnist_mini_pytorch" / "trial_1" / "measurements.csv"
    path = write_submission(tmp_path, step, extra="HELD = []")
    run(tmp_path, submission_path=path, max_global_steps=60, env={"CSV": str(log)})
    assert len(Records(tmp_path).column("loss", log.name)) == 60


def test_a_terminal_gets_a_bar(tmp_path):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, *run_arguments(tmp_path, max_global_steps=60)]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        assert process.wait(timeout=120) == 0
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader), os.close(terminal)
    assert re.search(r"\r +4%\|.*\| step 60, loss \S+, accuracy \S+ / \S+, 1440 steps left", shown)
    assert "trial 1: step" not in shown


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_imports_no_other_framework(tmp_path, framework):
    # A stand-in makes TensorFlow importable, as it is on many machines.
    (tmp_path / "tensorflow.py").touch()
    before = """
    import atexit, sys
    atexit.register(lambda: print(*{name.partition(".")[0] for name in sys.modules}))
    """
    own, *others = {"pytorch": ("torch", "jax", "flax", "optax"), "jax": ("jax", "torch")}[
        framework
    ]
    for algorithm, workload in (("schedule_free", "ogbg_mini"), ("shampoo", "mnist_mini")):
        done = run(
            tmp_path,
            before=before,
            workload=workload,
            submission_path=algorithm,
            framework=framework,
            max_global_steps=2,
        )
        imported = set(done.stdout.splitlines()[-1].split())
        assert own in imported
        assert not imported & {*others, "tensorflow", "tensorflow_datasets", "wandb", "matplotlib"}


@pytest.mark.parametrize("command", ["list", "run --help", "score --help", "data prepare --help"])
def test_help_and_list_load_no_framework(command):
    done = python("-X", "importtime", "-m", "algorithmic_efficiency", *command.split())
    assert not re.search(r"\| +(torch|jax|rdkit|matplotlib)$", done.stderr, re.MULTILINE)
    names = [*registry.workloads(), *registry.algorithms()] if command == "list" else ["Usage"]
    assert all(name in done.stdout for name in names)


def test_official_flags_through_a_flagfile(tmp_path):
    flags = [
        *run_arguments(tmp_path, max_global_steps=51)[1:],
        *("--nosave_intermediate_checkpoints", "--append_timestamp", "--profile", "--device=cpu"),
        *("--set_pytorch_max_split_size", "--pytorch_eval_num_workers=2", "--notorch_compile"),
        *("--imagenet_v2_data_dir=/v2", "--librispeech_tokenizer_vocab_path=/vocab"),
    ]
    (tmp_path / "flags.txt").write_text("\r\n".join(["# As Notepad saves it", *flags]), "utf-8-sig")
    algoeff("run", "--flagfile", tmp_path / "flags.txt")
    (experiment,) = tmp_path.glob("test-*")
    assert re.fullmatch(r"test-\d{4}(-\d\d){5}", experiment.name)
    records = Records(tmp_path, name=experiment.name)
    assert [path.name for path in records.folder.glob("checkpoint_*")] == ["checkpoint_51"]
    profile = (records.folder / "profile_0.txt").read_text()
    assert re.search(r"update_params +51 ", profile) and re.search(r"evaluation +4 ", profile)
    assert records.json("meta_data_0.json")["official"]


def test_changed_rules_take_effect_and_make_a_run_unofficial(tmp_path):
    changes = {
        "batch_size": 10,
        "eval_period_steps": 3,
        "eval_splits": "validation",
        "validation_target": 0.5,
        "workload_options": "width=7",
    }
    step = "assert len(batch['targets']) == 10 and len(params.net.layer1.bias) == 7"
    path = write_submission(tmp_path, step)
    run(tmp_path, "--nosave_checkpoints", submission_path=path, max_global_steps=7, **changes)
    records = Records(tmp_path)
    facts = records.json("meta_data_0.json")
    assert not facts["official"] and facts["workload.validation_target_value"] == 0.5
    assert all(f"--{name}={value}" in facts["unofficial_reason"] for name, value in changes.items())
    assert records.column("global_step") == [1, 3, 6, 7]
    assert not records.column("test/loss") and not list(records.folder.glob("checkpoint_*"))


def test_torch_compile_compiles_and_gives_the_same_losses(tmp_path):
    before = """
    import atexit
    from torch._dynamo.utils import counters
    atexit.register(lambda: print("graphs", counters["stats"]["unique_graphs"]))
    """
    # Within a long warm-up, before mnist's training turns chaotic.
    settings = {"max_global_steps": 20, "workload_options": "step_hint=2000"}
    done = run(tmp_path, "--torch_compile", before=before, **settings)
    # One for training and one for evaluation.
    assert "graphs 2" in done.stdout
    run(tmp_path, experiment_name="eager", **settings)
    eager = Records(tmp_path, name="eager").column("validation/loss")
    assert Records(tmp_path).column("validation/loss") == pytest.approx(eager, rel=1e-4)


def test_a_jax_trace_is_saved(tmp_path):
    run(tmp_path, "--capture_jax_trace", framework="jax", max_global_steps=2)
    (trace,) = Records(tmp_path).folder.rglob("*.xplane.pb")
    assert b"PjitFunction" in trace.read_bytes()


def test_wandb_gets_the_rows_offline(tmp_path):
    folders = {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA")}
    run(tmp_path, "--use_wandb", max_global_steps=2, env=folders)
    records = Records(tmp_path)
    (journal,) = records.folder.glob("wandb/offline-run-*/*.wandb")
    content = journal.read_bytes()
    assert b"validation/loss" in content and b"mnist_mini" in content
    assert repr(records.column("validation/loss")[-1]).encode() in content


def test_a_copied_algorithm_folder_runs_by_its_relative_path(tmp_path):
    shutil.copytree(registry.algorithms()["schedule_free"], tmp_path / "my copy.v2")
    settings = {"submission_path": "my copy.v2", "tuning_ruleset": None, "max_global_steps": 2}
    python(*run_arguments(tmp_path, **settings), cwd=tmp_path)
    assert Records(tmp_path).column("global_step") == [1, 2]
