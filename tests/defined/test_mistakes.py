"""The usual mistakes in a defined workload, each with a message that names the cause."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from tests.defined.support import LABELS, VALUES, Noisy, X, define, evaluate, linear, start
from tests.support import ROOT

SHARED = nn.Linear(4, 3)
ONE_OUTPUT = {"model": lambda: linear(1), "targets": VALUES[:, 0]}


class OwnGenerator(Noisy):
    random = np.random.RandomState(0)

    def __getitem__(self, index):
        return self.random.rand(4), 0


@pytest.mark.filterwarnings("ignore:Using a target size", "ignore:Initializing zero-element")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": SHARED}, "an instance of Linear"),
        ({"model": lambda: SHARED}, "start from the last one's weights"),
        ({"model": nn.Linear}, "in_features of Linear has no default"),
        ({"model": lambda: None}, "gives a NoneType"),
        ({"model": nn.ReLU}, "No gradient reaches a parameter"),
        ({"model": lambda: nn.Sequential(linear(0), nn.Linear(0, 3))}, "and so is empty"),
        ({"model": lambda: nn.Linear(5, 3)}, "given the inputs float32[13, 4], fails"),
        ({"model": lambda: nn.Sequential(linear(), nn.Softmax(1))}, "Remove the softmax"),
        ({"model": lambda: nn.Sequential(linear(), nn.Flatten(0))}, "one row for each example"),
        ({"targets": LABELS[1:]}, "the shapes (61, 4), (60,)"),
        ({"targets": LABELS + 1}, "include 3. The model has 3 outputs"),
        ({"validation": (X, LABELS - 1)}, "validation targets include -1"),
        ({"validation": (X, LABELS[:, None])}, "Give all splits the same form"),
        ({"targets": LABELS * 1.0}, "integer class ids"),
        ({"targets": LABELS.astype(str)}, "targets are not numbers"),
        ({"inputs": np.where(X > 2, np.nan, X)}, "train inputs hold NaN"),
        ({"train": X}, "is a ndarray"),
        ({"train": (X[:0], LABELS[:0])}, "is empty"),
        ({"train": torch.utils.data.DataLoader(Noisy())}, "Give its .dataset"),
        ({"train": iter(Noisy())}, "needs __len__"),
        ({"train": [{"x": X[0], "y": 0}]}, "return a pair"),
        ({"train": [(X[0], 0), (X[0, :3], 0)]}, "differ in shape, such as (3,) and (4,)"),
        ({"train": OwnGenerator()}, "other values each time"),
        ({"loss": "cross-entropy"}, "Did you mean 'cross_entropy'?"),
        ({"loss": nn.CrossEntropyLoss}, "Give CrossEntropyLoss()"),
        ({"loss": nn.CrossEntropyLoss(reduction="sum")}, "not a mean over examples"),
        ({"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 5, 9]))}, "not a mean over examples"),
        ({"loss": lambda o, t: functional.cross_entropy(o, t).item()}, "has no gradient"),
        ({"loss": "mse", **ONE_OUTPUT}, "outputs.squeeze(-1)"),
        ({"loss": functional.mse_loss, **ONE_OUTPUT}, "or broadcast"),
        ({"loss": lambda o, t: (o - t) ** 2, **ONE_OUTPUT}, "or broadcast"),
        ({"loss": "binary_cross_entropy", "targets": VALUES}, "from 0 to 1"),
        ({"metric": "f1"}, "Choose from: loss, accuracy"),
        ({"metric": "brier_score", "metrics": {"brier_score": min}}, 'better="higher" or'),
        ({"metrics": {"Loss": min}}, "would be taken for 'loss'"),
        ({"metrics": {"a,b": min}}, "cannot name a metric"),
        ({"metrics": {"gap": lambda o, t: o[:, :1] - t}}, "returns the shape (61, 61)"),
        ({"metrics": {"gap": lambda o, t: 1 / 0}}, "test_mistakes.py, line"),
        ({"batch_size": 0}, "whole number above 0"),
        ({"name": "mnist"}, "another name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_the_arguments_is_named(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        evaluate(*start(define(**arguments)))


def test_a_flax_module_that_cannot_be_told_its_mode_is_refused():
    import flax.linen as linen

    def model():
        return linen.Sequential([linen.Dense(3), linen.Dropout(0.5, deterministic=False)])

    with pytest.raises(InputError, match=r"In evaluation, .* must take `train`"):
        start(define(model), "jax")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("workload = api", "api", "defines no workload"),
        ("x = random", "x = randon", r"my.py, line \d+: NameError"),
        ("def mlp(", "def mlp((", "SyntaxError"),
        ("import numpy as np", "raise SystemExit(0)", "SystemExit"),
        (
            "\n)\n",
            "\n)\nimport dataclasses as d\nb = d.replace(workload, name='b')",
            "my.py:teacher",
        ),
        ("\n)\n", "\n)\napi.prepare_data(workload=__file__)", "__main__"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, monkeypatch, old, new, message):
    monkeypatch.syspath_prepend(tmp_path)
    source = (ROOT / "examples" / "one_file_pytorch.py").read_text()
    (path := tmp_path / "my.py").write_text(source.replace(old, new))
    with pytest.raises(InputError, match=message):
        registry.import_here(str(path))
