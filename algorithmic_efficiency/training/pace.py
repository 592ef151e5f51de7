"""Whether a trial is on course to take its step hint's steps within a budget in seconds."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from algorithmic_efficiency.training.resolved_rules import ResolvedRules


def describe_shortfall(
    rules: ResolvedRules, rows: Sequence[Mapping[str, float]], hardware: Mapping[str, Any]
) -> str | None:
    """Returns a warning if the budget will end in mid-schedule on hardware it was not made for.

    Args:
        rules: The trial's rules.
        rows: Its evaluations so far. The time before the first, which compiles, sets no pace.
        hardware: Has the trial's `gpu_model_name` and `gpu_count`.
    """
    version, budget, hint = rules.version, rules.budget, rules.goal.step_hint
    if budget.counts_steps or len(rows) < 2 or not version.is_official:
        return None
    count, model = version.hardware
    if hardware.get("gpu_count") == count and model in (hardware.get("gpu_model_name") or ""):
        return None
    first, last = rows[0], rows[-1]
    if last["global_step"] <= first["global_step"]:
        return None
    step_s = (last["score"] - first["score"]) / (last["global_step"] - first["global_step"])
    needed_s = last["score"] + (hint - last["global_step"]) * step_s
    if needed_s <= budget.seconds:
        return None
    reached = last["global_step"] + (budget.seconds - last["score"]) / step_s
    scale = math.ceil(10 * rules.budget_scale * needed_s / budget.seconds) / 10
    return (
        f"At {step_s:.3g} s a step, the budget of {budget.seconds:,.0f} s ends near step "
        f"{reached:,.0f}, and schedules are fitted to the step hint of {hint:,}. The budgets of "
        f"{version.name} are for {count} x {model}. To get that far here, start again with "
        f"--budget_scale={scale:g}."
    )
