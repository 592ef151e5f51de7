"""The part of the workload object that is the same in both frameworks."""

import abc
from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import evaluation
from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.config import EVAL_SPLITS
from algorithmic_efficiency.data.pipeline import Batch, Pipeline
from algorithmic_efficiency.rules import Goal


class BaseWorkload(spec.Workload):
    """The `workload` that a submission gets. Each trial has its own.

    Members that `spec.Workload` does not list are for the harness, not for submissions.
    """

    # Whether a batch's logits are so large that micro-batches must never join them.
    has_large_logits = False

    def __init__(self, pipeline: Pipeline, goal: Goal, backend: Backend) -> None:
        self.pipeline, self.goal, self.backend = pipeline, goal, backend
        facts = pipeline.spec
        self.model_config = facts.model
        self.default_dropout_rate = facts.dropout_rate
        self.loss_type = facts.loss_type
        self.train_mean, self.train_stddev = facts.train_mean, facts.train_stddev
        self.eval_batch_size = facts.eval_batch_size
        self.target_metric_name = goal.metric
        self.higher_is_better = goal.higher_is_better
        self.validation_target_value = goal.validation_target
        self.test_target_value = goal.test_target
        self.max_allowed_runtime_sec = goal.budget_s
        self.eval_period_time_sec = goal.eval_period_s
        self.step_hint = goal.step_hint
        self.num_train_examples = pipeline.size("train")
        self.num_eval_train_examples = min(facts.num_eval_train_examples, self.num_train_examples)
        self.num_validation_examples = pipeline.size("validation")
        self.num_test_examples = pipeline.size("test")
        self._aux_dropout_rate: float | None = None
        self._shapes_and_types: tuple[Any, Any] | None = None

    @property
    def divides_by_layer(self) -> bool:
        """Whether batch norm spans the ranks, so that the model itself divides its other layers."""
        return False

    @property
    def accumulates(self) -> bool:
        """Whether the shared training step should add up the gradients of micro-batches."""
        return False

    @abc.abstractmethod
    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        """Returns the initial parameters and model state, and sets `_shapes_and_types`."""

    @abc.abstractmethod
    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        """Returns what the metrics need of a batch, as arrays whose first axis is the batch's."""

    def check_can_evaluate(self, params: spec.ParameterContainer) -> None:
        """Raises an error if the devices' parameters do not make up one model."""

    def for_evaluation(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState
    ) -> spec.ModelInitState:
        """Converts the parameters and the model state for `eval_outputs`, once for all splits."""
        return params, model_state

    def place(self, batch: Batch) -> Batch:
        """Moves a batch to the devices, in the form that this framework's submissions expect."""
        return self.backend.place(batch)

    def init_model_fn(
        self,
        rng: spec.RandomState,
        dropout_rate: float | None = None,
        aux_dropout_rate: float | None = None,
    ) -> spec.ModelInitState:
        if dropout_rate is not None:
            self.default_dropout_rate = dropout_rate
        self._aux_dropout_rate = aux_dropout_rate
        return self._init_model(rng)

    def _dropout_rate(self, mode: spec.ForwardPassMode, given: Any) -> Any:
        if mode != spec.ForwardPassMode.TRAIN:
            return 0.0
        return self.default_dropout_rate if given is None else given

    def _described(self) -> tuple[Any, Any]:
        if self._shapes_and_types is None:
            raise ValueError("The parameters are not known until init_model_fn has run.")
        return self._shapes_and_types

    @property
    def param_shapes(self) -> spec.ParameterShapeTree:
        return self._described()[0]

    @property
    def model_params_types(self) -> spec.ParameterTypeTree:
        return self._described()[1]

    def attach_metrics_logger(self, metrics_logger: spec.MetricsLogger | None) -> None:
        self.metrics_logger = metrics_logger

    def has_reached_validation_target(self, eval_result: dict[str, float]) -> bool:
        return self.goal.is_past_validation_target(eval_result)

    def has_reached_test_target(self, eval_result: dict[str, float]) -> bool:
        return self.goal.is_past_test_target(eval_result)

    def eval_model(
        self,
        global_batch_size: int,
        params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        rng: spec.RandomState = None,
        data_dir: str | None = None,
        imagenet_v2_data_dir: str | None = None,
        global_step: int = 0,
    ) -> dict[str, float]:
        """Returns the metrics of all splits. The last four arguments are official, and unused."""
        evaluator = evaluation.Evaluator(self, batch_size=global_batch_size, splits=EVAL_SPLITS)
        return evaluator(params, model_state)
