"""Shampoo as a PyTorch optimizer that shards its blocks across the ranks.

Each rank concatenates its blocks into one flat tensor, grouped by shape. Elementwise work is then
one operation on that tensor, and matrix work is one batched product for each shape.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from algorithmic_efficiency.errors import DivergedError
from algorithmic_efficiency.submissions._shared.pytorch_training import world_size

from . import blocks
from .settings import DTYPE_NAMES, NORM_EPSILON, ShampooSettings

# Not `__name__`, which depends on how the folder is imported.
_log = logging.getLogger("algorithmic_efficiency.submissions.shampoo")


class _Layout:
    """Where the blocks of a parameter group lie in each rank's flat tensor."""

    def __init__(self, params: Sequence[torch.Tensor], settings: ShampooSettings) -> None:
        self.dtype: torch.dtype = getattr(torch, DTYPE_NAMES[settings.communication_dtype])
        regions = blocks.cut([param.shape for param in params], settings.max_preconditioner_dim)
        every = blocks.single_blocks(regions)
        owners = blocks.owners(every, world_size(), self.dtype.itemsize)
        batches = [
            blocks.batched(b for b, owner in zip(every, owners, strict=True) if owner == rank)
            for rank in range(world_size())
        ]
        rank = dist.get_rank() if world_size() > 1 else 0
        self.by_rank = [[block for batch in owned for block in batch] for owned in batches]
        self.sizes_by_rank = [[block.size for block in owned] for owned in self.by_rank]
        self.own = self.by_rank[rank]
        self.batch_shapes = [(len(batch), *batch[0].block_shape) for batch in batches[rank]]
        self.batch_sizes = [math.prod(shape) for shape in self.batch_shapes]

    def pack(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat([_piece(tensors, block).reshape(-1) for block in self.own])

    def batches(self, flat: torch.Tensor) -> list[torch.Tensor]:
        """Returns views of `flat`, each with a first axis that runs over blocks."""
        parts = flat.split_with_sizes(self.batch_sizes)
        return [part.view(shape) for part, shape in zip(parts, self.batch_shapes, strict=True)]

    def exchange(self, flat: torch.Tensor, params: Sequence[torch.Tensor], *, add: bool) -> None:
        """Copies or adds every rank's `flat` to its blocks of the parameters."""
        # A single process rounds as well, so that the number of ranks changes nothing.
        slots = [flat.to(self.dtype)]
        if (ranks := len(self.by_rank)) > 1:
            slot_size = max(map(sum, self.sizes_by_rank))
            padded = torch.nn.functional.pad(slots[0], (0, slot_size - len(flat)))
            slots = list(padded.new_empty(ranks, slot_size))
            dist.all_gather(slots, padded)
        targets, sources = [], []
        for slot, owned, sizes in zip(slots, self.by_rank, self.sizes_by_rank, strict=True):
            for block, part in zip(owned, slot[: sum(sizes)].split_with_sizes(sizes), strict=True):
                if params[block.tensor].grad is not None:
                    targets.append(_piece(params, block))
                    sources.append(part.view_as(targets[-1]))
        if targets:
            (torch._foreach_add_ if add else torch._foreach_copy_)(targets, sources)


def _piece(tensors: Sequence[torch.Tensor], block: blocks.Region) -> torch.Tensor:
    tensor = tensors[block.tensor]
    if block.block_shape == block.merged_shape:
        return tensor
    return tensor.view(block.merged_shape)[block.slices]


class Shampoo(torch.optim.Optimizer):
    """Every rank must hold the same gradients. Each keeps the state of its own blocks only."""

    def __init__(self, params: Iterable[torch.Tensor], settings: ShampooSettings) -> None:
        kinds: dict[bool, list[torch.Tensor]] = {}
        for param in params:
            if param.requires_grad:
                kinds.setdefault(blocks.is_preconditioned(param.shape), []).append(param)
        groups = [{"params": members, "preconditioned": kind} for kind, members in kinds.items()]
        super().__init__(groups, {"lr": settings.learning_rate, "step": 0})
        self.settings = settings
        self._layouts = [_Layout(group["params"], settings) for group in self.param_groups]
        for group, layout in zip(self.param_groups, self._layouts, strict=True):
            # The state spans a group. As in torch.optim.LBFGS, its first parameter holds it.
            self.state[group["params"][0]] = self._new_state(group, layout)

    def _new_state(self, group: dict[str, Any], layout: _Layout) -> dict[str, Any]:
        like = group["params"][0]
        buffers = self.settings.buffers(group["preconditioned"])
        state = {name: like.new_zeros(sum(layout.batch_sizes)) for name in buffers}
        if group["preconditioned"]:
            # Both are indexed by batch, then by axis.
            state["factors"] = [
                [like.new_zeros(count, length, length) for length in block_shape]
                for count, *block_shape in layout.batch_shapes
            ]
            state["roots"] = [
                [torch.diag_embed(like.new_ones(count, length)) for length in block_shape]
                for count, *block_shape in layout.batch_shapes
            ]
        return state

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group, layout in zip(self.param_groups, self._layouts, strict=True):
            group["step"] += 1
            self._step_group(group, layout, self.state[group["params"][0]])

    def _step_group(self, group: dict[str, Any], layout: _Layout, state: dict[str, Any]) -> None:
        settings, params = self.settings, group["params"]
        # A tensor without a gradient stays in its batch, as zeros, and `exchange` leaves it alone.
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in params]
        empty = params[0].new_empty(0)
        grad = layout.pack(grads) if layout.own else empty
        if group["preconditioned"]:
            self._update_factors(state, layout.batches(grad))
            if settings.refreshes_roots(group["step"]):
                self._refresh_roots(state, group["step"], grad.device)
        direction = self._direction(group, layout, state, grad)

        weights = layout.pack(params) if layout.own else empty
        direction.add_(weights, alpha=settings.weight_decay)
        if settings.use_momentum:
            state["momentum"].lerp_(direction, settings.one_minus_momentum)
            direction.lerp_(state["momentum"], 1 - settings.one_minus_momentum)
        if settings.communicate_params:
            layout.exchange(weights.sub_(direction, alpha=group["lr"]), params, add=False)
        else:
            layout.exchange(direction.mul_(-group["lr"]), params, add=True)

    def _update_factors(self, state: dict[str, Any], grads: list[torch.Tensor]) -> None:
        weight = self.settings.one_minus_beta2
        for grad, factors in zip(grads, state["factors"], strict=True):
            for axis, factor in enumerate(factors, 1):
                rows = grad.movedim(axis, 1).reshape(*factor.shape[:2], -1)
                factor.baddbmm_(rows, rows.mT, beta=1 - weight, alpha=weight)

    def _refresh_roots(self, state: dict[str, Any], t: int, device: torch.device) -> None:
        _, correction = self.settings.corrections(t)
        finite = True
        for factors, roots in zip(state["factors"], state["roots"], strict=True):
            exponent = self.settings.exponent(len(factors))
            for factor, root in zip(factors, roots, strict=True):
                corrected = factor / correction
                finite = finite and bool(corrected.isfinite().all())
                if finite:
                    _replace_roots(root, corrected, exponent, self.settings.epsilon)
                    finite = bool(root.isfinite().all())
        if world_size() > 1:
            # If the block's owner raised alone, the other ranks would wait for it for ever.
            all_finite = torch.tensor(int(finite), device=device)
            dist.all_reduce(all_finite, dist.ReduceOp.MIN)
            finite = bool(all_finite)
        if not finite:
            raise DivergedError(f"A Shampoo factor or its root is not finite at update {t}.")

    def _direction(
        self, group: dict[str, Any], layout: _Layout, state: dict[str, Any], grad: torch.Tensor
    ) -> torch.Tensor:
        """Returns the update direction, before weight decay and momentum. Overwrites `grad`."""
        settings = self.settings
        grafting = settings.grafting(group["preconditioned"])
        correction1, correction2 = settings.corrections(group["step"])
        if "v" in state:
            scaled = grad
            if settings.use_normalized_grafting:
                scaled = grad.clone()
                for batch in layout.batches(scaled):
                    batch.div_(_norms(batch) + NORM_EPSILON)
            if grafting == "ADAGRAD":
                state["v"].addcmul_(scaled, scaled)
            else:
                weight = settings.one_minus_beta2
                state["v"].mul_(1 - weight).addcmul_(scaled, scaled, value=weight)

        filtered = grad
        if "m" in state:
            state["m"].lerp_(grad, settings.one_minus_beta1)
            beta1 = 1 - settings.one_minus_beta1
            filtered.lerp_(state["m"], beta1 if settings.use_nadam else 1).div_(correction1)

        direction = filtered
        if "v" in state:
            scale = state["v"].div(correction2 if grafting == "ADAM" else 1).sqrt_()
            direction = torch.div(filtered, scale.add_(settings.grafting_epsilon), out=scale)
        if not group["preconditioned"] or group["step"] < settings.first_refresh:
            return direction

        batches = layout.batches(filtered), layout.batches(direction), state["roots"]
        for shampoo, graft, roots in zip(*batches, strict=True):
            # Each product moves the axis it has used to the end, so they finish in order.
            for root in roots:
                shampoo = torch.bmm(shampoo.reshape(*root.shape[:2], -1).mT, root)
            shampoo = shampoo.view_as(graft)
            if grafting == "NONE":
                graft.copy_(shampoo)
            else:
                torch.mul(shampoo, _norms(graft) / (_norms(shampoo) + NORM_EPSILON), out=graft)
        return direction


def _norms(batch: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(batch, dim=tuple(range(1, batch.ndim)), keepdim=True)


def _replace_roots(
    roots: torch.Tensor, factors: torch.Tensor, exponent: float, epsilon: float
) -> None:
    if factors.is_mps:
        # MPS has no float64, and not every version of it has eigh.
        factors = factors.cpu()
    try:
        roots.copy_(_power(factors, exponent, epsilon))
    except torch.linalg.LinAlgError:
        for root, factor in zip(roots, factors, strict=True):
            try:
                root.copy_(_power(factor.double(), exponent, epsilon).to(root.dtype))
            except torch.linalg.LinAlgError:
                _log.warning("Shampoo could not decompose a factor, and kept its last root.")


def _power(matrices: torch.Tensor, exponent: float, epsilon: float) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    values = values - values.amin(-1, keepdim=True).clamp(max=0) + epsilon
    return (vectors * values.pow(exponent).unsqueeze(-2)) @ vectors.mT
