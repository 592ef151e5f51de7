"""A defined workload computes what its module, data and loss say, however they are written."""

import dataclasses
import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.spec import ForwardPassMode
from algorithmic_efficiency.submissions._shared import pytorch_user
from algorithmic_efficiency.training import model_options
from tests.defined.support import LABELS, VALUES, Noisy, X, define, evaluate, start

SOFT = torch.tensor(VALUES).softmax(-1).numpy()
TOKENS = np.where(VALUES[:, :2] > 0.5, -100, LABELS[:, None])


def sequence():
    return nn.Sequential(nn.Linear(4, 6), nn.Unflatten(1, (2, 3)))


def by_token(outputs, targets, **options):
    return functional.cross_entropy(outputs.transpose(1, 2), targets, **options)


def weighted(outputs, targets):
    return by_token(outputs, targets, reduction="none"), targets >= 0


def binary(outputs, targets):
    return functional.binary_cross_entropy_with_logits(outputs, targets.float())


@pytest.mark.parametrize(
    ("loss", "targets", "reference"),
    [
        ("cross_entropy", LABELS, functional.cross_entropy),
        ("cross_entropy", SOFT, functional.cross_entropy),
        ("cross_entropy", TOKENS, by_token),
        (weighted, TOKENS, by_token),
        ("binary_cross_entropy", VALUES > 0, binary),
        ("mse", VALUES, functional.mse_loss),
        ("mae", VALUES, functional.l1_loss),
        (nn.CrossEntropyLoss(), LABELS, functional.cross_entropy),
        (nn.CrossEntropyLoss(reduction="none"), LABELS, functional.cross_entropy),
        (functional.huber_loss, VALUES, functional.huber_loss),
    ],
)
def test_the_loss_is_the_mean_over_the_split_whatever_the_batches(loss, targets, reference):
    arguments = {"model": sequence} if targets is TOKENS else {}
    workload, model, state = start(define(loss=loss, targets=targets, **arguments))
    outputs, targets = model(torch.tensor(X)), torch.tensor(targets)
    for batch_size in (7, 61):
        results = evaluate(workload, model, state, batch_size)
        assert results["validation/loss"] == pytest.approx(reference(outputs, targets).item())
        assert not any(name.startswith("test/") for name in results)

    batch = workload.place(workload.pipeline.assemble("train", np.arange(5), 8))
    losses = workload.loss_fn(batch["targets"], model(batch["inputs"]), batch["weights"])
    (found,) = torch.autograd.grad(
        losses["summed"] / losses["n_valid_examples"], [*model.parameters()][:1]
    )
    (expected,) = torch.autograd.grad(
        reference(outputs[:5], targets[:5]), [*model.parameters()][:1]
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("loss", ["cross_entropy", functional.cross_entropy])
def test_label_smoothing_reaches_the_loss(loss):
    workload, *_ = start(define(loss=loss))
    logits, labels = torch.tensor(VALUES), torch.tensor(LABELS)
    expected = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.2)
    torch.testing.assert_close(workload.loss_fn(labels, logits, None, 0.2)["summed"], expected)


def test_a_metric_sees_the_whole_split_and_a_diverged_model_has_none():
    metrics = {"Spread@1": lambda outputs, _: outputs.std(), "hits": lambda o, t: o.argmax(1) == t}
    workload, model, state = start(define(metrics=metrics, test=(X[:9], LABELS[:9])))
    outputs, results = model(torch.tensor(X)).detach(), evaluate(workload, model, state, 7)
    assert results["validation/Spread@1"] == pytest.approx(outputs.std().item())
    assert results["test/Spread@1"] == pytest.approx(outputs[:9].std().item())
    accuracy = np.mean(outputs.argmax(1).numpy() == LABELS)
    assert results["validation/hits"] == results["validation/accuracy"] == accuracy
    model.weight.data.fill_(np.nan)
    results = evaluate(workload, model, state)
    assert np.isnan([results[f"validation/{m}"] for m in ("loss", "accuracy", "hits")]).all()


def test_the_seed_fixes_the_weights_even_of_lazy_layers_and_numpy():
    def model():
        made = nn.Sequential(nn.Linear(4, 5), nn.LazyLinear(3))
        made[0].bias.data = torch.tensor(np.random.rand(5)).float()
        return made

    first, again, other = (start(define(model), seed=seed)[1].parameters() for seed in (1, 1, 2))
    for one, same, different in zip(first, again, other, strict=True):
        assert torch.equal(one, same) and not torch.equal(one, different)


def test_augmentation_follows_the_seed_and_leaves_the_global_generators_alone():
    pipeline = start(define(train=Noisy()))[0].pipeline

    def batches(seed=0, position=0, devices=1):
        sharding = Sharding(devices, range(devices))
        queue = InputQueue(
            pipeline, seed=seed, batch_size=122, sharding=sharding, place=dict, position=position
        )
        return [next(queue)["inputs"] for _ in range(2)]

    before = torch.get_rng_state()
    first, second = batches()
    assert torch.equal(before, torch.get_rng_state())
    # Four epochs, and no example has the same noise twice.
    assert len(np.unique(np.concatenate([first, second]), axis=0)) == 244
    assert np.array_equal(batches(position=122, devices=2)[0], second)
    assert not np.array_equal(batches(seed=1)[0], first)


