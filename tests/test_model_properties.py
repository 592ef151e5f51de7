"""What optimizers ask of a model besides gradients: hooks on its layers, and second derivatives."""

import collections
import contextlib
import copy

import numpy as np
import pytest

from algorithmic_efficiency.loading import registry
from tests.harness import MINIS, key, make_workload, run, run_ranks, write_submission
from tests.workloads.reference import TRAIN

# The options in which a variant differs from its base, but which only set its size.
SIZES = ("width", "embedding_width", "channels", "bottom_widths", "top_widths")


def _variants():
    """Yields each mini as it is, and with the options of each variant of its workload."""
    specs = registry.workloads()
    for mini in MINIS:
        yield pytest.param(mini, {}, id=mini)
        base = specs[specs[mini].base]
        for name, variant in specs.items():
            if name.startswith(f"{base.name}_") and not variant.bundled_data:
                options = {
                    option: value
                    for option, value in vars(variant.model).items()
                    if value != getattr(base.model, option) and option not in (*SIZES, "levels")
                }
                if options and variant.base == base.name:
                    yield pytest.param(mini, options, id=name, marks=pytest.mark.slow)


every_model = pytest.mark.parametrize(("name", "options"), list(_variants()))


class Subject:
    """A PyTorch model and a batch, with the same dropout masks in every pass."""

    def __init__(self, name, options):
        import torch

        self.workload = workload = make_workload(name, "pytorch", **options)
        self.model, _ = workload.init_model_fn(key(workload))
        self.batch = workload.place(workload.pipeline.assemble("train", np.arange(2), 3))
        self.is_speech = name.startswith("librispeech")
        self.parameters = list(self.model.parameters())
        for parameter in self.parameters:
            # Layers that start at zero would hide what comes before them.
            parameter.data += 0.02 * torch.randn_like(parameter)

    def outputs(self, rate):
        self.workload.backend.seed(0)
        return self.workload.model_fn(self.model, self.batch, None, TRAIN, None, False, rate)[0]

    def loss(self, rate=0.1):
        batch = self.batch
        result = self.workload.loss_fn(batch["targets"], self.outputs(rate), batch.get("weights"))
        return result["summed"] / result["n_valid_examples"]

    def loss_and_gradients(self):
        self.model.zero_grad()
        (loss := self.loss()).backward()
        return loss.item(), flat(parameter.grad for parameter in self.parameters)

    def layers(self):
        """Every module by name, but for the lists that only hold others."""
        import torch

        named = self.model.named_modules()
        return {name: layer for name, layer in named if type(layer) is not torch.nn.ModuleList}


def flat(tensors):
    return np.concatenate([tensor.numpy(force=True).ravel() for tensor in tensors])


def distance(got, wanted):
    """Relative, in the Euclidean norm."""
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


HOOKS = ("forward_pre_hook", "forward_hook", "full_backward_pre_hook", "full_backward_hook")


@pytest.mark.filterwarnings("ignore:Full backward hook is firing", "ignore:For backward hooks")
@every_model
def test_hooks_fire_on_every_layer_and_change_nothing(name, options, subtests):
    import torch

    plain = Subject(name, options)
    loss, gradients = plain.loss_and_gradients()
    for kind, is_global in ((kind, is_global) for kind in HOOKS for is_global in (False, True)):
        subject, seen = copy.copy(plain), set()
        subject.model = copy.deepcopy(plain.model)
        subject.parameters, layers = list(subject.model.parameters()), subject.layers()
        if "backward" in kind:
            layers = {name: layer for name, layer in layers.items() if [*layer.parameters()]}

        def note(layer, *_, seen=seen):
            seen.add(layer)

        with subtests.test(kind, is_global=is_global), contextlib.ExitStack() as handles:
            if is_global:
                handles.enter_context(
                    getattr(torch.nn.modules.module, f"register_module_{kind}")(note)
                )
            else:
                for layer in layers.values():
                    handles.enter_context(getattr(layer, f"register_{kind}")(note))
            hooked_loss, hooked_gradients = subject.loss_and_gradients()
            assert [name for name, layer in layers.items() if layer not in seen] == []
            assert hooked_loss == pytest.approx(loss, rel=1e-5)
            assert distance(hooked_gradients, gradients) < 1e-4


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@every_model
def test_what_hooks_see_gives_each_layers_output_and_gradient(name, options):
    """K-FAC and per-example gradients rest on this."""
    import torch
    from torch import nn

    subject = Subject(name, options)
    kinds = nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.LayerNorm
    layers = {name: layer for name, layer in subject.layers().items() if isinstance(layer, kinds)}
    seen = collections.defaultdict(list)
    for layer in layers.values():
        layer.register_forward_hook(lambda layer, inputs, y: seen[layer].extend([*inputs, y]))
        layer.register_full_backward_hook(lambda layer, _, ys: seen[layer].extend(ys))
    subject.loss().backward()
    for name, layer in layers.items():
        inputs, outputs, gradient = seen[layer]
        assert type(layer) in kinds, name
        again = layer.forward(inputs.detach())
        torch.testing.assert_close(again, outputs, msg=name)
        # The embedding that this layer shares its weight with adds to the gradient.
        if name != "lm_head":
            (own,) = torch.autograd.grad(again, layer.weight, gradient)
            torch.testing.assert_close(own, layer.weight.grad, msg=name)


