"""Defining a workload from a plain module, and handing it to the functions that train."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from algorithmic_efficiency.errors import InputError

if TYPE_CHECKING:
    from algorithmic_efficiency.defined.definition import DefinedWorkload

# In --experiment_dir: the pickles of the workloads that have no file.
_SAVED = ".workloads"


def define_workload(
    model: Callable[..., Any],
    *,
    train: Any,
    validation: Any,
    test: Any = None,
    loss: str | Callable[..., Any],
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    metric: str = "loss",
    better: Literal["higher", "lower"] | None = None,
    target: float | None = None,
    batch_size: int = 64,
    steps: int = 1000,
    eval_period: int | None = None,
    eval_batch_size: int | None = None,
    name: str | None = None,
) -> "DefinedWorkload":
    """Defines a workload from a plain PyTorch or Flax module, its data and a loss.

    Assign the result to a variable in a file, and give the file's path as --workload. Or pass it
    to the functions of this API as `workload`, or among `workloads`.

    Args:
        model: A class or function that makes an `nn.Module` or a `flax.linen.Module`, which is
            called with a batch's inputs. Every argument needs a default. Those that are numbers,
            booleans, strings or None are the options that --workload_options can set.
        train: A pair of arrays `(inputs, targets)`, or a map-style dataset of such pairs. The
            inputs may be a tuple or a dict of arrays.
        validation: The same, for the split on which trials are compared.
        test: The same, if there is a test split.
        loss: "cross_entropy" or "binary_cross_entropy", which take logits and also log `accuracy`,
            or "mse" or "mae". Or a function of a batch's `(outputs, targets)` that returns their
            mean loss, or values for each example, or `(values, weights)`.
        metrics: More functions to log, by name. Each gets the `(outputs, targets)` of a whole
            split, and returns a number, or values whose mean is taken.
        metric: The validation metric that a target is for. A sweep takes it as `--metric`.
        better: "higher" or "lower". Needed if `metric` is one of `metrics`.
        target: The value of `metric` at which a trial ends. With None, it trains for all `steps`.
        batch_size: The training batch size, over all devices.
        steps: The budget, to which learning-rate schedules are fitted.
        eval_period: The steps between evaluations. By default, a twentieth of `steps`.
        eval_batch_size: The most examples to evaluate at once. By default, four training batches.
        name: The name in logs and reports. By default that of the file, or else of `model`.

    Raises:
        InputError: If an argument is not valid. The model and the loss are tried when a run starts.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from algorithmic_efficiency import api
        >>> def mlp(width=32):
        ...     return nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2))
        >>> x = torch.randn(1200, 2, generator=torch.Generator().manual_seed(0))
        >>> y = (x[:, 0] * x[:, 1] > 0).long()
        >>> xor = api.define_workload(
        ...     mlp, train=(x[:1000], y[:1000]), validation=(x[1000:], y[1000:]),
        ...     loss="cross_entropy", metric="accuracy", target=0.9,
        ... )
        >>> results = api.run(
        ...     submission_path="adamw", workload=xor, workload_options={"width": 64},
        ...     framework="pytorch", tuning_ruleset="self", rng_seed=0,
        ...     experiment_dir="runs", experiment_name="xor", quiet=True,
        ... )
        >>> results.trials[["workload", "status"]]
          workload   status
        0      mlp  reached
    """
    from algorithmic_efficiency.defined.definition import DefinedWorkload

    return DefinedWorkload(
        model=model,
        data={"train": train, "validation": validation} | ({} if test is None else {"test": test}),
        loss=loss,
        metrics=metrics or {},
        metric=metric,
        better=better,
        target=target,
        batch_size=batch_size,
        steps=steps,
        eval_period=eval_period,
        eval_batch_size=eval_batch_size,
        name=name,
    )


def is_defined(workload: Any) -> bool:
    from algorithmic_efficiency.defined.definition import DefinedWorkload

    return isinstance(workload, DefinedWorkload)


@contextlib.contextmanager
def in_this_process(workload: Any) -> Iterator[Any]:
    """Yields a value of --workload for a defined workload, and anything else as it is."""
    from algorithmic_efficiency.loading import workload_file

    if is_defined(workload):
        with workload_file.holding(workload) as key:
            yield key
    else:
        yield workload


def for_other_processes(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options with a path in place of each defined workload in `workload(s)`.

    Every function that starts trials in other processes calls this first. The paths are of pickles
    in `experiment_dir`, and mean the same as the objects wherever a workload is named.
    """
    from algorithmic_efficiency.loading import workload_file

    def saved(given: Any) -> Any:
        if isinstance(given, list | tuple):
            return list(map(saved, given))
        if not is_defined(given):
            return given
        if not isinstance(folder := options.get("experiment_dir"), str | Path) or not folder:
            raise InputError(f"experiment_dir is {folder!r:.80}. Give the path of a folder.")
        return workload_file.save(given, Path(folder, _SAVED))

    return {k: saved(v) if k in ("workload", "workloads") else v for k, v in options.items()}