def test_a_huge_dataset_is_hashed_from_a_sample():
    @dataclasses.dataclass
    class Huge:
        offset: int
        reads = 0

        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            self.reads += 1
            return X[(index + self.offset) % 61], index % 3

    datasets = Huge(0), Huge(0), Huge(1)
    first, same, other = (define(train=one).describe("", "").data_hash for one in datasets)
    assert first == same != other and datasets[0].reads < 300


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.pos = nn.Linear(8, 3), nn.Parameter(torch.zeros(2, 8))
        self.wte, self.norm = nn.Embedding(3, 8), nn.BatchNorm1d(8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, inputs):
        return self.last(self.norm(self.block(self.wte(inputs["ids"]) + self.pos).mean(1)))


def test_layers_are_known_by_their_class_and_the_last_by_its_call():
    workload, model, _ = start(define(Transformer, {"ids": np.maximum(TOKENS, 0)}))
    types = {name: kind.name for name, kind in workload.model_params_types.items()}
    assert (types["wte.weight"], types["norm.weight"], types["block.norm1.bias"]) == (
        *("EMBEDDING", "BATCH_NORM_SCALE", "LAYER_NORM_BIAS"),
    )
    assert types["block.self_attn.in_proj_weight"] == "ATTENTION_QKV"
    hidden = set(pytorch_user.split_parameters(workload, model)[0])
    assert [name.removeprefix("block.") for name, p in model.named_parameters() if p in hidden] == [
        *("self_attn.in_proj_weight", "self_attn.out_proj.weight"),
        *("linear1.weight", "linear2.weight"),
    ]


class Dropping(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.rates = []

    def forward(self, inputs, dropout_rate=0.3):
        self.rates.append(dropout_rate)
        return super().forward(inputs)


def test_a_module_gets_the_submissions_dropout_rate_if_it_asks():
    workload, model, _ = start(define(Dropping))
    batch, train = {"inputs": torch.tensor(X)}, ForwardPassMode.TRAIN
    for mode, rate in [(train, None), (train, 0.1), (ForwardPassMode.EVAL, 0.1)]:
        workload.model_fn(model, batch, None, mode, None, True, rate)
    assert model.rates[-3:] == [0.3, 0.1, 0.0]


def test_flax_modules_have_their_modes_types_and_losses():
    import flax.linen as linen
    import jax
    import optax

    from algorithmic_efficiency.submissions._shared import jax_user

    class Decoder(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(6, name="head")(linen.Dense(5, name="inner")(x)).reshape(-1, 2, 3)

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x, train):
            x = linen.BatchNorm(use_running_average=not train, momentum=0.5, name="first")(x)
            return Decoder()(linen.Dropout(0.5, deterministic=not train)(x))

    workload, params, state = start(define(Model, targets=TOKENS), "jax")
    assert workload.model_params_types["first"]["scale"].name == "BATCH_NORM_SCALE"
    labels = jax_user.label_parameters(workload, params)["Decoder_0"]
    assert (labels["inner"]["kernel"], labels["head"]["kernel"]) == ("hidden", "other")
    outputs = torch.tensor(np.array(Model().apply({"params": params, **state}, X, False)))
    expected = by_token(outputs, torch.tensor(TOKENS)).item()
    assert evaluate(workload, params, state)["validation/loss"] == pytest.approx(expected)

    @functools.partial(jax.jit, static_argnums=(1, 2))
    def train(seed, update, frozen):
        return workload.model_fn(
            *(
                params,
                {"inputs": X},
                state,
                ForwardPassMode.TRAIN,
                jax.random.PRNGKey(seed),
                update,
            ),
            use_running_average_bn=frozen,
        )

    (one, moved), (other, _) = train(0, True, False), train(1, True, False)
    assert not np.allclose(one, other) and moved["batch_stats"]["first"]["mean"].any()
    assert not train(0, False, False)[1]["batch_stats"]["first"]["mean"].any()
    assert not np.allclose(one, train(0, True, True)[0])

    def mean(outputs, targets):
        return optax.huber_loss(outputs, targets).mean()

    workload, params, _ = start(define(linen.Dense(3), targets=VALUES, loss=mean), "jax")
    expected = float(mean(X @ params["kernel"] + params["bias"], VALUES))
    assert evaluate(workload, params, None)["validation/loss"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("default", "text", "is_own", "expected"),
    [
        (0.1, "0", False, 0.0),
        (0.1, "-1e-3", False, -0.001),
        (0.1, "nan", False, "finite number"),
        (True, "False", False, False),
        (True, "maybe", False, "x=true or x=false"),
        (4, "64.0", False, 64),
        (4, "0", False, "whole number above 0"),
        (4, "0", True, 0),
        (0, "0", False, 0),
        (4, "-1", True, "whole number from 0"),
        (4, "1e30", True, "whole number"),
        (1, "0.5", True, "make its default a float, such as 1.0"),
        (None, "8", True, 8),
        (None, "0.5", True, 0.5),
    ],
)
def test_an_options_default_decides_its_type(default, text, is_own, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            model_options.parse("x", text, default, is_own=is_own)
    else:
        assert repr(model_options.parse("x", text, default, is_own=is_own)) == repr(expected)
