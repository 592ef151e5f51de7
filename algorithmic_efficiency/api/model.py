"""Trained weights: loading them, rebuilding the model with them, and exporting them.

The functions import what they need when they are called, so that importing `api` stays quick.
"""

import contextlib
import dataclasses
import numbers
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from algorithmic_efficiency.api import workloads
from algorithmic_efficiency.config import FRAMEWORKS, RunConfig
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io import files, json_files
from algorithmic_efficiency.results import layout

if TYPE_CHECKING:
    from algorithmic_efficiency.defined.definition import DefinedWorkload

PathLike = str | os.PathLike[str]


def load_model(
    trial_dir: PathLike,
    step: int | None = None,
    *,
    workload: "PathLike | DefinedWorkload | None" = None,
    data_dir: PathLike | None = None,
) -> dict[str, Any]:
    """Returns the weights that a trial evaluated, under their names.

    These are the weights after `prepare_for_eval`, such as Schedule-Free's average. Reading them
    needs neither the data nor the submission. The exception is a PyTorch checkpoint of release 0.1,
    which has no names: the model is rebuilt to get them, as `build_model` does it.

    Args:
        trial_dir: A trial's folder, such as `runs/adamw/mnist_mini_pytorch/trial_1`.
        step: The `global_step` of an evaluation. By default, that of the last one.
        workload: As for `build_model`. Only used for a PyTorch checkpoint of release 0.1.
        data_dir: As for `build_model`. Only used for a PyTorch checkpoint of release 0.1.

    Returns:
        For PyTorch, a state dict of CPU tensors for `load_state_dict` on the plain module, without
        the prefixes of DistributedDataParallel and torch.compile. For JAX, the Flax variables for
        `apply`, as NumPy arrays: `params`, and `batch_stats` if the model has batch norm.

    Raises:
        InputError: If no checkpoint holds that evaluation's weights. It lists the steps that do.

    Example:
        >>> from algorithmic_efficiency import api
        >>> _ = api.run(submission_path="nadamw", workload="mnist_mini", framework="pytorch",
        ...             tuning_ruleset="self", max_global_steps=2, experiment_dir="runs",
        ...             experiment_name="nadamw", quiet=True)
        >>> weights = api.load_model("runs/nadamw/mnist_mini_pytorch/trial_1")
        >>> list(weights)
        ['net.layer1.weight', 'net.layer1.bias', 'net.layer2.weight', 'net.layer2.bias']
    """
    return _Trial(trial_dir, step, workload, data_dir).weights()


def build_model(
    trial_dir: PathLike,
    step: int | None = None,
    *,
    workload: "PathLike | DefinedWorkload | None" = None,
    data_dir: PathLike | None = None,
) -> Any:
    """Returns a trial's model with the weights that it evaluated.

    This opens the workload's data, which decides sizes such as the number of outputs.

    Args:
        trial_dir: A trial's folder.
        step: The `global_step` of an evaluation. By default, that of the last one.
        workload: The file or folder of your own workload, if it has moved or release 0.1 ran the
            trial. Or the result of `define_workload`, if `api.run` was given that.
        data_dir: The folder with the prepared data, if it is not the trial's `--data_dir`.

    Returns:
        For PyTorch, the `nn.Module`, on the CPU and in eval mode. For JAX, the Flax module, bound
        to its variables; `unbind()` separates the two. Call either with a batch's `inputs` and a
        dropout rate of 0. The module of a defined workload is yours, and is called as you wrote it.

    Raises:
        InputError: As `load_model` does, or if the workload's code has changed or is missing.

    Example:
        >>> import torch
        >>> from algorithmic_efficiency import api
        >>> _ = api.run(submission_path="nadamw", workload="mnist_mini", framework="pytorch",
        ...             tuning_ruleset="self", max_global_steps=2, experiment_dir="runs",
        ...             experiment_name="nadamw", quiet=True)
        >>> model = api.build_model("runs/nadamw/mnist_mini_pytorch/trial_1")
        >>> model(torch.zeros(5, 28, 28, 1), 0.0).shape
        torch.Size([5, 10])
    """
    trial = _Trial(trial_dir, step, workload, data_dir)
    if trial.framework == "jax":
        from algorithmic_efficiency.backends.jax import weights as jax_weights

        return jax_weights.bind(trial.untrained_model(), trial.weights())
    from algorithmic_efficiency.backends.pytorch import weights as pytorch_weights

    model = trial.untrained_model()
    return pytorch_weights.load_into(model, trial.pytorch_weights(model))


