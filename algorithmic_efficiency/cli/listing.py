"""`algoeff list`: the workloads, with their targets and budgets, and the bundled algorithms."""

import ast
import dataclasses

from algorithmic_efficiency import rules
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.workload_spec import WorkloadSpec

_HEADER = ("workload", "validation target", "budget", "what it is")


def describe_everything() -> str:
    """Returns tables of the workloads, their options, and the bundled algorithms."""
    rows, options = [], {}
    for spec in registry.workloads().values():
        rows.append(_row(spec))
        options[spec.base] = ", ".join([*dataclasses.asdict(spec.model), "step_hint"])
    algorithms = [
        (name, (ast.get_docstring(ast.parse((path / "__init__.py").read_bytes())) or "-"))
        for name, path in registry.algorithms().items()
    ]
    tables = (
        terminal.table(_HEADER, rows),
        terminal.table(("family", "--workload_options"), options.items()),
        terminal.table(("algorithm", "what it is"), [(n, d.split("\n")[0]) for n, d in algorithms]),
        "Any other optimizer runs by its name, such as torch.optim:RAdam or optax:lion.",
    )
    return "\n\n".join(tables)


def describe_workload(text: str) -> str:
    """Returns the row of the workload that --workload names, and its options' defaults."""
    spec = registry.workload(text)
    defaults = [(name, str(value)) for name, value in dataclasses.asdict(spec.model).items()]
    options = terminal.table(("--workload_options", "default"), defaults)
    return terminal.table(_HEADER, [_row(spec)]) + (f"\n\n{options}" if defaults else "")


def _row(spec: WorkloadSpec) -> tuple[str, str, str, str]:
    target = budget = "(none yet)"
    if goal := spec.custom_goal or rules.default_goal(spec.name):
        budget = f"{goal.budget_steps} steps" if goal.budget_steps else f"{goal.budget_s} s"
        value = goal.validation_target
        target = f"{goal.metric} {'(yours)' if value is None else value}"
    return spec.name, target, budget, spec.summary
