"""Suites: named lists of workloads, which `--workloads` accepts in place of a workload's name."""

import dataclasses
from pathlib import Path


@dataclasses.dataclass(frozen=True, kw_only=True)
class Suite:
    """A list of workloads that are scored together.

    Args:
        name: What `--workloads` calls it.
        workloads: None stands for all that the benchmark version scores or holds out.
        external_studies: The number of studies under external tuning, if it is not the version's.
        targets_file: The goals of workloads that no official version has. `--benchmark_version`
            accepts the name of a suite that has such a file, and logs record it.
        follows: With a `targets_file`, the official version whose other rules apply.
    """

    name: str
    workloads: tuple[str, ...] | None = None
    external_studies: int | None = None
    targets_file: Path | None = None
    follows: str = "2026"


_MINI = Suite(
    name="mini",
    # mnist_mini has a goal too. Like mnist, it is for development and is not scored.
    workloads=(
        "criteo1tb_mini",
        "fastmri_mini",
        "finewebedu_lm_mini",
        "imagenet_resnet_mini",
        "imagenet_vit_mini",
        "librispeech_conformer_mini",
        "librispeech_deepspeech_mini",
        "ogbg_mini",
        "wmt_mini",
    ),
    targets_file=Path(__file__).with_name("mini_targets.json"),
)

SUITES = {
    suite.name: suite
    for suite in (
        _MINI,
        Suite(name="laptop", workloads=("lm_laptop", "graph_laptop", "conv_laptop", "vit_laptop")),
        Suite(name="qualification", workloads=("criteo1tb", "ogbg", "wmt"), external_studies=1),
        Suite(name="full"),
    )
}

# A user's own workload is run and scored by the rules of this suite, unless a version is named.
SUITE_FOR_CUSTOM_WORKLOADS = _MINI.name