def test_ogbgs_layers_get_the_official_concatenations():
    import torch

    subject, seen = Subject("ogbg_mini", {}), {}
    for name, layer in subject.layers().items():
        layer.register_forward_hook(lambda _, xs, y, name=name: seen.update({name: (xs[0], y)}))
    subject.loss()
    graphs = subject.batch["inputs"]
    assert seen["node_embedder"][0] is graphs.nodes and seen["edge_embedder"][0] is graphs.edges
    edges, nodes, state = (
        seen[f"graph_network.0.update_{part}_fn"][1] for part in ("edge", "node", "global")
    )
    of_edge = state.repeat_interleave(graphs.n_edge, dim=0)
    wanted = torch.cat([edges, nodes[graphs.senders], nodes[graphs.receivers], of_edge], dim=1)
    assert torch.equal(seen["graph_network.1.update_edge_fn.dense_0"][0], wanted)


@pytest.mark.parametrize("how", ["one hook", "forward assigned", "layer wrapped"])
def test_ogbg_calls_a_single_layer_that_was_changed(how):
    import torch

    subject = Subject("ogbg_mini", {})
    mlp, before = subject.model.graph_network[0].update_node_fn, subject.loss().item()
    dense, original = mlp.dense_0, copy.deepcopy(subject.model)
    if how == "one hook":
        handle = dense.register_forward_hook(lambda _, __, outputs: outputs.tanh())
    elif how == "forward assigned":
        dense.forward = lambda inputs: torch.nn.Linear.forward(dense, inputs).tanh()
    else:
        mlp.dense_0 = torch.nn.Sequential(dense, torch.nn.Tanh())
    assert subject.loss().item() != pytest.approx(before, rel=1e-4)
    if how == "one hook":
        handle.remove()
    else:
        subject.model = original
    assert subject.loss().item() == before


