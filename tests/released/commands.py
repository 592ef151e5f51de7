"""The commands that made the samples of release 0.1. The tests give the same ones to today's code.

Every path is relative to the folder into which the samples are unpacked.
"""

FRAMEWORKS = ("pytorch", "jax")
ALGORITHMS = (
    *("adafactor", "adamw", "ademamix", "heavy_ball", "lamb", "lion", "muon", "nadamw"),
    *("nesterov", "sam", "schedule_free", "shampoo", "soap"),
)
# The name of a stopped trial -> its --submission_path and --framework.
TRIALS = {
    **{f"{name}_{fw}": (name, fw) for name in ALGORITHMS for fw in FRAMEWORKS},
    "example_pytorch": ("examples/schedulefree_adamw.py", "pytorch"),
    "example_jax": ("examples/optax_adabelief.py", "jax"),
    **{f"copy_{fw}": ("copies/shampoo", fw) for fw in FRAMEWORKS},
    **{f"template_{fw}": (f"templates/{fw}", fw) for fw in FRAMEWORKS},
}
# Shampoo computes its first preconditioner at step 100, so the checkpoint holds one.
STOPPED_AT, LAST_STEP = 120, 140


def trial(name, steps):
    submission, framework = TRIALS[name]
    return [
        *("run", f"--submission_path={submission}", f"--framework={framework}"),
        *("--workload=examples/spirals", "--workload_options=width=4,step_hint=200"),
        *("--data_dir=data", "--tuning_ruleset=self", "--rng_seed=0", "--validation_target=2"),
        *("--eval_period_steps=10", "--nosave_intermediate_checkpoints"),
        *("--experiment_dir=trials", f"--experiment_name={name}", f"--max_global_steps={steps}"),
    ]


def study(ruleset, num_studies):
    """Under external tuning, one submission has its own search space and one is given a file."""
    own_flags = {
        "external": [
            "--submissions=nadamw,mine=examples/schedulefree_adamw.py",
            *("--tuning_search_space=search_space.json", "--num_tuning_trials=2"),
            *("--workload_options=width=2,step_hint=100", "--eval_period_steps=20"),
            "--validation_target=0.15",
        ],
        "self": [
            "--submissions=schedule_free",
            *("--workload_options=width=2,step_hint=600", "--eval_period_steps=50"),
            "--validation_target=0.99",
        ],
    }
    return [
        *("study", "--workloads=mnist_mini", "--framework=pytorch", "--score_on=steps"),
        *(f"--tuning_ruleset={ruleset}", f"--experiment_dir=studies/{ruleset}"),
        *(f"--num_studies={num_studies}", *own_flags[ruleset]),
    ]


CALIBRATE = [
    *("calibrate", "--workload=examples/spirals", "--data_dir=data", "--framework=pytorch"),
    *("--baselines=adamw,nadamw", "--num_tuning_trials=2", "--num_seeds=2", "--steps=400"),
    *("--experiment_dir=calibration", "--nosave_checkpoints", "--nosmoke_test"),
]
RUN_TO_CALIBRATED_TARGET = [
    *("run", "--submission_path=schedule_free", "--workload=examples/spirals", "--data_dir=data"),
    *("--framework=pytorch", "--tuning_ruleset=self", "--rng_seed=0"),
    *("--workload_targets=calibration/targets.json", "--experiment_dir=runs"),
    "--experiment_name=calibrated",
]
TRAIN_ON_MOLECULES = [
    *("run", "--submission_path=nadamw", "--workload=ogbg_custom", "--data_dir=molecules"),
    *("--framework=pytorch", "--tuning_ruleset=self", "--rng_seed=0", "--batch_size=16"),
    *("--workload_options=width=8,rounds=1,step_hint=20", "--validation_target=2"),
    *("--eval_period_steps=4", "--max_global_steps=8", "--experiment_dir=runs"),
    "--experiment_name=molecules",
]
SCORE = ["score", "--compute_performance_profiles", "--noreport", "--score_on=steps"]
