"""Asks a framework about its installation, and says why it has left a card unused."""

import dataclasses
import logging
import os
from types import ModuleType

from algorithmic_efficiency.backends import builds, cards
from algorithmic_efficiency.backends.builds import Build

# Slurm sets the last of these in a job without GPUs.
_NO_CARDS = ("", "-1", "NoDevFiles")


def probes(framework: str) -> ModuleType:
    """Imports the framework, and returns its `probes` module. Both have the same functions."""
    if framework == "pytorch":
        from algorithmic_efficiency.backends.pytorch import probes as pytorch_probes

        return pytorch_probes
    from algorithmic_efficiency.backends.jax import probes as jax_probes

    return jax_probes


def installed_build(framework: str) -> Build:
    build: Build = probes(framework).build()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in _NO_CARDS:
        return dataclasses.replace(build, hidden_by=f"CUDA_VISIBLE_DEVICES={visible!r}")
    return build


def why_unused(build: Build, present: list[cards.Card]) -> str:
    """Returns why the framework has found none of the cards, ending with the remedy."""
    if build.hidden_by:
        return f"It is hidden by {build.hidden_by}."
    if obstacle := builds.known_obstacle(build, present):
        return obstacle
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    suspect = f"that CUDA_VISIBLE_DEVICES={visible!r} names it, and " if visible else ""
    return (
        f"{build} should suit it, but could not start CUDA. Check {suspect}that LD_LIBRARY_PATH "
        "has no other release of CUDA. The framework's own warning may say more."
    )


def cpu_notice(framework: str) -> tuple[int, str] | None:
    """Returns a log level and a message for a run on the CPU, or None if there is no card."""
    if not (present := cards.find()):
        return None
    build = installed_build(framework)
    message = (
        f"--device=auto takes the CPU, although this machine has a GPU ({present[0]}). "
        f"{why_unused(build, present)}\n"
        "`algoeff doctor` checks the installation. To use the CPU on purpose, pass --device=cpu."
    )
    return logging.INFO if build.hidden_by else logging.WARNING, message
