"""`algoeff sweep` in real processes."""

import shutil

import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.results import sweep_record
from tests.harness import Records, run, saved_weights, snapshot, write_submission
from tests.scoring.test_report import browse
from tests.study.support import study
from tests.support import ROOT, algoeff
from tests.sweep.support import sweep, table

GRID = "--grid=learning_rate=0.01,0.1", "--grid=sgd:learning_rate=0.01,1e3"
SETTINGS = {"submissions": "adamw,sgd=torch.optim:SGD", "framework": None, "num_seeds": 2}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    return folder, sweep(folder, *GRID, "--diagnostics_every=10", **SETTINGS)


def test_a_sweep_has_paired_seeds_results_and_a_report(swept):
    folder, done = swept
    trials = table(folder, "trials.csv")
    assert trials.groupby(["submission", "learning_rate"]).status.agg(list).to_dict() == {
        ("adamw", 0.01): ["finished"] * 2,
        ("adamw", 0.1): ["finished"] * 2,
        ("sgd", 0.01): ["finished"] * 2,
        ("sgd", 1e3): ["diverged"] * 2,
    }
    assert trials.groupby("study").seed.nunique().tolist() == [1, 1] and trials.seed.nunique() == 2
    assert {*zip(trials.steps, trials.batch_size, strict=True)} == {(30, 8)}
    loaded = api.load_results(folder / "grid").trials
    expected = pytest.approx(trials["validation/loss"].tolist(), nan_ok=True)
    assert loaded["validation/loss"].tolist() == expected

    finals = trials.pivot(
        index="seed", columns=["submission", "learning_rate"], values="validation/loss"
    )
    best = table(folder, "points.csv").query("is_best")
    assert best.learning_rate.tolist() == [0.1, 0.01]
    gap = (finals["sgd", 0.01] - finals["adamw", 0.1]).mean()
    assert best.minus_baseline.iloc[1] == pytest.approx(gap)
    assert "The best learning_rate of adamw on line is the highest of the grid" in done.stderr

    curves = table(folder, "figures/line_curves.csv").query("submission == 'adamw'")
    assert (curves.examples == 8 * curves.steps).all()
    assert curves["mean"].iloc[-1] == pytest.approx(finals["adamw", 0.1].mean())
    rates = table(folder, "figures/line_diagnostics.csv").groupby("submission").learning_rate.max()
    assert 0.05 < rates["adamw"] <= 0.1 and 0.005 < rates["sgd"] <= 0.01
    page = browse(folder / "grid" / "results")
    assert [row[:2] for row in page["ranking"]] == [
        ["adamw", "learning_rate=0.1"],
        ["sgd", "learning_rate=0.01"],
    ]
    assert "diverged on 2 of 2 seeds" in page["text"] and "weight_decay 0.08" in page["text"]
    figures = folder / "grid" / "results" / "figures"
    assert len(page["images"]) == len([*figures.glob("*.pdf")]) == len([*figures.glob("*.csv")]) > 1

    # A trial is the run with those flags, and its weights can be loaded.
    trial = Records(folder / "grid", 2, "adamw/study_1")
    flags = "--steps=30", "--hparams=learning_rate=0.1", f"--trial_seed={trial.summary['seed']}"
    run(folder / "alone", *flags, submission_path="adamw", workload=folder / "line.py")
    assert saved_weights(Records(folder / "alone")) == saved_weights(trial)
    assert api.load_model(trial.folder)

    # A wider grid, and an axis that includes the default, run only what is new.
    before = snapshot(folder / "grid" / "adamw")
    wider = "--grid=learning_rate=0.001:0.1:3", "--grid=width=4", "--grid=beta2=0.999"
    assert "1 of 3 trials to run" in sweep(folder, *wider).stdout
    assert before.items() <= snapshot(folder / "grid" / "adamw").items()
    assert table(folder, "trials.csv")[["trial", "learning_rate", "width"]].values.tolist() == [
        [1, 0.01, 4],
        [2, 0.1, 4],
        [3, 0.001, 4],
    ]
    status = algoeff("sweep", "--status", f"--experiment_dir={folder / 'grid'}")
    assert "9 trials: 9 done" in status.stdout
    other = study(folder, experiment_dir=folder / "grid", status=2)
    assert "holds the trials of `algoeff sweep`" in other.stderr


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--grid=widht=2,4", "Did you mean 'width'"),
        pytest.param("--grid=beta2=0.9,1.5", "beta2 is 1.5", marks=pytest.mark.slow),
    ],
)
def test_what_a_submission_would_refuse_is_refused_first(tmp_path, flag, words):
    assert words in sweep(tmp_path, flag, status=2).stderr
    assert not (tmp_path / "grid").exists()


