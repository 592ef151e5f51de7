"""Shampoo's hyperparameters, schedule and batch sizes, for both frameworks."""

import dataclasses
from typing import Annotated, ClassVar, Self

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.submissions._shared import schedules
from algorithmic_efficiency.submissions._shared.settings import (
    Fraction,
    NotNegative,
    OneMinusBeta,
    Positive,
    ScheduledSettings,
    Switch,
    one_of,
    whole_number,
)

# The dtype's name in both frameworks, for each value of `communication_dtype`.
DTYPE_NAMES = {"FP32": "float32", "FP16": "float16", "BF16": "bfloat16"}
# Added to a block's norm before dividing by it.
NORM_EPSILON = 1e-16


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShampooSettings(ScheduledSettings):
    batch_sizes: ClassVar = {"librispeech_conformer": 200, "librispeech_deepspeech": 224}

    one_minus_beta1: OneMinusBeta
    # For both the Kronecker factors and the grafting optimizer's second moment.
    one_minus_beta2: OneMinusBeta
    use_nadam: Switch = True
    use_momentum: Switch = False
    one_minus_momentum: Fraction = 0.0
    weight_decay: NotNegative

    step_hint_factor: Positive = 1.0
    use_cosine_decay: Switch = True

    max_preconditioner_dim: Annotated[int, whole_number(1)] = 1024
    precondition_frequency: Annotated[int, whole_number(1)] = 100
    # -1 means `precondition_frequency`.
    start_preconditioning_step: Annotated[int, whole_number(-1)] = -1
    epsilon: Positive = 1e-8
    # 0 means twice the number of the block's axes.
    inv_root_override: Annotated[int, whole_number(0)] = 0
    exponent_multiplier: Positive = 1.0

    grafting_type: Annotated[str, one_of("ADAM", "RMSPROP", "ADAGRAD", "SGD", "NONE")] = "ADAM"
    grafting_epsilon: Positive = 1e-8
    use_normalized_grafting: Switch = False

    communication_dtype: Annotated[str, one_of(*DTYPE_NAMES)] = "FP32"
    # Whether ranks exchange the new weights. Otherwise they exchange the updates.
    communicate_params: Switch = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.first_refresh < self.precondition_frequency:
            raise InputError(
                f"The hyperparameter start_preconditioning_step is {self.first_refresh}, but must "
                f"be -1 or at least precondition_frequency, {self.precondition_frequency}. "
                "Correct it in the search space."
            )
        if self.use_momentum and self.one_minus_momentum == 0:
            raise InputError(
                "use_momentum is true, which needs the hyperparameter one_minus_momentum above 0, "
                "or no weight would ever move. Set it in the search space."
            )

    def at(self, hyperparameters: spec.Hyperparameters) -> Self:
        settings = super().at(hyperparameters)
        sets_momentum = (
            hasattr(hyperparameters, "one_minus_momentum") and settings.one_minus_momentum
        )
        if sets_momentum and not (self.use_momentum or hasattr(hyperparameters, "use_momentum")):
            raise InputError(
                "one_minus_momentum has no effect without the hyperparameter use_momentum. "
                "Set that to true in the search space."
            )
        return settings

    @property
    def first_refresh(self) -> int:
        start = self.start_preconditioning_step
        return self.precondition_frequency if start == -1 else start

    def refreshes_roots(self, t: int) -> bool:
        """Returns whether update `t` (counted from 1) computes new inverse roots."""
        first = self.first_refresh
        return t == first or (t > first and t % self.precondition_frequency == 0)

    def corrections(self, t: int) -> tuple[float, float]:
        """Returns Adam's two bias corrections, as divisors."""
        return 1 - (1 - self.one_minus_beta1) ** t, 1 - (1 - self.one_minus_beta2) ** t

    def exponent(self, order: int) -> float:
        return -self.exponent_multiplier / (self.inv_root_override or 2 * order)

    def grafting(self, preconditioned: bool) -> str:
        """Returns the grafting type. Tensors too large to precondition always use Adam."""
        return self.grafting_type if preconditioned else "ADAM"

    def buffers(self, preconditioned: bool) -> list[str]:
        """Returns the names of the state tensors that have the same shape as their block."""
        needed = {
            "m": self.one_minus_beta1 < 1,
            "v": self.grafting(preconditioned) not in ("SGD", "NONE"),
            "momentum": self.use_momentum,
        }
        return [name for name in needed if needed[name]]

    def schedule(self, step_hint: int) -> schedules.Schedule:
        horizon = self.step_hint_factor * step_hint
        if not self.use_cosine_decay:
            return schedules.warmup_constant(horizon, self.warmup_factor)
        # Point 2 of the search space runs well past its horizon, and was tuned with the learning
        # rate rising again.
        return schedules.warmup_cosine(horizon, self.warmup_factor, rises_again=True)


# The entry competed under external tuning only. This is point 1 of its search space.
SELF_TUNING = ShampooSettings(
    learning_rate=0.0017486387539278373,
    one_minus_beta1=0.06733926164,
    one_minus_beta2=0.00448403102,
    weight_decay=0.08121616522670176,
    warmup_factor=0.02,
    dropout_rate=0.1,
)


def get_starting_point(steps: int) -> dict[str, int]:
    """For `algoeff compare`: 30 new sets of roots in a run, and blocks that a CPU can afford."""
    return {"precondition_frequency": max(steps // 30, 1), "max_preconditioner_dim": 512}
