"""Sound submissions that are quick to run, with places to put faults in, and reading a report."""

import json
import re
import textwrap

from tests.harness import write_submission
from tests.support import algoeff

# Plain SGD. A fault may change `rate` before the update, or `params` after it.
_STEPS = {
    "jax": "params = descend(workload, params, batch, rng, rate)",
    "pmap": "params = descend(workload, params, batch, jax.random.split(rng, 2), rate)",
    "pytorch": "descend(workload, params, batch, rng, rate)",
}
_LOSS = """
def mean_loss(params, workload, batch, rng):
    logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
    losses = workload.loss_fn(batch["targets"], logits)
    return losses["summed"] / losses["n_valid_examples"]
"""
_JAX = """
import functools, jax
@functools.partial({})
def descend(workload, params, batch, rng, rate):
    grads = jax.grad(mean_loss)(params, workload, batch, rng)
    return jax.tree.map(lambda p, g: p - rate * g, params, grads)
"""
_DESCEND = {
    "jax": _JAX.format("jax.jit, static_argnums=0"),
    # With no psum, so the devices drift apart.
    "pmap": _JAX.format("jax.pmap, static_broadcasted_argnums=0, in_axes=(None, 0, 0, 0, None)"),
    "pytorch": """
import torch
def descend(workload, params, batch, rng, rate):
    params.zero_grad()
    mean_loss(params, workload, batch, rng).backward()
    for p in params.parameters():
        p.data -= rate * p.grad
""",
}


def write(folder, style, before="", after="", extra="", space=None):
    step = ["rate = 0.1", textwrap.dedent(before), _STEPS[style], textwrap.dedent(after)]
    if space is not None:
        (folder / "tuning_search_space.json").write_text(json.dumps([space]))
    return write_submission(
        folder, "\n".join(step), extra=_LOSS + _DESCEND[style] + textwrap.dedent(extra)
    )


class Report:
    """`algoeff check` of one framework. `report[name]` is the text of that check's line."""

    def __init__(self, path, *flags, status=1, **options):
        done = algoeff("check", f"--submission_path={path}", *flags, status=status, **options)
        self.output = done.output
        assert "Traceback" not in self.output, self.output
        self.lines = re.findall(r"^  (ok|FINDING|not checked) +(.{17})(.*)$", self.output, re.M)

    def having(self, status):
        return {name.strip() for given, name, _ in self.lines if given == status}

    def __getitem__(self, check):
        (text,) = [text for _, name, text in self.lines if name.strip() == check]
        return text

    def expect(self, findings=(), not_checked=()):
        """Every other check has passed."""
        assert self.lines, self.output
        assert self.having("FINDING") == set(findings), self.output
        assert self.having("not checked") == set(not_checked), self.output
