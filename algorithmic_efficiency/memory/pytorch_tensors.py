"""A dispatch mode in which PyTorch allocates each operator's results and does not compute them.

PyTorch's fake tensors are no use here: submissions and DistributedDataParallel read values and
addresses, which those lack. Here small tensors that follow from known values, such as step counts,
are computed. Any other small tensor holds a value with which training goes on.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.memory.device import untouched_memory

_SMALL_BYTES = 2**16
# The system may refuse PyTorch's allocator more at once. Only its storages can be resized, though.
_HUGE_BYTES = 2**31
_MAX_READS = 100_000
# The operators with which code asks whether something has gone wrong.
_ANSWER_NO = {"any", "isnan", "isinf", "ne", "logical_not", "bitwise_not"}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    nbytes: int


class _Operator:
    """What an operator's schema says."""

    def __init__(self, function: Any) -> None:
        schema = function._schema
        self.name = schema.name.partition("::")[2]
        self.written = [
            (position, argument.name)
            for position, argument in enumerate(schema.arguments)
            if argument.alias_info is not None and argument.alias_info.is_write
        ]
        self.moves_no_data = (
            function.is_view
            or torch.Tag.inplace_view in function.tags
            or function.namespace == "profiler"
            or self.name in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
        )
        self.is_collective = function.namespace == "c10d"
        self.returns = len(schema.returns)
        self.is_in_place = bool(self.written) and all(r.alias_info for r in schema.returns)
        self.has_out = any(argument.is_out for argument in schema.arguments)
        # By the arguments' layouts: those of the results, or None if they depend on values.
        self.results: dict[Any, Any] = {}


class CountingMode(TorchDispatchMode):
    """Keeps `live_bytes`, and calls `on_growth` with it whenever it has grown."""

    def __init__(self, on_growth: Callable[[int], None]) -> None:
        super().__init__()
        self.live_bytes, self._on_growth = 0, on_growth
        # Both hold ids of storages. The second has those whose values were not computed.
        self._sizes: dict[int, tuple[int, Any]] = {}
        self._unknown: set[int] = set()
        self._operators: dict[Any, _Operator] = {}
        self._reads = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A sharded tensor comes back with its local part.
        if any(kind not in _PLAIN_TYPES for kind in types):
            return NotImplemented
        kwargs = kwargs or {}
        if (operator := self._operators.get(func)) is None:
            operator = self._operators[func] = _Operator(func)
        if operator.moves_no_data:
            result = func(*args, **kwargs)
            # The first is how a tensor from NumPy or from a list arrives.
            return self._counted(result) if operator.name in ("lift_fresh", "resize_") else result
        if operator.is_collective:
            return _communicate(func, operator, args, kwargs)
        inputs = list(_tensors((args, tuple(kwargs.values()))))
        if any(tensor.is_meta for tensor in inputs) or str(kwargs.get("device")) == "meta":
            return func(*args, **kwargs)
        is_known = not any(id(tensor.untyped_storage()) in self._unknown for tensor in inputs)
        if operator.is_in_place:
            return self._write(func, operator, args, kwargs, is_known)
        layouts = _result_layouts(func, operator, args, kwargs)
        if layouts is None:
            return self._compute_anyway(func, operator, args, kwargs, inputs)
        is_small = all(layout.nbytes <= _SMALL_BYTES for layout in _layouts(layouts))
        if is_known and is_small and _has_cpu_kernel(func):
            return self._counted(func(*args, **kwargs))
        return _mapped(lambda layout: self._allocate(layout, operator), layouts, _Layout)

    def _write(self, func: Any, operator: _Operator, args: Any, kwargs: Any, is_known: bool) -> Any:
        targets = [args[at] if at < len(args) else kwargs[name] for at, name in operator.written]
        tensors = list(_tensors(targets))
        if operator.has_out and (layouts := _result_layouts(func, operator, args, kwargs)):
            for tensor, layout in zip(tensors, _layouts(layouts), strict=False):
                if tensor.shape != layout.shape:
                    self._counted(tensor.resize_(layout.shape))
        if is_known and all(tensor.nbytes <= _SMALL_BYTES for tensor in tensors):
            return func(*args, **kwargs)
        for tensor in tensors:
            storage = tensor.untyped_storage()
            if id(storage) not in self._unknown:
                self._counted(tensor)
                self._unknown.add(id(storage))
                if storage.nbytes() <= _SMALL_BYTES:
                    _fill(tensor, operator)
        return (None, targets[0], tuple(targets))[min(operator.returns, 2)]

    def _compute_anyway(
        self, func: Any, operator: _Operator, args: Any, kwargs: Any, inputs: list[torch.Tensor]
    ) -> Any:
        """Runs an operator whose result depends on values, such as `item` or `nonzero`."""
        unknown = [tensor for tensor in inputs if id(tensor.untyped_storage()) in self._unknown]
        if unknown and operator.name in ("equal", "allclose"):
            return True
        self._reads += bool(unknown)
        if self._reads > _MAX_READS:
            raise InputError(
                f"It has read {_MAX_READS:,} values that a simulated device does not compute, as "
                "a loop does that waits for one of them to become small."
            )
        for tensor in unknown:
            if tensor.untyped_storage().nbytes() > _SMALL_BYTES:
                _fill(tensor, operator)
        result = self._counted(func(*args, **kwargs))
        if unknown:
            self._unknown.update(id(tensor.untyped_storage()) for tensor in _tensors([result]))
        return result

    def _allocate(self, layout: _Layout, operator: _Operator) -> torch.Tensor:
        if layout.nbytes < _HUGE_BYTES:
            tensor = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype)
        else:
            flat = torch.frombuffer(untouched_memory(layout.nbytes), dtype=torch.uint8)
            storage: Any = flat.untyped_storage()
            tensor = torch.empty(0, dtype=layout.dtype)
            tensor.set_(storage, 0, layout.shape, layout.strides)
        if layout.nbytes <= _SMALL_BYTES:
            _fill(tensor, operator)
        self._unknown.add(id(tensor.untyped_storage()))
        return self._counted(tensor)

    def _counted(self, result: Any) -> Any:
        for tensor in _tensors([result]):
            storage = tensor.untyped_storage()
            key, size = id(storage), storage.nbytes()
            before, watch = self._sizes.get(key) or (0, weakref.ref(storage, self._freeing(key)))
            self._sizes[key] = size, watch
            self.live_bytes += size - before
        self._on_growth(self.live_bytes)
        return result

    def _freeing(self, key: int) -> Callable[[Any], None]:
        def free(_: Any) -> None:
            self.live_bytes -= self._sizes.pop(key)[0]
            self._unknown.discard(key)

        return free