COUNT_HOOKS = """
import torch

def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    for layer in model_params.modules():
        if isinstance(layer, (torch.nn.Linear, torch.nn.Conv2d)):
            LAYERS.add(layer)
            layer.register_forward_hook(lambda layer, *_: FORWARD.add(layer))
            layer.register_full_backward_hook(lambda layer, *_: BACKWARD.add(layer))
    return {}

LAYERS, FORWARD, BACKWARD = set(), set(), set()
"""
CHECK_HOOKS = """
FORWARD.clear(), BACKWARD.clear()
logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
workload.loss_fn(batch["targets"], logits, batch.get("weights"))["summed"].backward()
assert LAYERS and FORWARD == BACKWARD == LAYERS, (len(FORWARD), len(BACKWARD), len(LAYERS))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ogbg_mini", "criteo1tb_mini", "finewebedu_lm_mini"])
@pytest.mark.parametrize("wrapper", ["two ranks", "compiled"])
def test_hooks_fire_inside_pytorchs_wrappers(tmp_path, name, wrapper):
    path = write_submission(tmp_path, CHECK_HOOKS, extra=COUNT_HOOKS)
    settings = {"submission_path": path, "workload": name, "max_global_steps": 2}
    if wrapper == "compiled":
        run(tmp_path, "--torch_compile", "--skip_evals", **settings)
    else:
        run_ranks(2, tmp_path, "--skip_evals", **settings)


@every_model
@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_pytorchs_hessian_vector_products_match_finite_differences(name, options, rate):
    import torch
    from torch.utils import _pytree

    subject = Subject(name, options)
    subject.model.double()
    subject.batch = _pytree.tree_map_only(
        torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, subject.batch
    )

    def gradients(**settings):
        if subject.is_speech:
            # PyTorch's CTC loss has no second derivative, so this checks the network below it.
            loss = subject.outputs(rate)[0].sin().mean()
        elif name == "wmt_mini":
            # Its loss rounds to float32. It is the language model's too, and is checked there.
            loss = subject.outputs(rate).sin().mean()
        else:
            loss = subject.loss(rate)
        return torch.autograd.grad(loss, subject.parameters, **settings)

    vector = [torch.randn_like(parameter) for parameter in subject.parameters]
    first = gradients(create_graph=True)
    assert distance(flat(first), flat(gradients())) < 1e-5
    product = flat(torch.autograd.grad(first, subject.parameters, vector))

    # Too short to cross a ReLU's kink. The language model has none, and rounds to float32.
    step = 1e-5 if name == "finewebedu_lm_mini" else 1e-9
    sides = []
    for move in (step, -2 * step):
        for parameter, direction in zip(subject.parameters, vector, strict=True):
            parameter.data += move * direction
        sides.append(flat(gradients()))
    assert distance(product, (sides[0] - sides[1]) / (2 * step)) < 1e-2


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MINIS if not name.startswith("librispeech")])
def test_torch_func_gives_the_hessian_vector_product_of_autograd(name):
    import torch
    from torch import func

    subject = Subject(name, {})
    vector = {name: torch.randn_like(p) for name, p in subject.model.named_parameters()}
    first = torch.autograd.grad(subject.loss(), subject.parameters, create_graph=True)
    wanted = flat(torch.autograd.grad(first, subject.parameters, [*vector.values()]))

    class Loss(torch.nn.Module):
        def forward(self):
            return subject.loss()

    loss = Loss()
    loss.model = subject.model

    def of(weights):
        return func.functional_call(loss, {f"model.{name}": w for name, w in weights.items()})

    weights = {name: parameter.detach() for name, parameter in subject.model.named_parameters()}
    _, product = func.jvp(func.grad(of), (weights,), (vector,))
    assert distance(flat(product.values()), wanted) < 1e-3


ROUND_TO_FLOAT32 = ("finewebedu_lm_mini", "librispeech_conformer_mini", "wmt_mini")


@pytest.mark.slow
@pytest.mark.parametrize("name", MINIS)
def test_jaxs_hessian_vector_products_match_finite_differences(name):
    import jax
    from jax.flatten_util import ravel_pytree

    workload = make_workload(name, "jax")
    params, state = workload.init_model_fn(key(workload))
    batch = workload.place(workload.pipeline.assemble("train", np.arange(2), 3))
    random = np.random.RandomState(0)

    def widened(tree):
        return jax.tree.map(lambda x: x.astype(float) if x.dtype == np.float32 else x, tree)

    with jax.enable_x64():
        params, state, batch = widened((params, state, batch))
        weights, unravel = ravel_pytree(params)
        weights += 0.02 * random.standard_normal(weights.shape)
        vector = random.standard_normal(weights.shape)

        @jax.grad
        def gradient(weights):
            arguments = batch, state, TRAIN, key(workload), False, 0.1
            outputs, _ = workload.model_fn(unravel(weights), *arguments)
            return workload.loss_fn(batch["targets"], outputs, batch.get("weights"))["summed"]

        forward = jax.jit(lambda weights: jax.jvp(gradient, (weights,), (vector,)))
        product = forward(weights)[1]
        reverse = jax.jit(jax.grad(lambda weights: gradient(weights) @ vector))(weights)
        assert distance(reverse, product) < 1e-4
        # The models with attention round some values to float32, and need a longer step.
        step = 1e-6 if name in ROUND_TO_FLOAT32 else 1e-9
        ahead, behind = (forward(weights + side * step * vector)[0] for side in (1, -1))
        assert distance(product, (ahead - behind) / (2 * step)) < 1e-2