def export_model(
    trial_dir: PathLike,
    path: PathLike,
    step: int | None = None,
    *,
    workload: "PathLike | DefinedWorkload | None" = None,
    data_dir: PathLike | None = None,
) -> Path:
    """Writes the result of `load_model` to a safetensors file, and returns the file's path.

    PyTorch's names stay as they are, and a tied weight is written under each of its names. Flax's
    nested names are joined with "/", as in `params/Dense_0/kernel`. The file's metadata has the
    workload and the step.

    Args:
        trial_dir: A trial's folder.
        path: The file to write. An existing one is replaced.
        step: The `global_step` of an evaluation. By default, that of the last one.
        workload: As for `load_model`.
        data_dir: As for `load_model`.

    Example:
        >>> from safetensors.torch import load_file
        >>> from algorithmic_efficiency import api
        >>> _ = api.run(submission_path="nadamw", workload="mnist_mini", framework="pytorch",
        ...             tuning_ruleset="self", max_global_steps=2, experiment_dir="runs",
        ...             experiment_name="nadamw", quiet=True)
        >>> path = api.export_model("runs/nadamw/mnist_mini_pytorch/trial_1", "mnist.safetensors")
        >>> load_file(path)["net.layer2.bias"].shape
        torch.Size([10])
    """
    trial = _Trial(trial_dir, step, workload, data_dir)
    target = _as_path("path", path)
    metadata = {"workload": trial.workload_name, "global_step": str(trial.step)}
    if trial.framework == "jax":
        from algorithmic_efficiency.backends.jax import weights as jax_weights

        content = jax_weights.to_safetensors(trial.weights(), metadata)
    else:
        from algorithmic_efficiency.backends.pytorch import weights as pytorch_weights

        content = pytorch_weights.to_safetensors(trial.weights(), metadata)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(target) as file:
            file.write(content)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {target}: {error}. Give another file name.") from None
    return target


@dataclasses.dataclass(frozen=True)
class _Flags:
    """The flags that decide which model a trial trains."""

    framework: str
    workload: str
    workload_options: list[str]
    data_dir: str
    librispeech_tokenizer_vocab_path: str
    benchmark_version: str | None


@dataclasses.dataclass(frozen=True)
class _Metadata:
    jax_layout: str | None
    device_count: int
    # Only for a user's own workload, and not in release 0.1.
    workload_path: str | None = None


