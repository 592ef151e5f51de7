"""The report that a user attaches to a bug."""

import importlib.metadata
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from algorithmic_efficiency.backends.cards import Card
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain
from algorithmic_efficiency.results import metadata

_PACKAGES = re.compile(r"(torch|triton|pytorch.triton|jax|flax|optax|numpy|nvidia|cuda)", re.I)
_VARIABLES = re.compile(
    r"(ALGOEFF|CUDA|CUDNN|GLOO|JAX|NCCL|NVIDIA|OMP|PYTORCH|TORCH\w*|XLA)_|LD_LIBRARY_PATH$"
)
_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL")
_FACTS = ("harness_version", "git_commit_hash", "os_platform", "python_version", "cpu_model_name")


class Report:
    """A text file that is rewritten after every check, so that an interruption leaves one too."""

    def __init__(self, path: Path, cards: Sequence[Card]) -> None:
        self.path = path
        self._results: list[str] = []
        self._machine = [
            _section("Machine", _describe_machine(cards)),
            _section("Packages", _packages()),
            _section("Environment", _variables()),
        ]
        self._outputs: list[str] = []
        self._write()

    def add_result(self, line: str) -> None:
        self._results.append(line)
        self._write()

    def add_output(self, title: str, outputs: Iterable[str]) -> None:
        """Adds what a check's processes have printed, if anything."""
        if lines := "\n".join(outputs).strip().splitlines():
            self._outputs.append(_section(f"Output of {title}", lines))

    def _write(self) -> None:
        content = "\n".join([_section("Results", self._results), *self._machine, *self._outputs])
        if (home := Path.home()) != home.parent:
            content = content.replace(f"{home}/", "~/")
        try:
            self.path.write_text(content, encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"Cannot write --output={plain(self.path)}: {error.strerror}. Name another file."
            ) from None


def _section(title: str, lines: Iterable[str]) -> str:
    return "\n".join([f"== {title}", *map(plain, lines), ""])


def _describe_machine(cards: Sequence[Card]) -> list[str]:
    system = metadata.describe_system()
    lines = [f"{name}: {system[name]}" for name in (*_FACTS, "cpu_count") if name in system]
    lines.append(f"memory: {system['mem.total'] / 2**30:.1f} GiB")
    # NCCL's ranks exchange data through it.
    if Path("/dev/shm").is_dir():
        lines.append(f"shared memory: {shutil.disk_usage('/dev/shm').total / 2**30:.2f} GiB")
    return lines + [f"card: {card}" for card in cards]


def _packages() -> list[str]:
    installed = importlib.metadata.distributions()
    names = {f"{package.metadata['Name']}=={package.version}" for package in installed}
    return sorted(filter(_PACKAGES.match, names), key=str.lower)


def _variables() -> list[str]:
    return [
        f"{name}={'(hidden)' if _SECRET.search(name) else value}"
        for name, value in sorted(os.environ.items())
        if _VARIABLES.match(name)
    ]
