"""Finds a workload's prepared data, and creates it first if that needs no download."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import shlex
from pathlib import Path
from types import ModuleType
from typing import Any

from algorithmic_efficiency.data import store, writer
from algorithmic_efficiency.data.recipe import Bundled, External, Options, Source
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.workload_spec import WorkloadSpec

_log = logging.getLogger(__name__)

# Prepared data goes in a subfolder, because the official set-up also has folders such as ogbg/.
SUBFOLDER = "algoeff"
# A source up to this size is hashed. For a larger one, file sizes and times are compared.
MAX_HASHED_BYTES = 64 << 20
# When a source changes, a run replaces the converted copy only if the copy is no larger than this.
MAX_REPLACED_BYTES = 1 << 30


def open_data(
    spec: WorkloadSpec, preparer: ModuleType, data_dir: Path, flags: Options | None = None
) -> Prepared:
    """Opens the data for a run. It may generate a mini or convert a folder, but never downloads.

    Args:
        spec: The workload.
        preparer: The workload's prepare.py.
        data_dir: The value of --data_dir.
        flags: The run's flags, of which the recipe's `run_flags` are used.

    Raises:
        InputError: If there is no usable data. The message has the command that prepares it.
    """
    recipe: Bundled | External = preparer.RECIPES[spec.dataset]
    data_dir = data_dir.expanduser()
    folder = find_prepared(spec.dataset, data_dir)
    if isinstance(recipe, Bundled):
        data = _open(folder, spec) if folder else _open_cached(spec.dataset, recipe)
        data.unofficial_reason = _differs_from_pin(spec.dataset, recipe, data.content_hash)
        if data.unofficial_reason:
            _log.warning(
                "%s. Install %s and delete %s.", data.unofficial_reason, recipe.package, data.folder
            )
        return data
    given = flags or {}
    options = {option: given[flag] for flag, option in recipe.run_flags.items() if given.get(flag)}
    # A run never replaces data that the user prepared.
    prepared_by_user = folder and _was_prepared_by_user(folder)
    if not prepared_by_user and (source := convertible(recipe, data_dir, options)):
        data = _open_converted(spec.dataset, source, data_dir)
    elif folder:
        data = _open(folder, spec)
    else:
        raise _not_prepared(spec, recipe, data_dir)
    recipe.check(data, options)
    return data


def convertible(recipe: External, data_dir: Path, options: Options) -> Source | None:
    """Returns the raw data in `data_dir` that a run would convert automatically, if any."""
    source = find_source(recipe, data_dir, options) if data_dir.is_dir() else None
    return source if source and source.is_offline else None


def existing_folder(spec: WorkloadSpec, preparer: ModuleType, data_dir: Path) -> Path:
    """Returns the folder of the workload's data, which may be in the cache. Creates nothing."""
    recipe: Bundled | External = preparer.RECIPES[spec.dataset]
    if folder := find_prepared(spec.dataset, data_dir):
        return folder
    if isinstance(recipe, Bundled):
        folder = _cached_folder(spec.dataset, recipe.content_hash)
    elif source := convertible(recipe, data_dir, {}):
        folder = _cached_folder(spec.dataset, fingerprint(source, {}))
    if folder and folder.is_dir():
        return folder
    raise _not_prepared(spec, recipe, data_dir)


