"""`algoeff list`: the workloads, with their targets and budgets, and the bundled algorithms."""

import ast
import dataclasses

from algorithmic_efficiency import rules
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import registry


def describe_everything() -> str:
    """Returns tables of the workloads, their options, and the bundled algorithms."""
    rows, options = [], {}
    for spec in registry.workloads().values():
        target = budget = "(none yet)"
        if goal := spec.custom_goal or rules.default_goal(spec.name):
            budget = f"{goal.budget_steps} steps" if goal.budget_steps else f"{goal.budget_s} s"
            target = f"{goal.metric} {goal.validation_target or '(yours)'}"
        rows.append((spec.name, target, budget, spec.summary))
        fields = dataclasses.asdict(spec.model)
        settable = [name for name, value in fields.items() if type(value) not in (bool, float)]
        options[spec.base] = ", ".join([*settable, "step_hint"])
    algorithms = [
        (name, (ast.get_docstring(ast.parse((path / "__init__.py").read_bytes())) or "-"))
        for name, path in registry.algorithms().items()
    ]
    tables = (
        terminal.table(("workload", "validation target", "budget", "what it is"), rows),
        terminal.table(("family", "--workload_options"), options.items()),
        terminal.table(("algorithm", "what it is"), [(n, d.split("\n")[0]) for n, d in algorithms]),
    )
    return "\n\n".join(tables)
