"""A plain `nn.Module` as a workload."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import nesting, parameters
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload
from algorithmic_efficiency.data.pipeline import Batch
from algorithmic_efficiency.defined import generators, losses
from algorithmic_efficiency.defined.definition import explaining
from algorithmic_efficiency.defined.workload import PlainWorkload
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.spec import ParameterType as Type

_OTHER_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.modules.instancenorm._InstanceNorm)
# The types of a layer's weight and bias. Its class decides, since its name may be a number.
_TYPES = (
    (nn.modules.batchnorm._BatchNorm, Type.BATCH_NORM_SCALE, Type.BATCH_NORM_BIAS),
    (_OTHER_NORMS, Type.LAYER_NORM_SCALE, Type.LAYER_NORM_BIAS),
    (nn.modules.conv._ConvNd, Type.CONV_WEIGHT, Type.BIAS),
    ((nn.Embedding, nn.EmbeddingBag), Type.EMBEDDING, Type.BIAS),
)


class _Loss(losses.Loss):
    xp = torch

    def from_numpy(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    def _vmap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.vmap(function)

    def _as_float(self, array: torch.Tensor) -> torch.Tensor:
        return array.float()

    def _cross_entropy(self, logits: Any, targets: Any, smoothing: float) -> torch.Tensor:
        flat = targets.flatten(0, logits.ndim - 2)
        values = functional.cross_entropy(
            logits.flatten(0, -2), flat, reduction="none", label_smoothing=smoothing
        )
        return values.view(logits.shape[:-1])

    def _binary_cross_entropy(self, logits: Any, targets: Any) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def move_to(self, device: torch.device) -> None:
        """A loss that is a module may hold tensors, such as the weights of the classes."""
        self._device = device
        if isinstance(self._given, nn.Module):
            self._given = copy.deepcopy(self._given).to(device)


class Workload(PlainWorkload, PyTorchWorkload):
    _loss: _Loss
    _loss_class = _Loss

    def build_model(self) -> nn.Module:
        # The trial's seed is PyTorch's by now, and the user's code may draw from the others too.
        with generators.seeded(torch.initial_seed() % 2**32):
            model = self._new_module().to(self.backend.device)
            self._check_is_new(model)
            self._arguments = losses.arguments_of(model.forward)
            self._try(model)
        self._check_parameters({n: p.shape for n, p in model.named_parameters() if p.requires_grad})
        self._types = _parameter_types(model)
        self._has_dropout_layers = any(
            isinstance(layer, nn.modules.dropout._DropoutNd) for layer in model.modules()
        )
        return model

    def _check_is_new(self, model: nn.Module) -> None:
        with generators.seeded(0):
            others = list(self._new_module().parameters())
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and any(parameter is other for other in others):
                raise InputError(
                    f"Every model has the same tensor as its parameter {name}, so a trial would "
                    "start from the last one's weights. Make the layers inside the function or "
                    "class that you give as the model, or use copy.deepcopy there."
                )

    def _try(self, model: nn.Module) -> None:
        """Runs one batch, which also gives lazy layers their weights and shows the last layer."""
        inputs, targets = self._batch_to_try()
        calls: list[tuple[str, int]] = []

        def note(name: str) -> Callable[..., None]:
            def hook(layer: nn.Module, _inputs: Any, output: Any) -> None:
                has_matrix = any(p.ndim > 1 for p in layer.parameters(recurse=False))
                calls.append(
                    (name, output.numel() if has_matrix and torch.is_tensor(output) else 0)
                )

            return hook

        hooks = [
            layer.register_forward_hook(note(name))
            for name, layer in model.named_modules()
            if name and list(layer.parameters(recurse=False))
            if not isinstance(layer, torch.jit.ScriptModule)
        ]
        model.eval()
        with explaining(self._describe_call(inputs)), torch.enable_grad():
            outputs = self._call_model(model, self.backend.place(inputs), 0.0)
        model.train()
        for hook in hooks:
            hook.remove()
        if not all(map(torch.is_tensor, nesting.leaves(outputs))):
            raise InputError(
                f"The model returns {outputs!r:.80}. Return a tensor, or a tuple or dict of them."
            )
        used = _leaves_of_graph(nesting.leaves(outputs))
        if not used:
            raise InputError(
                "No gradient reaches a parameter from the model's outputs. Check that it has "
                "parameters to train, with any list of layers in an nn.ModuleList, and that its "
                "forward does not detach its result."
            )
        self._has_unused_parameters = any(
            parameter.requires_grad and parameter not in used for parameter in model.parameters()
        )
        self.output_layer = parameters.output_layer(
            calls, [leaf.numel() for leaf in nesting.leaves(outputs)]
        )
        self._loss.move_to(self.backend.device)
        self._fit_to(self.backend.to_host(outputs), targets)
        self.pipeline.to_framework = torch.from_numpy

    def _call_model(self, model: Any, inputs: Any, dropout_rate: Any) -> Any:
        return model(inputs, **self._dropout_argument(dropout_rate, model.training))

    def parameter_type(self, name: str) -> spec.ParameterType:
        return self._types[name]

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        with torch.no_grad():
            outputs = super().eval_outputs(params, model_state, batch)
            return self._evaluated(outputs, batch["targets"])


def _leaves_of_graph(outputs: list[torch.Tensor]) -> set[torch.Tensor]:
    """Returns the tensors that would get a gradient from these."""
    pending: list[Any] = [output.grad_fn for output in outputs]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


def _parameter_types(model: nn.Module) -> dict[str, Type]:
    def type_of(name: str) -> Type:
        path = name.split(".")[:-1]
        layers = list(itertools.accumulate(path, nn.Module.get_submodule, initial=model))
        is_bias = "bias" in name.rpartition(".")[2]
        for kinds, weight, bias in _TYPES:
            if isinstance(layers[-1], kinds):
                return bias if is_bias else weight
        classes = [type(layer).__name__.lower() for layer in layers]
        if "norm" in classes[-1]:
            return Type.LAYER_NORM_BIAS if is_bias else Type.LAYER_NORM_SCALE
        if any("attention" in kind or "attn" in kind for kind in [*classes[1:][-2:], *path[-2:]]):
            return parameters.pytorch_attention_type(".".join(name.split(".")[-2:]))
        return parameters.type_of_own_name(name.rpartition(".")[2])

    return {name: type_of(name) for name, _ in model.named_parameters()}
