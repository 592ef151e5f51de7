"""Lists a dataset's files on the Hugging Face hub, all at one revision and with their checksums.

The list is saved beside the downloads. A later command reads it from there, so a download that
takes days never mixes the files of two revisions.
"""

import dataclasses
import logging
import urllib.parse
from pathlib import Path, PurePosixPath

from algorithmic_efficiency.data.recipe import Download, HubFolder
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.io.terminal import plain

_log = logging.getLogger(__name__)

LISTING = "revision.json"
_FORMAT_VERSION = 1
_TIMEOUT_SEC = 60


@dataclasses.dataclass(frozen=True)
class _File:
    size_bytes: int
    # The hub publishes none for a small file that it keeps in git itself.
    sha256: str | None


@dataclasses.dataclass(frozen=True)
class _Listing:
    revision: str
    # By their paths below the dataset's folder.
    files: dict[str, _File]
    format_version: int = _FORMAT_VERSION


def list_downloads(source: HubFolder, folder: Path) -> tuple[str, list[Download]]:
    """Returns the revision and its files. `folder` is where they go. The caller holds the lock."""
    require_extra(source.extra, f"Downloading {source.repository}", "huggingface_hub")
    from huggingface_hub import constants

    saved = folder / LISTING
    if saved.exists():
        remedy = "Delete it to download the newest revision."
        listing = json_files.read(
            saved, _Listing, limit_mib=16, newest_version=_FORMAT_VERSION, remedy=remedy
        )
    else:
        listing = _ask_hub(source)
        folder.mkdir(parents=True, exist_ok=True)
        json_files.write(saved, dataclasses.asdict(listing))
    present = (path.relative_to(folder).as_posix() for path in folder.rglob(f"*{source.suffix}"))
    if strays := sorted({*present} - listing.files.keys()):
        raise InputError(
            f"{folder} has {len(strays):,} file(s) that are not in revision "
            f"{plain(listing.revision)} of {source.repository}, such as {plain(strays[0])}. They "
            "would become part of the data. Move them away."
        )
    _log.info("%s at revision %s", source.repository, plain(listing.revision))

    def url(name: str) -> str:
        path = f"datasets/{source.repository}/resolve/{listing.revision}/{source.path}/{name}"
        return f"{constants.ENDPOINT}/{urllib.parse.quote(path)}"

    return listing.revision, [
        Download(url=url(name), size_bytes=file.size_bytes, sha256=file.sha256, path=name)
        for name, file in sorted(listing.files.items())
    ]


def _ask_hub(source: HubFolder) -> _Listing:
    import huggingface_hub

    remedy = "Try again, or get the files another way and name their folder with --source."
    # The downloads send no token either, so a dataset that needs one is refused here.
    api = huggingface_hub.HfApi(token=False)
    try:
        revision = api.dataset_info(source.repository, expand=["sha"], timeout=_TIMEOUT_SEC).sha
        tree = api.list_repo_tree(
            source.repository, source.path, recursive=True, revision=revision, repo_type="dataset"
        )
        files = {
            entry.path.removeprefix(f"{source.path}/"): _File(
                entry.size, entry.lfs.sha256 if entry.lfs else None
            )
            for entry in tree
            if isinstance(entry, huggingface_hub.hf_api.RepoFile)
            and entry.path.endswith(source.suffix)
        }
    # The errors of its HTTP client, which has changed between releases, come through as they are.
    except Exception as error:
        reason = plain(" ".join(str(error).split()))
        raise InputError(
            f"Cannot list {source.repository} on {api.endpoint} ({reason:.300}). {remedy}"
        ) from None
    where = f"{source.repository} on {api.endpoint}"
    if not files or not revision:
        raise InputError(f"{where} has no {source.suffix} files in {source.path}/. {remedy}")
    for name in map(PurePosixPath, files):
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{where} lists {plain(name)}, outside {source.path}/. {remedy}")
    return _Listing(revision, files)
