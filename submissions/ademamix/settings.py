"""AdEMAMix's hyperparameters, for both frameworks."""

import dataclasses
import math
from typing import Annotated, Any

from algorithmic_efficiency.submissions._shared.schedules import PLAIN
from algorithmic_efficiency.submissions._shared.settings import (
    AdamSettings,
    Beta,
    NotNegative,
    whole_number,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdEMAMixSettings(AdamSettings):
    # The decay of the slow momentum, and its weight relative to the fast one.
    beta3: Beta
    alpha: NotNegative
    alpha_warmup_steps: Annotated[int, whole_number(1)]
    beta3_warmup_steps: Annotated[int, whole_number(1)]

    def alpha_at(self, t: Any, xp: Any = PLAIN) -> Any:
        """Returns alpha after a linear warm-up from 0. If JAX traces `t`, `xp` is `jax.numpy`."""
        return self.alpha * xp.minimum(t / float(self.alpha_warmup_steps), 1)

    def beta3_at(self, t: Any, xp: Any = PLAIN) -> Any:
        """Returns a decay that rises from beta1 to beta3, with a half-life that grows linearly."""
        first, last = (-1 / math.log2(max(beta, 1e-8)) for beta in (self.beta1, self.beta3))
        progress = xp.minimum(t / float(self.beta3_warmup_steps), 1)
        return 0.5 ** (1 / (first + progress * (last - first)))


# The leaderboard's self-tuning entry. Its alpha and beta3 warm-ups are longer than any run.
SELF_TUNING = AdEMAMixSettings(
    learning_rate=2e-3,
    one_minus_beta1=0.2,
    beta2=0.995,
    beta3=0.9995,
    alpha=8,
    alpha_warmup_steps=500_000,
    beta3_warmup_steps=500_000,
    weight_decay=0.1,
    warmup_factor=0.02,
    grad_clip=0.5,
)


def get_starting_point(steps: int) -> dict[str, float]:
    """For `algoeff compare`: ramps that last the run, to a slow average over a tenth of it."""
    beta3 = round(1 - min(10 / steps, 0.1), 8)
    return {"alpha_warmup_steps": steps, "beta3_warmup_steps": steps, "beta3": beta3}
