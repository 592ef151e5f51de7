"""A run as the task of another process."""

import dataclasses
import pickle
import shlex
import sys

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.launch.exit_status import exit_status_of
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results.dependencies import SharedDependencies
from algorithmic_efficiency.training import monitor, runner


@dataclasses.dataclass(frozen=True)
class RunTask:
    """Does what `algoeff run` does. It can be pickled, and calling it returns the exit status."""

    config: RunConfig
    inline: InlineSubmission | None = None
    study: SharedDependencies | None = None

    def __call__(self) -> int:
        # Submissions see the arguments that they would see under the command.
        sys.argv = ["algoeff", "run", *self.config.as_flags()]

        monitor.may_end_process = True

        def run() -> None:
            runner.run(self.config, self.inline, self.study)

        return exit_status_of(run)

    @property
    def command(self) -> str:
        """The command that would repeat this run, for the top of its output."""
        return shlex.join(["algoeff", "run", *self.config.as_flags()])


def run_task_from_stdin() -> None:
    """The main function of a process that gets its task as a pickle."""
    sys.exit(pickle.load(sys.stdin.buffer)())
