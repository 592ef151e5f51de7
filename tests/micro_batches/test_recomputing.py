"""What an official submission may do with `model_fn` under --micro_batches, and what it may not."""

import copy

import numpy as np
import pytest
import torch

from algorithmic_efficiency import rules, spec
from algorithmic_efficiency.backends import micro_batches
from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from tests.harness import Records, key, make_backend, make_pipeline, run, write_submission

TRAIN = spec.ForwardPassMode.TRAIN
LM, WMT = "finewebedu_lm_mini", "wmt_mini"


class Step:
    def __init__(self, name, count):
        backend, pipeline = make_backend("pytorch"), make_pipeline(name)
        backend.micro_batches = count
        plain = registry.workload_module(pipeline.spec, "pytorch_model").Workload
        self.workload = backend.adapt(plain)(pipeline, rules.default_goal(name), backend)
        self.model, _ = self.workload.init_model_fn(key(self.workload))
        settings = {"sharding": backend.training_sharding, "place": self.workload.place}
        self.batch = next(InputQueue(pipeline, seed=0, batch_size=8, **settings))

    def logits(self, batch=None, model=None, rate=0.0):
        arguments = model or self.model, batch or self.batch, None, TRAIN, None, True, rate
        return self.workload.model_fn(*arguments)[0]

    def loss(self, logits):
        return self.workload.loss_fn(self.batch["targets"], logits, self.batch["weights"])

    def gradient(self, value):
        parts = torch.autograd.grad(value, list(self.model.parameters()))
        return torch.cat([part.flatten() for part in parts])


