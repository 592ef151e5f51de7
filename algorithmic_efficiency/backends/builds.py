"""What a framework was built for, why that leaves a card unused, and what to install instead."""

import dataclasses
from collections.abc import Sequence

from algorithmic_efficiency.backends.cards import Card

# The oldest Linux driver for each major release of CUDA.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
# CUDA 13 has no compiler for cards below this compute capability, such as the V100.
_OLDEST_FOR_CUDA_13 = 75
# PyTorch's builds for CUDA 12.6 have no kernels from this one on.
_TOO_NEW_FOR_CU126 = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class Build:
    """An installed framework. It can be described even if its devices do not work."""

    framework: str
    version: str
    # The release of CUDA that it was built for, such as "13.0". For JAX, that of its plug-in.
    cuda: str | None = None
    # PyTorch's compiled kernels, such as sm_80 and compute_120. JAX compiles its own.
    kernels: tuple[str, ...] = ()
    # The version of JAX's CUDA plug-in, if it is not the one that jaxlib needs.
    mismatched_plug_in: str | None = None
    # A setting that keeps the framework off the cards on purpose, such as JAX_PLATFORMS='cpu'.
    hidden_by: str | None = None

    def __str__(self) -> str:
        if self.framework == "jax":
            plug_in = f"with the CUDA {self.cuda}" if self.cuda else "without a CUDA"
            return f"JAX {self.version} {plug_in} plug-in"
        return f"PyTorch {self.version} " + (
            f"for CUDA {self.cuda}" if self.cuda else "without CUDA"
        )

    @property
    def cuda_major(self) -> int:
        return int((self.cuda or "0").partition(".")[0])


def known_obstacle(build: Build, cards: Sequence[Card]) -> str | None:
    """Returns why `build` cannot use one of the cards, with the remedy, or None if it should."""
    for card in cards:
        if card.driver is None:
            return (
                f"Its driver does not work: {card.fault}. Install NVIDIA's driver, and reboot if "
                "it was just updated. A container must be started with access to the card, as by "
                "docker run --gpus=all."
            )
        if build.cuda is None:
            fault = "has no CUDA plug-in" if build.framework == "jax" else "is built without CUDA"
            name = "JAX" if build.framework == "jax" else "This PyTorch"
            return f"{name} {fault}. {_remedy(build, cards)}"
        if _driver_release(card) < (needed := _OLDEST_DRIVER.get(build.cuda_major, 0)):
            return (
                f"The driver {card.driver} is too old for CUDA {build.cuda}, which needs {needed} "
                f"or later. {_remedy(build, cards)}"
            )
        if card.capability and not _has_kernels(build, card.capability):
            return (
                f"{build} has no kernels for the compute capability {card.capability / 10} of the "
                f"{card.name}. {_remedy(build, cards)}"
            )
        if build.mismatched_plug_in:
            return (
                f"The CUDA plug-in has version {build.mismatched_plug_in}, which is not jaxlib's. "
                f"{_remedy(build, cards)}"
            )
    return None


def _driver_release(card: Card) -> int:
    return int((card.driver or "0").partition(".")[0])


def _has_kernels(build: Build, capability: int) -> bool:
    if not build.kernels:
        return build.cuda_major < 13 or capability >= _OLDEST_FOR_CUDA_13
    for kernel in build.kernels:
        kind, _, number = kernel.partition("_")
        made_for = int(number.rstrip("af"))
        # Machine code runs on later cards of its own generation, and PTX on all later ones.
        if made_for <= capability and (kind == "compute" or made_for // 10 == capability // 10):
            return True
    return False


def _remedy(build: Build, cards: Sequence[Card]) -> str:
    """Names the build that suits the cards, and a newer driver only if no build can do without."""
    driver = min(map(_driver_release, cards))
    capabilities = [card.capability for card in cards if card.capability]
    has_old_card = any(capability < _OLDEST_FOR_CUDA_13 for capability in capabilities)
    has_new_card = any(capability >= _TOO_NEW_FOR_CU126 for capability in capabilities)
    major = 12 if has_old_card or (driver < _OLDEST_DRIVER[13] and not has_new_card) else 13
    if build.framework == "jax":
        install = f'pip install "jax[cuda{major}]=={build.version}"'
        if build.cuda and build.cuda_major != major:
            old = f"jax-cuda{build.cuda_major}"
            install = f"pip uninstall {old}-plugin {old}-pjrt && {install}"
    else:
        tag, release = "cu126" if major == 12 else "cu130", build.version.partition("+")[0]
        index = f"https://download.pytorch.org/whl/{tag}"
        install = f"pip install torch=={release}+{tag} --index-url {index}"
    if driver >= _OLDEST_DRIVER[major]:
        return f"Run: {install}"
    update = f"Update the driver to {_OLDEST_DRIVER[major]} or later"
    return f"{update}." if build.cuda_major == major else f"{update}, and run: {install}"