class _Trial:
    """A trial's records, and the evaluation whose weights are wanted."""

    def __init__(
        self,
        trial_dir: PathLike,
        step: int | None,
        workload: "PathLike | DefinedWorkload | None",
        data_dir: PathLike | None,
    ) -> None:
        from algorithmic_efficiency.checkpoint import evaluated
        from algorithmic_efficiency.results import summary

        if isinstance(step, bool) or not isinstance(step, numbers.Integral | None):
            raise InputError(f"step is {step!r}. Give a whole number, or None for the last one.")
        folder = self._folder = _as_path("trial_dir", trial_dir)
        found = summary.read(folder)
        if found is None:
            raise _not_a_trial(folder)
        self._workload_hash = found.identity.get("workload_hash")
        # The newest launch knows best where the data and the code are.
        launches = reversed(range(found.launches))
        launch = next((n for n in launches if (folder / layout.metadata_name(n)).exists()), 0)
        self._flags = json_files.read(folder / layout.flags_name(launch), _Flags, limit_mib=16)
        self._metadata = json_files.read(folder / layout.metadata_name(launch), _Metadata)
        is_named = workload is not None and not workloads.is_defined(workload)
        self._given_workload = str(_as_path("workload", workload)) if is_named else workload
        self._given_data_dir = None if data_dir is None else str(_as_path("data_dir", data_dir))

        self.framework = self._flags.framework
        self.workload_name = found.identity.get("workload", self._flags.workload)
        self.step = evaluated.choose_step(folder, None if step is None else int(step))
        require_extra(self.framework, f"Loading {folder}", *FRAMEWORKS[self.framework])

    def weights(self) -> dict[str, Any]:
        return self._jax_variables() if self.framework == "jax" else self.pytorch_weights()

    def pytorch_weights(self, model: Any = None) -> dict[str, Any]:
        """Returns the state dict. `model` gives the names if the checkpoint has none."""
        from algorithmic_efficiency.backends.pytorch import weights
        from algorithmic_efficiency.checkpoint import evaluated

        with evaluated.open_ranks(self._folder, self.step) as ranks:
            if ranks[0].state_dict is not None:
                return weights.read(ranks, lambda saved: saved.state_dict)
            tensors = weights.read(ranks, evaluated.module_tensors)
        return weights.name_by_position(tensors, self.untrained_model() if model is None else model)

    def _jax_variables(self) -> dict[str, Any]:
        from algorithmic_efficiency.backends.jax import weights
        from algorithmic_efficiency.checkpoint import evaluated
        from algorithmic_efficiency.compat import pmap

        with evaluated.open_ranks(self._folder, self.step) as ranks:
            params = weights.read(ranks, "params", self._metadata.device_count)
            model_state = weights.read(ranks, "model_state", self._metadata.device_count)
        if self._metadata.jax_layout == "pmap":
            params, model_state = pmap.without_device_axis(params, model_state)
        return {"params": params, **(model_state or {})}

    def untrained_model(self) -> Any:
        """Builds the workload's model as a single process would, and starts no process group."""
        from algorithmic_efficiency.distributed.topology import Topology
        from algorithmic_efficiency.loading import registry
        from algorithmic_efficiency.training import context, resolved_rules

        with contextlib.ExitStack() as stack:
            stack.enter_context(_keeping_global_generators())
            if self.framework == "pytorch":
                from algorithmic_efficiency.backends.pytorch import weights

                stack.enter_context(weights.building_on_cpu())
            config = self._config(
                stack.enter_context(workloads.in_this_process(self._find_workload()))
            )
            registry.forget_own_workloads()
            registry.import_here(config.workload)
            rules = resolved_rules.resolve(config)
            spec = rules.spec
            if (spec.name, spec.source_hash) != (self.workload_name, self._workload_hash):
                raise InputError(
                    f"{self._folder} trained {self.workload_name} with the source hash "
                    f"{self._workload_hash}, but {config.workload} is {spec.name} with the hash "
                    f"{spec.source_hash}. Pass workload=PATH with the files as they were."
                )
            pipeline_class = registry.workload_module(spec, "data").Pipeline
            pipeline = pipeline_class(spec, context.open_data(config, spec))
            backend = registry.start_backend(config, Topology())
            workload_class = registry.workload_module(spec, f"{self.framework}_model").Workload
            return workload_class(pipeline, rules.goal, backend).build_model()

    def _config(self, workload: str) -> RunConfig:
        flags = dataclasses.asdict(self._flags)
        flags["workload"] = workload
        flags["data_dir"] = self._given_data_dir or self._flags.data_dir
        return RunConfig(
            **flags,
            # JAX's choice of device is global, and "auto" leaves it as it is.
            device="auto" if self.framework == "jax" else "cpu",
            # A separate test set need not be there.
            eval_splits=("validation",),
            submission_path="unused",
            experiment_dir="unused",
            experiment_name="unused",
        )

    def _find_workload(self) -> Any:
        """Returns the value of --workload that names the trial's workload now, or its object."""
        if self._workload_hash is None or workloads.is_defined(self._given_workload):
            return self._given_workload or self.workload_name
        text = self._given_workload or self._metadata.workload_path
        folder = text and str(text).removesuffix(f":{self.workload_name}")
        if folder and Path(folder).is_file():
            return text
        if folder and Path(folder).is_dir():
            return f"{folder}:{self.workload_name}"
        whereabouts = f"which is not at {folder}" if folder else "and does not record where it is"
        raise InputError(
            f"{self._folder} trained {self.workload_name} from code of your own, "
            f"{whereabouts}. Pass workload=FOLDER, its file, or the result of define_workload."
        )


def _as_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} is {value!r:.100}. Give a path.")
    return Path(value).expanduser()


def _not_a_trial(folder: Path) -> InputError:
    inside = next(folder.glob(f"**/trial_*/{layout.SUMMARY}"), None)
    example = inside.parent if inside else "runs/adamw/mnist_mini_pytorch/trial_1"
    problem = f"has no {layout.SUMMARY}" if folder.is_dir() else "is not a folder"
    return InputError(f"{folder} {problem}. Give the folder of one trial, such as {example}.")


@contextlib.contextmanager
def _keeping_global_generators() -> Iterator[None]:
    """Puts Python's and NumPy's generators back afterwards, since a workload may use them."""
    import numpy as np

    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
