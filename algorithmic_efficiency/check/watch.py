"""What the probe is asked to watch, and where it leaves what it sees."""

import dataclasses
from pathlib import Path

from algorithmic_efficiency.config import RunConfig

# PyTorch gets this many processes, and JAX one process with this many devices.
DEVICES = 2
# Steps with a compilation. An algorithm's phases need fewer, and torch.compile gives up here.
TOO_MANY_COMPILATIONS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Watch:
    config: RunConfig
    # `config` may have a path in its place.
    workload_name: str
    # For the probe's notes, apart from the run's own files.
    folder: Path
    # The number of processes.
    ranks: int
    timeout_s: int
    # A run that repeats another takes this many steps at most, however slow they are.
    last_step: int | None = None

    def file(self, kind: str, rank: int) -> Path:
        return self.folder / f"{kind}_{rank}"

    def weights_file(self, step: int, rank: int) -> Path:
        return self.folder / f"weights_{step}_{rank}.npy"

    def is_submissions(self, file: str) -> bool:
        """Returns whether a source file belongs to the submission."""
        path, folder = Path(file), Path(self.config.submission_path).parent
        # A workload of the user's may lie beside the submission.
        own = Path(self.config.workload.removesuffix(f":{self.workload_name}"))
        if path.is_relative_to(own) and not Path(self.config.submission_path).is_relative_to(own):
            return False
        if not path.is_relative_to(folder) or "site-packages" in path.relative_to(folder).parts:
            return False
        harness = Path(__file__).resolve().parent.parent
        return folder.is_relative_to(harness) or not path.is_relative_to(harness)
