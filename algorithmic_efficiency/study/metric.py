"""The column of the logs by which trials of fixed length are compared."""

from typing import NamedTuple

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import goal as goals
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.training.resolved_rules import ResolvedRules


class Metric(NamedTuple):
    column: str
    # 1 if higher is better, and else -1.
    sign: int


def choose(flag: str | None, rules: ResolvedRules) -> Metric:
    """Returns what --metric names, which is by default the workload's validation loss."""
    loss = "ctc_loss" if rules.spec.loss_type == LossType.CTC_LOSS else "loss"
    column = flag or f"validation/{loss}"
    if (name := column.partition("/")[2]) == rules.goal.metric:
        return Metric(column, rules.goal.sign)
    if name.rpartition("_")[2] not in goals.FALLING + goals.RISING:
        raise InputError(
            f"--metric is {column!r}, which is neither the workload's own metric, "
            f"{rules.goal.metric}, nor a name such as loss that says which way is better."
        )
    return Metric(column, 1 if goals.higher_is_better(name) else -1)


def not_logged(metric: Metric, workload: str, logged: list[str]) -> InputError:
    return InputError(
        f"{workload} does not log {metric.column}. Run the command again with --metric set to one "
        f"of {', '.join(name for name in logged if '/' in name)}. The trials are kept."
    )
