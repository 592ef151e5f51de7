"""Where each full-size dataset comes from, and how much disk it takes."""

import dataclasses
from urllib.parse import urlsplit

from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.workload_spec import WorkloadSpec


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Sizes in GB. They are published figures, or follow from the formats."""

    download_gb: float
    prepared_gb: float
    # What is unpacked while it is being prepared.
    scratch_gb: float = 0.0
    # Whether training reads the downloaded files themselves.
    keeps_download: bool = False
    # Where the files come from.
    origin: str = ""
    # Whether the user must fetch them, and name their folder as --source.
    is_manual: bool = False

    @property
    def kept_gb(self) -> float:
        """The disk that it takes for as long as it is used."""
        return self.prepared_gb + (self.download_gb if self.keeps_download else 0)

    @property
    def preparing_gb(self) -> float:
        """The most disk that it takes while it is being prepared."""
        return self.download_gb + self.scratch_gb + self.prepared_gb


# By `WorkloadSpec.dataset`. A recipe's own downloads come before the origin and size given here.
_DATASETS = {
    "cifar": Dataset(0.17, 0.18),
    "criteo1tb": Dataset(342, 687, origin="Criteo AI Lab, as day_N.gz"),
    "fastmri": Dataset(90, 57, scratch_gb=115, origin="fastmri.med.nyu.edu, after a sign-up"),
    "finewebedu_lm": Dataset(29, 20),
    "imagenet": Dataset(156, 0.1, keeps_download=True, origin="image-net.org, after a sign-up"),
    "librispeech": Dataset(60, 100),
    "mnist": Dataset(0.012, 0.055),
    "ogbg": Dataset(0.04, 0.29),
    "wmt": Dataset(1.9, 0.7),
}


def of(spec: WorkloadSpec) -> Dataset | None:
    """Returns the workload's dataset, or None if it is bundled or the user's own."""
    if spec.source_hash or (dataset := _DATASETS.get(spec.dataset)) is None:
        return None
    downloads = registry.workload_module(spec, "prepare").RECIPES[spec.dataset].downloads
    if not downloads:
        return dataclasses.replace(dataset, is_manual=True)
    hosts = dict.fromkeys(urlsplit(file.url).netloc.removeprefix("www.") for file in downloads)
    sizes = [file.size_bytes for file in downloads]
    size_gb = sum(sizes) / 1e9 if all(sizes) else dataset.download_gb
    return dataclasses.replace(dataset, download_gb=size_gb, origin=", ".join(hosts))
