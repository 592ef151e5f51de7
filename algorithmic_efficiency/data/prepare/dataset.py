"""Prepares a dataset when the user asks. Unlike a run, this may download and overwrite data."""

import json
import logging
from pathlib import Path
from types import ModuleType
from typing import Any

from algorithmic_efficiency.data import locate, writer
from algorithmic_efficiency.data.prepare import download, hub
from algorithmic_efficiency.data.recipe import Bundled, External, Options, Source
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain
from algorithmic_efficiency.workload_spec import WorkloadSpec

_log = logging.getLogger(__name__)

# The fingerprint of the public files, which do not change.
_PUBLIC = "public download"


def prepare(
    spec: WorkloadSpec,
    preparer: ModuleType,
    data_dir: Path,
    *,
    source: str | None = None,
    options: Options | None = None,
    overwrite: bool = False,
) -> Prepared:
    """Prepares the workload's dataset in `data_dir`, unless it is already there, and opens it.

    Args:
        spec: The workload.
        preparer: The workload's prepare.py.
        data_dir: The value of --data_dir.
        source: A path, or the URL of a mirror. None uses raw data in `data_dir`, or else downloads.
        options: The dataset-specific flags that were given.
        overwrite: Whether to replace data that is already prepared.
    """
    recipe: Bundled | External = preparer.RECIPES[spec.dataset]
    options = options or {}
    data_dir = data_dir.expanduser()
    folder = locate.destination(spec.dataset, data_dir)
    with writer.write_errors(folder):
        if data_dir.exists() and not data_dir.is_dir():
            raise InputError(f"--data_dir={data_dir} is a file. Name it with --source instead.")

    if isinstance(recipe, Bundled):
        if source or options:
            flag = "source" if source else next(iter(options))
            raise InputError(f"{spec.name} makes its own data, and takes no --{flag}.")
        local, identity = None, recipe.content_hash
    else:
        for option in options:
            if option not in recipe.options:
                raise InputError(f"--{option} does not apply to {spec.name}. Leave it out.")
        local = _local_source(spec, recipe, data_dir, source, options)
        identity = locate.fingerprint(local, options) if local else _public_identity(options)
    if local and local.path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{local.path} lies in {folder}, which would be replaced. Move it out.")

    if not overwrite and (data := _already_there(folder, identity)):
        return data
    with writer.write_errors(folder):
        if not locate.is_writable(folder.parent):
            raise InputError(f"--data_dir={data_dir} is read-only. Choose another folder.")
    with writer.exclusive(folder):
        # Another process may have been preparing it.
        if not overwrite and (data := _already_there(folder, identity)):
            return data
        if isinstance(recipe, Bundled):
            locate.make_bundled(folder, spec.dataset, recipe)
        else:
            origin: dict[str, Any] = {"fingerprint": identity}
            if local is None:
                downloads = folder.parent / "downloads" / spec.dataset
                origin["download"] = _download(recipe, source, downloads)
                local = locate.find_source(recipe, downloads, options)
                if local is None:
                    raise InputError(
                        f"The files that were downloaded into {downloads} are not laid out as "
                        f"expected. Give --source=PATH, where PATH is {recipe.expected}."
                    )
            locate.convert(folder, spec.dataset, local, origin)
        return Prepared(folder)


def _local_source(
    spec: WorkloadSpec, recipe: External, data_dir: Path, source: str | None, options: Options
) -> Source | None:
    """Returns the raw data on disk, or None if it has to be downloaded."""
    if source and not download.is_url(source):
        path = Path(source).expanduser()
        if found := locate.find_source(recipe, path, options):
            return found
        fault = f"holds no data for {spec.name}" if path.exists() else "does not exist"
        raise InputError(f"--source={plain(source)} {fault}. Expected {recipe.expected}.")
    if not source and (found := locate.find_source(recipe, data_dir, options)):
        return found
    if source and recipe.hub and not recipe.downloads:
        raise InputError(
            f"--source={plain(source)} is a URL, but only the Hugging Face hub knows the names of "
            f"the files of {spec.name}. To use a mirror of the hub, set HF_ENDPOINT to its URL, "
            "and leave --source out."
        )
    if not recipe.is_public:
        raise InputError(
            f"{spec.name} has no download. Give --source=PATH, where PATH is {recipe.expected}."
        )
    return None


def _public_identity(options: Options) -> str:
    return f"{_PUBLIC} {json.dumps(dict(options), sort_keys=True)}" if options else _PUBLIC


def _download(recipe: External, mirror: str | None, folder: Path) -> dict[str, Any]:
    """Fetches the public files into `folder`, and returns the manifest's record of them."""
    record: dict[str, Any] = {}
    items = recipe.downloads
    with writer.write_errors(folder):
        if recipe.hub and not mirror:
            record["repository"] = recipe.hub.repository
            record["revision"], items = hub.list_downloads(recipe.hub, folder)
        folder.mkdir(parents=True, exist_ok=True)
        writer.require_space(folder, sum(download.missing_bytes(item, folder) for item in items))
        record["sha256"] = {
            item.name: download.fetch(
                item, download.on_mirror(mirror, item) if mirror else item.url, folder
            )
            for item in items
        }
    return record


def _already_there(folder: Path, identity: str) -> Prepared | None:
    """Returns the verified data in `folder`, if any. Raises if it came from another source."""
    with writer.write_errors(folder):
        if not folder.exists():
            return None
    data = Prepared(folder)
    if data.origin.get("fingerprint") != identity:
        raise InputError(
            f"{folder} was prepared from {plain(data.origin.get('source'))}, with other content or "
            "flags than now. Add --overwrite to replace it, or choose another --data_dir."
        )
    data.verify()
    _log.info("%s is already prepared from this source, and intact.", data.dataset)
    return data
