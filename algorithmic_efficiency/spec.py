"""The types and the workload interface that submissions use, as AlgoPerf defines them."""

import abc
import enum
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias


class LossType(enum.Enum):
    """The kind of loss that a workload has. `update_params` gets it as `loss_type`.

    Example:
      >>> LossType["CTC_LOSS"]
      <LossType.CTC_LOSS: 3>
    """

    SOFTMAX_CROSS_ENTROPY = 0
    SIGMOID_CROSS_ENTROPY = 1
    MEAN_SQUARED_ERROR = 2
    CTC_LOSS = 3
    MEAN_ABSOLUTE_ERROR = 4


class ForwardPassMode(enum.Enum):
    """The mode of `Workload.model_fn`. Dropout is applied only in TRAIN mode.

    Example:
      >>> [mode.name for mode in ForwardPassMode]
      ['TRAIN', 'EVAL']
    """

    TRAIN = 0
    EVAL = 1


class ParameterType(enum.Enum):
    """The role of a parameter in its model. See `Workload.model_params_types`.

    Example:
      >>> types = {"dense.weight": ParameterType.WEIGHT, "dense.bias": ParameterType.BIAS}
      >>> [name for name in types if types[name] is not ParameterType.BIAS]
      ['dense.weight']
    """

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
    """A parameter's shape. JAX treats it as one leaf of a pytree, which a tuple would not be.

    Args:
      shape_tuple: The length of each axis.

    Example:
      >>> ShapeTuple((784, 128)).shape_tuple
      (784, 128)
    """

    def __init__(self, shape_tuple: tuple[int, ...]) -> None:
        self.shape_tuple = shape_tuple

    def __repr__(self) -> str:
        return f"ShapeTuple({self.shape_tuple})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeTuple) and self.shape_tuple == other.shape_tuple

    def __hash__(self) -> int:
        return hash(self.shape_tuple)


class TrainingCompleteError(Exception):
    """Raise this in `update_params` to end the trial after one last evaluation.

    Example:
      >>> def update_params(global_step, **other_arguments):
      ...     if global_step >= 1000:
      ...         raise TrainingCompleteError
      >>> update_params(global_step=1000)
      Traceback (most recent call last):
      algorithmic_efficiency.spec.TrainingCompleteError
    """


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
    """Logs a submission's own metrics. It is `workload.metrics_logger`, on one rank only.

    Example:
      >>> def log_loss(workload, loss, global_step):
      ...     if workload.metrics_logger is not None:
      ...         workload.metrics_logger.append_scalar_metrics({"loss": loss}, global_step)
    """

    def append_scalar_metrics(
        self,
        metrics: Mapping[str, Any],
        global_step: int,
        preemption_count: int | None = None,
        is_eval: bool = False,
    ) -> None:
        """Appends a row to measurements.csv. The time that this takes counts as training time.

        Args:
          metrics: A number for each column, by the column's name.
          global_step: The step that the numbers belong to.
          preemption_count: How often the trial has been resumed. Submissions leave it out.
          is_eval: Ignored. The official harness has this argument.
        """


class Workload(abc.ABC):
    """A model, its loss function and its constants, as a submission sees them.

    The harness makes one for each trial, and passes it to the submission's functions. It is hashed
    by identity, so it can be a static argument of `jax.jit`.

    Example:
      >>> def mean_loss(workload, params, model_state, batch, rng):
      ...     logits, model_state = workload.model_fn(
      ...         params, batch, model_state, ForwardPassMode.TRAIN, rng, update_batch_norm=True
      ...     )
      ...     loss = workload.loss_fn(batch["targets"], logits, batch.get("weights"))
      ...     return loss["summed"] / loss["n_valid_examples"], model_state
    """

    loss_type: LossType
    target_metric_name: str
    # The direction of that metric. The official harness lacks this.
    higher_is_better: bool
    validation_target_value: float | None
    test_target_value: float | None
    # These three have their values for external tuning, even where self-tuning allows more time.
    max_allowed_runtime_sec: float
    eval_period_time_sec: float
    # About how many steps fit in the budget. Learning rate schedules are planned for this many.
    step_hint: int
    eval_batch_size: int
    num_train_examples: int
    num_eval_train_examples: int
    num_validation_examples: int
    num_test_examples: int
    # None on all ranks except the one that writes the logs.
    metrics_logger: MetricsLogger | None = None
    # What the submission last gave to `record_hyperparameters`.
    recorded_hyperparameters: dict[str, Any] | None = None

    def record_hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Records the hyperparameters that the submission really uses, for the trial's summary.

        Call it in `init_optimizer_state`. Under self-tuning, the harness cannot know them
        otherwise. The official harness lacks this method, so check for it with `hasattr` in a
        submission that must run there too.

        Args:
          values: A number, string, boolean or None for each hyperparameter, by its name.

        Example:
          >>> def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
          ...     workload.record_hyperparameters({"learning_rate": 0.001, "nesterov": True})
        """
        self.recorded_hyperparameters = dict(values)

    @property
    @abc.abstractmethod
    def param_shapes(self) -> ParameterShapeTree:
        """A `ShapeTuple` for each parameter: a pytree in JAX, and a flat dict in PyTorch."""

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
        """Returns the initial parameters and model state. Only the harness calls this.

        Args:
          rng: The random key for the initial weights.
          dropout_rate: If given, replaces the default dropout rate of `model_fn`.
          aux_dropout_rate: A second dropout rate, for the models that have one.
        """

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
        """Runs the model, and returns the logits and the new model state.

        Args:
          params: A `torch.nn.Module` in PyTorch, and a pytree of parameters in JAX.
          augmented_and_preprocessed_input_batch: A batch from the input queue.
          model_state: State that is not trained, such as batch norm's running averages in JAX.
          mode: TRAIN or EVAL.
          rng: The random key for dropout in JAX.
          update_batch_norm: Whether to update batch norm's running averages.
          dropout_rate: If given, replaces the default dropout rate for this call.
          use_running_average_bn: Whether batch norm normalizes with its running averages. In TRAIN
            mode, False together with `update_batch_norm=False` normalizes with the batch's
            statistics and leaves the running averages unchanged.
        """

    @abc.abstractmethod
    def loss_fn(
        self,
        label_batch: Tensor,
        logits_batch: Tensor,
        mask_batch: Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Tensor]:
        """Returns a dict of `summed`, `n_valid_examples` and `per_example`.

        The mean loss is `summed / n_valid_examples`. Nothing is reduced across ranks.

        Args:
          label_batch: The batch's `targets`.
          logits_batch: The logits from `model_fn`.
          mask_batch: The batch's `weights`, if it has them. They are 0 for padding.
          label_smoothing: From 0 to 1. Losses that have no label smoothing ignore it.
        """

    @abc.abstractmethod
    def is_output_params(self, param_key: ParameterKey) -> bool:
        """Returns whether a parameter belongs to the model's last layer.

        Args:
          param_key: A top-level key of the parameters in JAX, or a dotted name in PyTorch.
        """
