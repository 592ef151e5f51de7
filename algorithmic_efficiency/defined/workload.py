"""The part of a defined workload's `workload` object that is the same in both frameworks."""

import dataclasses
import inspect
import logging
from collections.abc import Mapping
from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.defined.examples import Pair
from algorithmic_efficiency.defined.losses import Loss
from algorithmic_efficiency.defined.pipeline import DefinedPipeline
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import Goal

# A prime that is unlikely to be the length of another axis, so that a wrong shape shows.
_TRIED_EXAMPLES = 13

_log = logging.getLogger(__name__)


class PlainWorkload(BaseWorkload):
    pipeline: DefinedPipeline
    _loss_class: type[Loss]

    def __init__(self, pipeline: DefinedPipeline, goal: Goal, backend: Backend) -> None:
        super().__init__(pipeline, goal, backend)
        self._loss = self._loss_class(pipeline.definition.loss)
        # The parameters of the module's `forward` or `__call__`.
        self._arguments: Mapping[str, inspect.Parameter] = {}
        self._has_dropout_layers = self._has_chosen_dropout = False

    def _new_module(self) -> Any:
        return self.pipeline.definition.build(dataclasses.asdict(self.model_config))

    def _batch_to_try(self) -> Pair:
        train = self.pipeline.splits["train"]
        return train.take(train.spread(_TRIED_EXAMPLES).repeat(-(-_TRIED_EXAMPLES // train.count)))

    def _describe_call(self, inputs: Any) -> str:
        found = nesting.map_leaves(lambda leaf, _: f"{leaf.dtype}{list(leaf.shape)}", inputs)
        return f"The model, given the inputs {found},"

    def _check_parameters(self, shapes: Mapping[str, Any]) -> None:
        if not shapes:
            raise InputError("The model has no parameters to train. Give it a layer.")
        for name, shape in shapes.items():
            if 0 in shape:
                raise InputError(
                    f"The model's parameter {name} has the shape {list(shape)}, and so is empty. "
                    f"Check its options: {dataclasses.asdict(self.model_config)}."
                )

    def _fit_to(self, outputs: Any, targets: Any) -> None:
        """Checks the loss and the data against the outputs for `_batch_to_try`, in NumPy."""
        pipeline = self.pipeline
        self._loss.fit(outputs, targets)
        for split, examples in pipeline.splits.items():
            self._loss.check_targets(split, known := examples.known_targets())
            if callable(pipeline.definition.loss):
                continue
            if (known.ndim, known.dtype) != (targets.ndim, targets.dtype):
                raise InputError(
                    f"A {split} target is {known.dtype}{list(known.shape[1:])}, and a train target "
                    f"is {targets.dtype}{list(targets.shape[1:])}. Give all splits the same form."
                )
        pipeline.check_targets = self._loss.check_targets
        pipeline.output_nesting = nesting.map_leaves(lambda *_: None, outputs)

    def init_model_fn(
        self,
        rng: spec.RandomState,
        dropout_rate: float | None = None,
        aux_dropout_rate: float | None = None,
    ) -> spec.ModelInitState:
        self._has_chosen_dropout |= dropout_rate is not None
        return super().init_model_fn(rng, dropout_rate, aux_dropout_rate)

    def _dropout_rate(self, mode: spec.ForwardPassMode, given: Any) -> Any:
        """Returns None where the module's own default applies."""
        is_chosen = given is not None or self._has_chosen_dropout
        if mode == spec.ForwardPassMode.TRAIN and not is_chosen:
            return None
        return super()._dropout_rate(mode, given)

    def _dropout_argument(self, rate: Any, is_training: bool) -> dict[str, Any]:
        if argument := self._arguments.get("dropout_rate"):
            if rate is None and argument.default is not argument.empty:
                return {}
            return {"dropout_rate": 0.0 if rate is None else rate}
        if rate is not None and is_training and self._has_dropout_layers:
            self._has_dropout_layers = False
            _log.warning(
                "The submission's dropout_rate is ignored, and the model keeps its own rates. "
                "To use it, give the module's call an argument dropout_rate."
            )
        return {}

    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        return self._loss.for_training(logits_batch, label_batch, mask_batch, label_smoothing)

    def _evaluated(self, outputs: Any, targets: Any) -> dict[str, Any]:
        """Returns what the pipeline's metrics need. Only the user's own need the outputs."""
        sums = self._loss.for_evaluation(outputs, targets)
        return {"sums": sums, "outputs": outputs if self.pipeline.definition.metrics else ()}