def assert_close(found, expected):
    assert (found - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize(
    "use",
    [
        lambda step, logits: step.loss(logits)["per_example"].square().sum(),
        lambda step, logits: step.loss(logits / 2)["summed"],
        lambda step, logits: torch.logsumexp(logits, -1).sum() + step.loss(logits)["summed"],
        lambda step, logits: step.loss(logits)["summed"] + logits[0].float().square().mean(),
    ],
)
def test_large_logits_can_be_used_as_a_tensor(use):
    whole, divided = Step(LM, 1), Step(LM, 4)
    assert_close(*(step.gradient(use(step, step.logits())) for step in (divided, whole)))


def test_large_logits_are_never_whole_and_no_activation_is_kept():
    def kept(step):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            step.loss(logits := step.logits())
        return sum(sizes), logits

    (whole, _), (divided, logits) = kept(Step(LM, 1)), kept(Step(LM, 4))
    assert divided < whole / 1000 and not logits.is_whole


def test_the_recomputed_pass_has_the_same_dropout():
    step = Step(WMT, 2)
    torch.manual_seed(0)
    logits = step.logits(rate=0.5)
    first, second = (step.loss(logits)["summed"] for _ in range(2))
    assert first == second
    torch.manual_seed(0)
    for part in step.workload.micro_batches_of(step.model, step.batch):
        step.batch = part
        step.loss(step.logits(rate=0.5))["summed"].backward()
    accumulated = torch.cat([p.grad.flatten() for p in step.model.parameters()])
    assert_close(step.gradient(first), accumulated)


def test_a_second_derivative_is_that_of_the_whole_batch():
    def curvature(step):
        loss, params = step.loss(step.logits())["summed"], list(step.model.parameters())
        grads = torch.autograd.grad(loss, params, create_graph=True)
        return step.gradient(sum(grad.square().sum() for grad in grads))

    assert_close(curvature(Step("mnist_mini", 2)), curvature(Step("mnist_mini", 1)))


def test_a_pass_whose_logits_are_dropped_still_updates_batch_norm_once():
    step = Step("imagenet_resnet_mini", 2)
    first_rank = copy.deepcopy(step.model)
    first_rank(step.batch["inputs"][:4])
    step.logits()
    for found, expected in zip(step.model.buffers(), first_rank.buffers(), strict=True):
        assert torch.equal(found, expected)


@pytest.mark.parametrize("name", ["mnist_mini", LM, "librispeech_deepspeech_mini"])
def test_weights_that_change_before_the_backward_pass_are_refused(name):
    step = Step(name, 2)
    logits = step.logits()
    next(step.model.parameters()).data.mul_(1.01)
    with pytest.raises(InputError, match="changed the weights between model_fn and its backward"):
        step.loss(logits)["summed"].backward()


def test_what_cannot_be_served_is_refused():
    step = Step("mnist_mini", 4)
    with pytest.raises(InputError, match="cannot divide the 6 rows"):
        step.logits({name: values[:6] for name, values in step.batch.items()})
    with pytest.raises(InputError, match=r"torch\.func"):
        torch.func.grad(lambda x: step.logits({"inputs": x}).sum())(step.batch["inputs"])
    step.model.net.layer2.register_forward_hook(lambda *_: None)
    with pytest.raises(InputError, match=r"hook on the layer net\.layer2"):
        step.logits()


def test_a_join_that_renumbers_must_say_how():
    pipeline = make_pipeline("ogbg_mini")
    micro_batches.check_pipeline(pipeline)
    pipeline.for_micro_batches = lambda batch, *_: batch
    with pytest.raises(InputError, match=r"Pipeline\.for_micro_batches"):
        micro_batches.check_pipeline(pipeline)


def test_each_micro_batch_has_a_shard_of_every_device():
    rows = np.arange(12)
    stacked = micro_batches.stack(rows, count=3, devices=2)
    assert stacked.tolist() == [[0, 1, 6, 7], [2, 3, 8, 9], [4, 5, 10, 11]]
    assert micro_batches.unstack(stacked, devices=2).tolist() == rows.tolist()


def test_diagnostics_are_those_of_the_whole_batch(tmp_path):
    flags = {"max_global_steps": 3, "diagnostics_every": 1}
    run(tmp_path, experiment_name="whole", **flags)
    run(tmp_path, micro_batches=4, **flags)
    whole, divided = (Records(tmp_path, name=name).untimed_rows() for name in ("whole", "test"))
    assert len(whole) > 3
    for found, expected in zip(divided, whole, strict=True):
        assert found == pytest.approx(expected, rel=1e-4)


ALLOCATE = "import torch; torch.empty(2**60, dtype=torch.uint8)"
IN_EVALUATION = f"""
def too_large(*arguments):
    {ALLOCATE}
workload.eval_outputs = too_large
"""


@pytest.mark.parametrize(
    ("framework", "step", "count", "advice"),
    [
        ("pytorch", ALLOCATE, 2, "32 example(s) at a time on a device. Run it afresh with "
         "--micro_batches=4"),
        ("pytorch", ALLOCATE, 64, "needs a larger device"),
        ("pytorch", IN_EVALUATION, 1, "Continue with --eval_batch_size=250"),
        ("jax", "import jax; jax.numpy.ones((2**30, 2**20)).block_until_ready()", 1,
         "--micro_batches=2"),
    ],
)  # fmt: skip
def test_running_out_of_memory_names_a_flag_and_a_value(framework, step, count, advice, tmp_path):
    settings = {"submission_path": write_submission(tmp_path, step), "framework": framework}
    result = run(tmp_path, micro_batches=count, status=2, **settings)
    assert advice in result.stderr and "Traceback" not in result.stderr
    assert Records(tmp_path).summary["status"] == "failed"


@pytest.mark.parametrize(
    ("value", "message"),
    [("0", "Give auto, or a whole number"), ("2.5", "Give auto"), ("5", "--micro_batches=8")],
)
def test_a_wrong_count_is_refused(value, message, tmp_path):
    assert message in run(tmp_path, micro_batches=value, status=2).stderr
    assert not (tmp_path / "test").exists()


@pytest.mark.slow
@pytest.mark.end_to_end
def test_auto_takes_the_fewest_that_fit(tmp_path):
    """The process reports a machine so small that the whole batch does not fit."""
    small = """
        import psutil
        memory = psutil.virtual_memory()._replace(total={})
        psutil.virtual_memory = lambda: memory
    """
    settings = {"workload": LM, "batch_size": 512, "micro_batches": "auto", "max_global_steps": 1}
    run(tmp_path, experiment_name="large", before=small.format(2**36), **settings)
    run(tmp_path, before=small.format(2**27), **settings)
    large, tight = (Records(tmp_path, name=name) for name in ("large", "test"))
    assert large.json("meta_data_0.json")["micro_batches"] == 1
    assert tight.json("meta_data_0.json")["micro_batches"] > 1
    assert tight.column("validation/loss") == pytest.approx(large.column("validation/loss"))
