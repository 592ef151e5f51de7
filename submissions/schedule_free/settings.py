"""Schedule-Free AdamW's hyperparameters and batch sizes, for both frameworks."""

import dataclasses
from typing import Annotated, ClassVar

from algorithmic_efficiency.submissions._shared.settings import (
    Beta,
    Fraction,
    NotNegative,
    Positive,
    Settings,
    Switch,
    number,
    one_of,
    optional,
)

# Far above any use, and low enough that the weights of the average stay finite and above 0.
_POWER = number("from 0 to 10", lambda value: 0 <= value <= 10)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleFreeSettings(Settings):
    batch_sizes: ClassVar = {
        "fastmri": 16,
        "librispeech_conformer": 224,
        "librispeech_deepspeech": 128,
    }

    # v1 is the competition entry, and v2 its authors' revision.
    version: Annotated[str, one_of("v1", "v2")] = "v2"
    learning_rate: NotNegative
    # Must be below 1: the PyTorch version recovers x from y, and at 1, y equals z.
    one_minus_beta1: Beta
    beta2: Beta
    weight_decay: NotNegative
    warmup_factor: Fraction
    epsilon: Positive = 1e-8
    # Step t, with learning rate lr, has the weight t^r * lr^weight_lr_power in the average.
    # None means 0.75 in v1, and 0 in v2.
    r: Annotated[float | None, optional(_POWER)] = None
    weight_lr_power: Annotated[float, _POWER] = 2.0
    # Whether to restart at half the learning rate when validation has not improved.
    restarts: Switch = False


SELF_TUNING = ScheduleFreeSettings(
    learning_rate=0.0025,
    one_minus_beta1=0.1,
    beta2=0.9955159689799007,
    weight_decay=0.08121616522670176,
    warmup_factor=0.02,
    label_smoothing=0.2,
)
