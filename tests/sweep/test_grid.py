"""Reading --grid, and the points that follow from it."""

import numpy as np
import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.config import grid
from algorithmic_efficiency.config.sweep import SweepConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.study.sweep_grid import Grid
from algorithmic_efficiency.study.sweep_plan import SweepPlanner

OPTIONS = {"submissions": "adamw,lion", "workloads": "ogbg_mini", "framework": "pytorch"}


def requests(tmp_path, **options):
    config = SweepConfig.from_keywords(OPTIONS | {"experiment_dir": tmp_path} | options)
    return Grid(config, SweepPlanner(config, config.submissions, config.workloads).base).requests


@pytest.mark.parametrize(
    ("text", "submission", "values"),
    [
        ("a=1e-3:1e-1:5", None, (0.001, 0.00316228, 0.01, 0.0316228, 0.1)),
        (" a = 32 : 256 : 4 ", None, (32, 64, 128, 256)),
        ("a=0.1,0,0.01,0.10,", None, (0, 0.01, 0.1)),
        ("a=wsd,cosine,null,1,true", None, ("wsd", "cosine", None, 1, True)),
        ("a=(0.9,0.95),[0.8,0.9]", None, ([0.9, 0.95], [0.8, 0.9])),
        ("a=torch.optim:SGD", None, ("torch.optim:SGD",)),
        ("torch.optim:RAdam:a='x:y'", "torch.optim:RAdam", ("x:y",)),
    ],
)
def test_an_axis_is_read(text, submission, values):
    axis = grid.parse(text)
    assert (axis.name, axis.submission, repr(axis.values)) == ("a", submission, repr(values))


@pytest.mark.parametrize("per_decade", [1, 2, 3, 7])
def test_a_wider_range_with_the_same_spacing_has_the_same_values(per_decade):
    narrow = grid.parse(f"a=3e-3:3e-1:{2 * per_decade + 1}").values
    assert {*narrow} < {*grid.parse(f"a=3e-5:3:{5 * per_decade + 1}").values}


def test_axes_are_conditions_or_hyperparameters_and_may_be_for_one_submission(tmp_path):
    axes = {
        "learning_rate": np.array([0.5, 0.25]),
        "lion:learning_rate": [0.125],
        "steps": "10:100:3",
        "adamw:width": [8.0],
    }
    found = requests(tmp_path, grid=axes, hparams={"beta2": 0.9}, batch_size=6)
    points = {(r.submission, r.point.hparams["learning_rate"], r.point.steps) for r in found}
    rates = [("adamw", 0.25), ("adamw", 0.5), ("lion", 0.125)]
    assert points == {(*rate, steps) for rate in rates for steps in (10, 32, 100)}
    assert len(found) == len(points)
    assert {(r.point.batch_size, r.point.hparams["beta2"]) for r in found} == {(6, 0.9)}
    assert repr(found[0].point.model) == "{'width': 8}"
    assert found[-1].point.model["width"] > 8


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"grid": "learning_rate"}, "NAME=LOW:HIGH:COUNT"),
        ({"grid": "learning_rate=1e-3:1e-1"}, "NAME=LOW:HIGH:COUNT"),
        ({"grid": "learning_rate=0:1:5"}, "above 0"),
        ({"grid": "learning_rate=1:0.1:5"}, "below HIGH"),
        ({"grid": "learning_rate=0.1:1:2.5"}, "COUNT must be"),
        ({"grid": "learning_rate=0.1:1:1000000000"}, "COUNT must be"),
        ({"grid": "learning_rate=0.1,beta2=0.9"}, "its own --grid"),
        ({"grid": "learning_rate=0.1;0.2"}, "'0.1;0.2'"),
        ({"grid": ["a=1:2:1000", "b=1:2:1000", "c=1:2:1000"]}, "6,000,000,000 trials"),
        ({"grid": ["a=1", "a=2"]}, "another --grid"),
        ({"grid": "steps=5,6", "steps": 4}, "also by --steps"),
        ({"grid": "beta2=0.9", "hparams": "beta2=0.8"}, "also by --hparams"),
        ({"grid": "batch_size=8,12.5"}, "whole numbers"),
        ({"grid": "steps=0,5"}, "whole numbers"),
        ({"grid": "lino:beta2=0.9"}, "Did you mean 'lion'"),
        ({"workload_options": "step_hint=5"}, "see --steps"),
        ({"metric": "valid/loss"}, "Start it with"),
        ({"metric": "num_examples"}, "which way is better"),
        ({"submissions": "results=adamw"}, "folder of the results"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        api.sweep(**OPTIONS | {"experiment_dir": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()