def _fill(tensor: torch.Tensor, operator: _Operator) -> None:
    """Gives a number that is finite and can divide, an index that exists, and a harmless answer."""
    if tensor.dtype == torch.bool:
        tensor.fill_(operator.name not in _ANSWER_NO)
    else:
        tensor.fill_(int(tensor.is_floating_point()))


def _has_cpu_kernel(func: Any) -> bool:
    return func is not torch.ops.aten._scaled_dot_product_efficient_attention.default


def _communicate(func: Any, operator: _Operator, args: Any, kwargs: Any) -> Any:
    """Calls the fake process group, which would copy large tensors and gives no future a value."""
    if operator.name != "allreduce_":
        return func(*_mapped(_emptied_if_large, args), **kwargs)
    done: Any = torch.futures.Future()
    done.set_result(args[0])
    bindings: Any = torch._C._distributed_c10d
    return args[0], bindings._create_work_from_future(done).boxed()


def _emptied_if_large(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.untyped_storage().nbytes() <= _SMALL_BYTES else tensor.new_empty(0)


def _result_layouts(func: Any, operator: _Operator, args: Any, kwargs: Any) -> Any:
    """Returns the results with a `_Layout` for each tensor. The meta kernels are slow to ask."""
    key = _key(args), tuple(kwargs), _key(tuple(kwargs.values()))
    if key not in operator.results:
        arguments = func._schema.arguments
        on_meta = {name: _mapped(_on_meta, value) for name, value in kwargs.items()}
        if any(argument.name == "device" and argument.kwarg_only for argument in arguments):
            on_meta["device"] = torch.device("meta")
        try:
            results = func(*_mapped(_on_meta, args), **on_meta)
        except RuntimeError:
            # It needs values. If the arguments are wrong instead, the real kernel will say so.
            results = None
        has_tensors = any(True for _ in _tensors([results]))
        operator.results[key] = _mapped(_layout_of, results) if has_tensors else None
    return operator.results[key]


def _key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    # With the type, since 1 and 1.0 give results of different types.
    return None if isinstance(value, torch.Generator) else (type(value), value)


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _layout_of(tensor: torch.Tensor) -> _Layout:
    size = tensor.untyped_storage().nbytes()
    return _Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype, size)


def _mapped(function: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list | tuple):
        items = [_mapped(function, item, kind) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _found(values: Any, kind: type) -> Iterator[Any]:
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, list | tuple):
            yield from _found(value, kind)


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    return _found(values, torch.Tensor)


def _layouts(results: Any) -> Iterator[_Layout]:
    return _found([results], _Layout)
