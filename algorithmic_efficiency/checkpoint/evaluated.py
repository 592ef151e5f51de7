"""Finds the checkpoint that holds the weights of an evaluation, and reads them without a model."""

import contextlib
import csv
import io
import logging
from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency.checkpoint import archive
from algorithmic_efficiency.checkpoint.walk import Node
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import text
from algorithmic_efficiency.results import layout

_log = logging.getLogger(__name__)


def choose_step(trial_folder: Path, step: int | None) -> int:
    """Returns `step`, or by default that of the trial's last evaluation.

    Raises:
        InputError: If no checkpoint holds the weights that were evaluated at that step.
    """
    folders, logged = archive.finished_folders(trial_folder), _logged_steps(trial_folder)
    if step is None:
        step = max(logged, default=None)

    def is_usable(candidate: int) -> bool:
        return candidate in logged and archive.has_evaluated_weights(folders[candidate])

    if step is not None and step in folders and is_usable(step):
        return step
    if step is None:
        problem = f"{trial_folder} has no evaluation in {layout.EVALUATION_LOG}."
    elif step not in logged:
        problem = f"{trial_folder} was not evaluated at step {step}."
    elif step not in folders:
        problem = f"{trial_folder} has no checkpoint of its evaluation at step {step}."
    else:
        problem = f"{folders[step]} is damaged, or was saved before its evaluation had finished."
    if usable := sorted(filter(is_usable, folders)):
        steps = ", ".join(map(str, usable))
        raise InputError(f"{problem} It has the evaluated weights of these steps: {steps}.")
    raise InputError(
        f"{problem} None of its checkpoints holds evaluated weights. Resume the trial until its "
        "next evaluation, or run it again without --nosave_checkpoints and --skip_evals."
    )


def _logged_steps(trial_folder: Path) -> set[int]:
    path = trial_folder / layout.EVALUATION_LOG
    if not path.exists():
        return set()
    content = text.decode(text.read_bytes(path, limit_mib=256), path)
    # A kill may have cut the last row short.
    cells = (row.get("global_step") or "" for row in csv.DictReader(io.StringIO(content)))
    return {int(cell) for cell in cells if cell.isdecimal()}


@contextlib.contextmanager
def open_ranks(trial_folder: Path, step: int) -> Iterator[list[archive.Archive]]:
    """Yields every rank's part of a checkpoint, and turns damage into InputError."""
    folder = archive.folder_of(trial_folder, step)
    try:
        with contextlib.ExitStack() as stack:
            ranks = [stack.enter_context(archive.Archive(folder))]
            for rank in range(1, ranks[0].num_ranks):
                ranks.append(stack.enter_context(archive.Archive(folder, rank)))
            if any(_weight_digests(other) != _weight_digests(ranks[0]) for other in ranks[1:]):
                _log.warning(
                    "In %s the ranks hold different weights, and each evaluated its own on its "
                    "share of the data. These are rank 0's, which alone may not give the logged "
                    "metrics. Average the weights in prepare_for_eval to evaluate one model.",
                    folder,
                )
            yield ranks
    except archive.NotPlainError as error:
        raise InputError(
            f"The weights in {folder} include an object of type {error}, which cannot be read "
            "without the code that made it. Have the submission return plain dicts of arrays."
        ) from None
    except archive.DAMAGE as error:
        raise InputError(
            f"{folder} is damaged ({type(error).__name__}: {error}). "
            "Restore it, or choose another step."
        ) from None


def module_tensors(saved: archive.Archive) -> Node | None:
    """Returns the node that lists a PyTorch model's parameters and buffers. None under JAX."""
    params = saved.state["params"]
    is_module = "gradients" in (items := dict(params["items"])) and "tensors" in items
    return items["tensors"] if is_module else None


def _weight_digests(saved: archive.Archive) -> list[str]:
    """Returns the digests of the arrays of which every rank should have an equal copy."""
    digests = []

    def note(node: Node) -> None:
        placements = node["facts"].get("layout", {}).get("placements", ())
        is_split = node["facts"].get("split_axes") or any(p != ["replicate"] for p in placements)
        if not is_split:
            digests.append(node["array"])

    for node in (module_tensors(saved) or saved.state["params"], saved.state["model_state"]):
        # PyTorch's evaluation ignores the model state, so a submission may put anything there.
        with contextlib.suppress(archive.NotPlainError):
            saved.read_plain(node, note)
    return digests
