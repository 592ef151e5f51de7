"""Shampoo's update of ogbg's parameters in PyTorch, against a loop over its blocks.

    python -m benchmarks.shampoo_speed

The time is that of an update between two refreshes of the roots, on one thread. The limit is the
time of its matrix products alone, at the rate of one large product.
"""

import copy
import dataclasses
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.submissions.shampoo import blocks
from algorithmic_efficiency.submissions.shampoo.pytorch_optimizer import Shampoo
from algorithmic_efficiency.submissions.shampoo.settings import SELF_TUNING, ShampooSettings
from benchmarks.generated import generated_molecules
from benchmarks.timing import cpu_seconds
from tests.harness import key, make_workload


class BlockLoop:
    """The same update with Adam grafting, from the first refresh on, while the roots are 1."""

    def __init__(self, params: list[Any], settings: ShampooSettings, t: int) -> None:
        self._settings, self._t, self._blocks = settings, t, []
        regions = blocks.cut([param.shape for param in params], settings.max_preconditioner_dim)
        for block in blocks.single_blocks(regions):
            param = params[block.tensor]
            weights, grad = (
                x.view(block.merged_shape)[block.slices] for x in (param.data, param.grad)
            )
            moments = torch.zeros_like(grad), torch.zeros_like(grad)
            factors = [torch.zeros(length, length) for length in grad.shape]
            self._blocks.append((weights, grad, *moments, factors, [*map(torch.eye, grad.shape)]))

    def step(self) -> None:
        self._t += 1
        s, (correction1, correction2) = self._settings, self._settings.corrections(self._t)
        for weights, grad, m, v, factors, roots in self._blocks:
            for axis, factor in enumerate(factors):
                others = [other for other in range(grad.ndim) if other != axis]
                factor.lerp_(torch.tensordot(grad, grad, (others, others)), s.one_minus_beta2)
            v.lerp_(grad * grad, s.one_minus_beta2)
            m.lerp_(grad, s.one_minus_beta1)
            direction = ahead = m.lerp(grad, s.one_minus_beta1) / correction1
            graft = ahead / ((v / correction2).sqrt() + s.grafting_epsilon)
            for root in roots:
                direction = torch.tensordot(direction, root, ([0], [0]))
            direction *= graft.norm() / direction.norm()
            weights -= s.learning_rate * (direction + s.weight_decay * weights)


def compare(name: str, max_dim: int) -> tuple[str, ...]:
    workload = make_workload(name, "pytorch", generated_molecules(8))
    params = list(workload.init_model_fn(key(workload))[0].parameters())
    twins = copy.deepcopy(params)
    for param, twin in zip(params, twins, strict=True):
        param.grad = twin.grad = torch.randn_like(param)
    settings = dataclasses.replace(SELF_TUNING, max_preconditioner_dim=max_dim)
    ours, plain = Shampoo(params, settings), BlockLoop(twins, settings, settings.first_refresh)
    for group in ours.param_groups:
        group["step"] = settings.first_refresh
    plain_s, ours_s = cpu_seconds(plain.step, 7), cpu_seconds(ours.step, 7)
    torch.testing.assert_close(params, twins, rtol=1e-3, atol=1e-4)
    with FlopCounterMode(display=False) as counter:
        plain.step()
    matrix = torch.randn(2048, 2048)
    limit_s = counter.get_total_flops() / (2 * 2048**3) * cpu_seconds(lambda: matrix @ matrix)
    times = (f"{1e3 * seconds:.1f} ms" for seconds in (plain_s, ours_s, limit_s))
    return name, str(max_dim), *times, f"{plain_s / ours_s:.2f}", f"{plain_s / limit_s:.2f}"


def main() -> None:
    torch.set_num_threads(1)
    rows = [compare(*case) for case in (("ogbg", 1024), ("ogbg", 128), ("ogbg_mini", 1024))]
    header = ("parameters", "block size", "a loop", "ours", "limit", "ratio", "ratio at the limit")
    print(terminal.table(header, rows))


if __name__ == "__main__":
    main()
