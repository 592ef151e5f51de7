"""The names that submissions are written against, as AlgoPerf defines them."""

import abc
import enum
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias


class LossType(enum.Enum):
    SOFTMAX_CROSS_ENTROPY = 0
    SIGMOID_CROSS_ENTROPY = 1
    MEAN_SQUARED_ERROR = 2
    CTC_LOSS = 3
    MEAN_ABSOLUTE_ERROR = 4


class ForwardPassMode(enum.Enum):
    TRAIN = 0
    EVAL = 1


class ParameterType(enum.Enum):
    WEIGHT = 0
    BIAS = 1
    CONV_WEIGHT = 2
    BATCH_NORM_SCALE = 3
    BATCH_NORM_BIAS = 4
    LAYER_NORM_SCALE = 5
    LAYER_NORM_BIAS = 6
    EMBEDDING = 7
    ATTENTION_Q = 8
    ATTENTION_K = 9
    ATTENTION_V = 10
    ATTENTION_OUT = 11
    ATTENTION_QKV = 12
    ATTENTION_KV = 13
    ATTENTION_BIAS = 14


class ShapeTuple:
    """A parameter's shape. Unlike a tuple, JAX takes it for a leaf of a tree."""

    def __init__(self, shape_tuple: tuple[int, ...]) -> None:
        self.shape_tuple = shape_tuple

    def __repr__(self) -> str:
        return f"ShapeTuple({self.shape_tuple})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeTuple) and self.shape_tuple == other.shape_tuple

    def __hash__(self) -> int:
        return hash(self.shape_tuple)


class TrainingCompleteError(Exception):
    """Raise this in `update_params` to end the trial after one last evaluation."""


# What these hold depends on the framework and the submission.
Tensor: TypeAlias = Any
Shape: TypeAlias = Any
ParameterKey: TypeAlias = str
ParameterContainer: TypeAlias = Any
ParameterShapeTree: TypeAlias = Any
ParameterTypeTree: TypeAlias = Any
ModelAuxiliaryState: TypeAlias = Any
OptimizerState: TypeAlias = Any
Hyperparameters: TypeAlias = Any
RandomState: TypeAlias = Any
Timing: TypeAlias = float
Steps: TypeAlias = int
ModelInitState: TypeAlias = tuple[ParameterContainer, ModelAuxiliaryState]
UpdateReturn: TypeAlias = tuple[OptimizerState, ParameterContainer, ModelAuxiliaryState]
InitOptimizerFn: TypeAlias = Callable[..., OptimizerState]
UpdateParamsFn: TypeAlias = Callable[..., UpdateReturn]
PrepareForEvalFn: TypeAlias = Callable[..., UpdateReturn]
DataSelectionFn: TypeAlias = Callable[..., Any]


class MetricsLogger(Protocol):
    def append_scalar_metrics(
        self,
        metrics: Mapping[str, Any],
        global_step: int,
        preemption_count: int | None = None,
        is_eval: bool = False,
    ) -> None:
        """Appends a row to measurements.csv, on the submission's clock."""


class Workload(abc.ABC):
    """A model, a loss and their constants. Hashable by identity, so `jit` can hold it static."""

    loss_type: LossType
    target_metric_name: str
    validation_target_value: float | None
    test_target_value: float | None
    # These three are the external ruleset's, without the self-tuning factor.
    max_allowed_runtime_sec: int
    eval_period_time_sec: int
    step_hint: int
    eval_batch_size: int
    num_train_examples: int
    num_eval_train_examples: int
    num_validation_examples: int
    num_test_examples: int
    # None on every rank but the one that reports.
    metrics_logger: MetricsLogger | None = None
    # What the submission last gave to `record_hyperparameters`.
    recorded_hyperparameters: dict[str, Any] | None = None

    def record_hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Records the hyperparameters that the submission really uses, for the trial's summary."""
        self.recorded_hyperparameters = dict(values)

    @property
    @abc.abstractmethod
    def param_shapes(self) -> ParameterShapeTree:
        """A `ShapeTuple` for each parameter: the parameters' tree, or a flat dict in PyTorch."""

    @property
    @abc.abstractmethod
    def model_params_types(self) -> ParameterTypeTree:
        """A `ParameterType` for each parameter, nested as `param_shapes` is."""

    @abc.abstractmethod
    def init_model_fn(
        self,
        rng: RandomState,
        dropout_rate: float | None = None,
        aux_dropout_rate: float | None = None,
    ) -> ModelInitState:
        """Makes the model. A rate given here replaces the default of `model_fn`."""

    @abc.abstractmethod
    def model_fn(
        self,
        params: ParameterContainer,
        augmented_and_preprocessed_input_batch: dict[str, Tensor],
        model_state: ModelAuxiliaryState,
        mode: ForwardPassMode,
        rng: RandomState,
        update_batch_norm: bool,
        dropout_rate: float | None = None,
        *,
        use_running_average_bn: bool | None = None,
    ) -> tuple[Tensor, ModelAuxiliaryState]:
        """Returns the logits and the new model state.

        In TRAIN mode, `update_batch_norm=False` with `use_running_average_bn=False` normalises by
        the batch's statistics and leaves the running ones alone.
        """

    @abc.abstractmethod
    def loss_fn(
        self,
        label_batch: Tensor,
        logits_batch: Tensor,
        mask_batch: Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Tensor]:
        """Returns `summed`, `n_valid_examples` and `per_example`, not reduced across ranks."""

    @abc.abstractmethod
    def is_output_params(self, param_key: ParameterKey) -> bool:
        """Whether a top-level key (JAX) or a dotted name (PyTorch) is of the last layer."""