def cache_dir() -> Path:
    """Returns $ALGOEFF_CACHE_DIR, or else the user's cache folder."""
    if chosen := os.environ.get("ALGOEFF_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("algoeff")


def destination(dataset: str, data_dir: Path) -> Path:
    """Returns the folder into which the dataset is prepared."""
    return data_dir / SUBFOLDER / dataset


def find_prepared(dataset: str, data_dir: Path) -> Path | None:
    """Returns the dataset's folder. `data_dir` may be it, its parent or its grandparent."""
    try:
        if folder := writer.complete_copy(destination(dataset, data_dir)):
            return folder
        for folder in (data_dir / dataset, data_dir):
            if _peek(folder).dataset == dataset:
                return folder
    except OSError as error:
        raise InputError(f"Cannot read --data_dir={data_dir}: {error.strerror}.") from None
    return None


def find_source(recipe: External, path: Path, options: Options) -> Source | None:
    """Returns the raw data that the recipe recognises at `path`, if any."""
    try:
        return recipe.find(path, options)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def is_writable(folder: Path) -> bool:
    """Returns whether `folder` can be written or created. Even root respects a read-only mode."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return bool(existing.stat().st_mode & 0o222) and os.access(existing, os.W_OK)


def fingerprint(source: Source, options: Options) -> str:
    """Returns a hash that changes when the source's files or the options do."""
    digest = hashlib.sha256(json.dumps(dict(options), sort_keys=True).encode())
    digest.update(source.stamp.encode())
    try:
        small = sum(path.stat().st_size for path in source.files) <= MAX_HASHED_BYTES
        for path in source.files:
            if small:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            else:
                status = path.stat()
                digest.update(f"{status.st_size} {status.st_mtime_ns};".encode())
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return digest.hexdigest()


def make_bundled(folder: Path, dataset: str, recipe: Bundled) -> None:
    """Generates a bundled dataset in `folder`. The caller holds `writer.exclusive`."""
    _log.info("Making %s in %s", dataset, folder)
    origin = {"source": "bundled", "fingerprint": recipe.content_hash}
    with writer.writing(folder, dataset, origin) as output:
        recipe.make(output)
        output.unofficial_reason = _differs_from_pin(dataset, recipe, output.content_hash)


def convert(folder: Path, dataset: str, source: Source, origin: dict[str, Any]) -> None:
    """Converts raw data into `folder`. The caller holds `writer.exclusive`."""
    _log.info("Converting %s into %s", source.path, folder)
    with writer.writing(folder, dataset, {"source": str(source.path.absolute()), **origin}) as out:
        source.convert(out)


def _open(folder: Path, spec: WorkloadSpec) -> Prepared:
    data = Prepared(folder)
    if data.dataset != spec.dataset:
        raise InputError(
            f"{folder} holds {data.dataset!r}, but {spec.name} needs {spec.dataset!r}. "
            "Move it away, or choose another --data_dir."
        )
    return data


def _not_prepared(spec: WorkloadSpec, recipe: Bundled | External, data_dir: Path) -> InputError:
    command = f"algoeff data prepare --workload={spec.name}"
    path = shlex.quote(str(data_dir))
    if data_dir.is_file():
        return InputError(
            f"--data_dir={data_dir} is a file, not a folder. Run: {command} --source={path} "
            "--data_dir=DIR\nThen give DIR as --data_dir."
        )
    command += f" --data_dir={path}"
    if isinstance(recipe, Bundled):
        remedy = f"Run: {command}"
    elif recipe.is_public:
        remedy = (
            f"To download it, run: {command}\n"
            f"If you have it already, add --source=PATH, where PATH is {recipe.expected}."
        )
    else:
        remedy = f"Run: {command} --source=PATH\nPATH is {recipe.expected}."
    return InputError(f"{data_dir} holds no prepared data for {spec.name}. {remedy}")


def _cached_folder(dataset: str, identity: str) -> Path:
    return cache_dir() / "data" / f"{dataset}-{identity[:16]}"


def _open_cached(dataset: str, recipe: Bundled) -> Prepared:
    folder = _cached_folder(dataset, recipe.content_hash)
    if data := _open_if_current(folder, recipe.content_hash):
        return data
    with writer.exclusive(folder):
        # Another process may have made it while this one waited.
        if not _open_if_current(folder, recipe.content_hash):
            make_bundled(folder, dataset, recipe)
        return Prepared(folder)


def _open_converted(dataset: str, source: Source, data_dir: Path) -> Prepared:
    """Opens the converted copy of `source`, converting first if it is missing or outdated."""
    identity = fingerprint(source, {})
    beside, cached = destination(dataset, data_dir), _cached_folder(dataset, identity)
    if data := _open_if_current(beside, identity) or _open_if_current(cached, identity):
        return data
    folder = beside if is_writable(beside.parent) else cached
    with writer.exclusive(folder):
        # Another run, or the user, may have made it while this one waited.
        if _was_prepared_by_user(beside):
            return Prepared(beside)
        if not _open_if_current(folder, identity):
            if folder.exists():
                _refuse_to_replace_if_large(folder, source)
                _log.warning("%s is damaged, or its source has changed.", folder)
            convert(folder, dataset, source, {"fingerprint": identity, "automatic": True})
        return Prepared(folder)


def _refuse_to_replace_if_large(folder: Path, source: Source) -> None:
    """Raises InputError if `folder` holds more than `MAX_REPLACED_BYTES`.

    The source may have changed only because the user deleted raw files to make room. Replacing the
    copy would then lose hours of work.
    """
    with contextlib.suppress(store.DamagedError):
        data = Prepared(folder)
        if sum(data.array(name).nbytes for name in data.names) > MAX_REPLACED_BYTES:
            raise InputError(
                f"{source.path} has changed since it was converted into {folder}. To go on with "
                f"that copy, pass --data_dir={shlex.quote(str(folder))}. To replace it, run "
                "`algoeff data prepare --overwrite`."
            )


def _open_if_current(folder: Path, identity: str) -> Prepared | None:
    """Returns the data in `folder` if it is undamaged and has the fingerprint `identity`."""
    try:
        data = Prepared(folder)
    except store.DamagedError:
        return None
    return data if data.origin.get("fingerprint") == identity else None


def _was_prepared_by_user(folder: Path) -> bool:
    """Returns whether `folder` exists, and is not a copy that a run converted automatically."""
    return folder.exists() and not _peek(folder).origin.get("automatic")


@dataclasses.dataclass
class _ManifestHeader:
    dataset: str | None = None
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)


def _peek(folder: Path) -> _ManifestHeader:
    """Returns what the folder's manifest says it holds, or an empty header if it has none."""
    try:
        path = folder / store.MANIFEST
        return json_files.read(path, _ManifestHeader, limit_mib=store.MAX_MANIFEST_MIB)
    except InputError:
        return _ManifestHeader()


def _differs_from_pin(dataset: str, recipe: Bundled, content_hash: str) -> str | None:
    """Returns why the data is unofficial, or None if it has the recipe's content hash."""
    if content_hash == recipe.content_hash:
        return None
    return (
        f"{dataset} has the content hash {content_hash[:12]}, "
        f"not the pinned {recipe.content_hash[:12]}"
    )