@pytest.mark.slow
@pytest.mark.end_to_end
def test_an_official_submission_starts_from_its_search_space(tmp_path):
    step = """
    assert hyperparameters.other == 7
    if hyperparameters.rate == 2 and global_step == 5 and not os.path.exists(__file__ + ".ok"):
        raise KeyError("the cause")
    """
    path = write_submission(tmp_path, step, name="mine.py")
    path.with_name("tuning_search_space.json").write_text('[{"rate": 1, "other": 7}]')
    failed = sweep(tmp_path, "--grid=rate=1,2", submissions=path, status=1)
    assert "the cause" in failed.stderr and "left out of the best points" in failed.stderr
    assert table(tmp_path, "trials.csv").set_index("rate").status.to_dict() == {
        1: "finished",
        2: "failed",
    }
    typo = sweep(tmp_path, "--grid=raet=1,2", submissions=path, status=2)
    assert "has not read the hyperparameter raet" in typo.stderr
    assert not [*tmp_path.glob("grid/*/*/*/trial_3")]


@pytest.mark.slow
@pytest.mark.end_to_end
def test_a_sweep_in_python_has_figures_of_transfer(tmp_path):
    import torch

    def model(width=4):
        return torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.Linear(width, 2))

    x = torch.randn(80, 2, generator=torch.Generator().manual_seed(0))
    data = x, (x[:, 0] > 0).long()
    workload = api.define_workload(model, train=data, validation=data, loss="cross_entropy")
    results = api.sweep(
        submissions={"radam": torch.optim.RAdam},
        workloads=[workload],
        grid={"learning_rate": [0.01, 0.1], "width": [2, 8], "steps": [3, 6]},
        metric="train/accuracy",
        num_seeds=1,
        experiment_dir=tmp_path / "grid",
        quiet=True,
    )
    assert (results.trials.global_step == results.trials.steps).all()
    for trial in results.trials.itertuples():
        assert api.load_model(trial.folder)["0.weight"].shape == (trial.width, 2)
    best = results.trials.groupby(["width", "steps"])["train/accuracy"].max()
    for name in ("width", "steps"):
        shown = table(tmp_path, f"figures/model_best_learning_rate_by_{name}.csv")
        assert shown.set_index(["width", "steps"])["mean"].to_dict() == pytest.approx(
            best.to_dict()
        )


def test_the_first_version_of_the_record_is_read(tmp_path):
    shutil.copytree(ROOT / "tests" / "samples" / "sweep_v1", tmp_path / ".study")
    first, second = sweep_record.read(tmp_path).points["adamw"]["line"]
    assert (first.steps, first.model, second.hparams) == (30, {"width": 2}, {"learning_rate": 0.1})
    columns = sweep_record.columns_of(tmp_path / "adamw" / "study_4" / "line_pytorch" / "trial_2")
    assert columns == {"learning_rate": 0.1, "width": 2, "steps": 30, "batch_size": 8}


@pytest.mark.slow
def test_a_name_that_the_model_and_the_optimizer_share(tmp_path):
    (tmp_path / "mine.py").write_text("""
import torch
class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.01, width=1, steps=5):
        super().__init__(params, lr * width)
""")
    settings = {"submissions": f"{tmp_path / 'mine.py'}:Mine"}
    assert "model/width or" in sweep(tmp_path, "--grid=width=2,3", status=2, **settings).stderr
    axes = "--grid=model/width=2", "--grid=hyperparameters/width=1,3"
    sweep(tmp_path, *axes, "--metric=train/loss", **settings)
    trials = table(tmp_path, "trials.csv")
    names = ["model/width", "hyperparameters/width", "steps", "hyperparameters/steps"]
    assert trials[names].values.tolist() == [[2, 1, 30, 5], [2, 3, 30, 5]]
    assert api.load_model(trials.folder[1])["0.weight"].shape == (2, 3)
    assert trials["validation/loss"].nunique() == 2
    assert "0 of 2 trials to run" in sweep(tmp_path, *axes, **settings).stdout
    assert "--metric or" in sweep(tmp_path, "--metric=test/loss", status=2, **settings).stderr
