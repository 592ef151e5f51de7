"""Finds this machine's NVIDIA cards without a framework, so that an unused one can be noticed."""

import contextlib
import dataclasses
import re
import subprocess
from pathlib import Path

# Drivers before release 510 do not know compute_cap, so the second query goes without it.
_QUERIES = ("name,memory.total,driver_version,compute_cap", "name,memory.total,driver_version")
_TIMEOUT_SEC = 20
# What nvidia-smi says in a job that was given none of its node's cards.
_NONE_FOR_US = "No devices were found"
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


@dataclasses.dataclass(frozen=True)
class Card:
    name: str
    memory: str = ""
    # None if the driver does not answer.
    driver: str | None = None
    # The compute capability, such as 70 for 7.0.
    capability: int | None = None
    # Why the driver does not answer.
    fault: str | None = None

    def __str__(self) -> str:
        capability = self.capability and f"compute capability {self.capability / 10}"
        facts = self.name, self.memory, capability, self.driver and f"driver {self.driver}"
        return ", ".join(str(fact) for fact in facts if fact)


def find(sysfs: Path = Path("/sys")) -> list[Card]:
    """Returns the cards that the driver lists, or if it does not answer those on the PCI bus.

    CUDA_VISIBLE_DEVICES has no effect on this.
    """
    fault = "nvidia-smi is not installed"
    for query in _QUERIES:
        command = ["nvidia-smi", f"--query-gpu={query}", "--format=csv,noheader"]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SEC
            )
        except OSError:
            break
        except subprocess.TimeoutExpired:
            fault = f"nvidia-smi does not answer within {_TIMEOUT_SEC} seconds"
            break
        # One card that has failed makes the status non-zero, and the others are still listed.
        if cards := [card for line in done.stdout.splitlines() if (card := _parse(line))]:
            return cards
        said = " ".join((done.stdout + done.stderr).split())
        if _NONE_FOR_US in said:
            return []
        fault = f'nvidia-smi says "{said:.200}"'
    return [Card(f"NVIDIA card at PCI {address}", fault=fault) for address in _on_pci_bus(sysfs)]


def _parse(line: str) -> Card | None:
    match line.strip().split(", "):
        case [name, memory, driver, *rest] if re.fullmatch(r"\d+(\.\d+)+", driver):
            capability = re.fullmatch(r"(\d+)\.(\d)", "".join(rest))
            return Card(
                name, memory, driver, int("".join(capability.groups())) if capability else None
            )
    return None


def _on_pci_bus(sysfs: Path) -> list[str]:
    addresses = []
    for device in sorted(sysfs.glob("bus/pci/devices/*")):
        with contextlib.suppress(OSError):
            is_nvidia = (device / "vendor").read_text().startswith(_NVIDIA_VENDOR)
            if is_nvidia and (device / "class").read_text().startswith(_DISPLAY_CLASS):
                addresses.append(device.name)
    return addresses
