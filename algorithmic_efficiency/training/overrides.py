"""Making sure that a submission uses the values which --hparams gives it.

An official submission gets its hyperparameters as a named tuple, and is free to ignore it. Many
self-tuning entries do, so a sweep of their learning rate would show a flat line.
"""

from collections.abc import Collection

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.training import hyperparameter_reads


class OverrideCheck:
    """Watches the hyperparameters, in an object whose type stays, or JAX would compile again.

    Args:
        hyperparameters: The trial's. Give the submission the attribute of this name instead.
        names: Those that the submission must read.
    """

    def __init__(self, hyperparameters: spec.Hyperparameters, names: Collection[str]) -> None:
        self._unread = set(names) - set(hyperparameter_reads.READ_BY_HARNESS)
        self.hyperparameters = hyperparameters
        if self._unread:
            self.hyperparameters = hyperparameter_reads.watched(hyperparameters, self._note)

    def _note(self, kind: str, name: str) -> None:
        if self._unread:
            self._unread = self._unread - {name} if kind == "read" else set()

    def finish(self, *, has_seen_first_step: bool) -> None:
        """Raises InputError if the first step has left a name unread. Only once."""
        unread, self._unread = sorted(self._unread), set()
        if unread and has_seen_first_step:
            raise InputError(
                f"The submission has not read the hyperparameter {', '.join(unread)} by the end "
                "of its first step, so setting it would have no effect. Check the spelling, or "
                f"read hyperparameters.{unread[0]} in init_optimizer_state."
            )
