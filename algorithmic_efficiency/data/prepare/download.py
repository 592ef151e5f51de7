"""Downloads that resume after an interruption, and are accepted only with the right SHA-256.

A file with no published checksum is accepted once it has the length that the server announced.
"""

import contextlib
import email.utils
import hashlib
import http.client
import logging
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency import __version__
from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.data.recipe import Download
from algorithmic_efficiency.data.writer import require_space
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

_log = logging.getLogger(__name__)

_TIMEOUT_SEC = 30
# How long to wait after each attempt in a row that receives nothing. After the last, it gives up.
RETRY_PAUSES_SEC = (0.5, 2.0, 8.0)
# A server that asks for a longer pause than this is left for a later command.
_MAX_RETRY_AFTER_SEC = 3600
_BLOCK_BYTES = 1 << 20
_TRY_LATER = frozenset({408, 429, 500, 502, 503, 504})


class _Interrupted(Exception):
    """A failure that may not happen again on another attempt."""

    def __init__(self, reason: object, retry_after_sec: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after_sec = retry_after_sec


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def on_mirror(mirror: str, item: Download) -> str:
    """Returns the file's URL on `mirror`, which is the URL of its folder or of the file itself."""
    try:
        parts = urllib.parse.urlsplit(mirror)
    except ValueError as error:
        raise InputError(f"--source={plain(mirror)} is not a valid URL: {error}.") from None
    if parts.path.endswith(f"/{item.name}"):
        return mirror
    return parts._replace(path=f"{parts.path.rstrip('/')}/{item.name}").geturl()


def missing_bytes(item: Download, folder: Path) -> int:
    """Returns how much of the file has yet to be downloaded, or 0 if its size is unknown."""
    present = max(_size(folder / item.name), _size(folder / f"{item.name}.part"))
    return max((item.size_bytes or 0) - present, 0)


def fetch(item: Download, url: str, folder: Path) -> str:
    """Downloads the file into `folder`, unless it is already there, and returns its SHA-256.

    The caller holds the lock.
    """
    target, partial = folder / item.name, folder / f"{item.name}.part"
    if (
        target.is_file()
        and item.size_bytes in (None, _size(target))
        and item.sha256 in (None, found := _sha256(target))
    ):
        return found
    target.parent.mkdir(parents=True, exist_ok=True)
    _log.info("Downloading %s%s", url, f" ({item.size_bytes:,} bytes)" if item.size_bytes else "")
    if item.sha256 is None:
        _log.info("No checksum of %s is known, so only its length is checked.", item.name)
    # If an earlier command left the wrong bytes, the checksum fails. Then start from zero, once.
    for _ in range(2 if _size(partial) else 1):
        _complete(partial, url, item)
        if item.sha256 in (None, found := _sha256(partial)):
            partial.replace(target)
            _version_file(partial).unlink(missing_ok=True)
            return found
        partial.unlink()
    raise _wrong_file(url, f"its SHA-256 is {found}, not {item.sha256}")


def _complete(partial: Path, url: str, item: Download) -> None:
    """Downloads the rest of `partial`, retrying for as long as the attempts make progress."""
    pauses = iter(RETRY_PAUSES_SEC)
    furthest = _size(partial)
    while item.size_bytes is None or _size(partial) < item.size_bytes:
        try:
            _transfer(partial, url, item)
            return
        except _Interrupted as error:
            may_wait = error.retry_after_sec <= _MAX_RETRY_AFTER_SEC
            if _size(partial) > furthest:
                furthest, pauses = _size(partial), iter(RETRY_PAUSES_SEC)
            elif may_wait and (pause := next(pauses, None)) is not None:
                if error.retry_after_sec > pause:
                    _log.info("The server asks for a pause of %.0f s.", error.retry_after_sec)
                time.sleep(max(pause, error.retry_after_sec))
            else:
                whole = f" of {item.size_bytes:,}" if item.size_bytes else ""
                raise InputError(
                    f"Cannot download {url}: {plain(error)}. {_size(partial):,}{whole} bytes are "
                    "kept: run the command again to continue, or get the data another way and "
                    "name it with --source."
                ) from None
            _log.info("Interrupted at byte %s (%s). Resuming.", f"{_size(partial):,}", plain(error))


def _transfer(partial: Path, url: str, item: Download) -> None:
    """Makes one request, and appends what arrives to `partial`."""
    # A file of unknown size may be complete already. Ask for its last byte again, because a
    # server rejects a range that starts at the end.
    start = _size(partial) if item.size_bytes else max(_size(partial) - 1, 0)
    with _request(url, start) as response:
        # A server without range requests sends the whole file.
        start = start if response.status == 206 else 0
        content_range = response.headers.get("Content-Range", "")
        if response.status == 206 and not content_range.startswith(f"bytes {start}-"):
            partial.unlink(missing_ok=True)
            raise _Interrupted("the server sent another range than the one asked for")
        size = item.size_bytes if response.length is None else start + response.length
        if item.size_bytes not in (None, size):
            raise _wrong_file(url, f"it has {size:,} bytes, not {item.size_bytes:,}")
        if item.sha256 is None:
            _check_without_checksum(partial, url, response, start, size)
        require_space(partial.parent, (size or 0) - _size(partial))
        with partial.open("ab") as file, ProgressBar(item.name, size, "B", done=start) as progress:
            file.truncate(start)
            file.seek(start)
            for block in _blocks(response):
                file.write(block)
                progress.advance(len(block))
                if size is not None and file.tell() > size:
                    break
    if size is not None and _size(partial) > size:
        partial.unlink()
        raise _wrong_file(url, f"it has more than {size:,} bytes")
    if size is not None and _size(partial) < size:
        raise _Interrupted("the connection closed early")


def _check_without_checksum(
    partial: Path, url: str, response: http.client.HTTPResponse, start: int, size: int | None
) -> None:
    """Rejects a log-in page, and starts again if the file has changed since the download began."""
    if response.headers.get_content_type() == "text/html":
        raise _wrong_file(url, "it is a web page")
    if size is None and not response.chunked:
        _log.warning("%s comes without its length, so truncation cannot be detected.", url)
    version = ascii([size, response.headers.get("ETag") or response.headers.get("Last-Modified")])
    recorded = _version_file(partial)
    if not start:
        partial.unlink(missing_ok=True)
        recorded.write_text(version)
    elif not recorded.exists() or recorded.read_text() != version:
        partial.unlink()
        raise _Interrupted("the file has changed on the server")


def _version_file(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.version")


def _request(url: str, start: int) -> http.client.HTTPResponse:
    headers = {"User-Agent": f"algorithmic-efficiency/{__version__}"}
    if start:
        headers["Range"] = f"bytes={start}-"
    try:
        request = urllib.request.Request(url, headers=headers)
        return urllib.request.urlopen(request, timeout=_TIMEOUT_SEC)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code in _TRY_LATER:
            wait = _retry_after_sec(error.headers.get("Retry-After", ""))
            asked = f", and a request to wait {wait:,.0f} s" if wait else ""
            raise _Interrupted(f"HTTP status {error.code}{asked}", wait) from None
        raise InputError(
            f"Cannot download {url}: HTTP status {error.code}. "
            "Name a mirror, or a copy on disk, with --source."
        ) from None
    except (ValueError, http.client.InvalidURL) as error:
        raise InputError(f"{plain(url)} is not a valid URL: {plain(error)}.") from None
    except (OSError, http.client.HTTPException) as error:
        raise _Interrupted(getattr(error, "reason", error)) from None


def _retry_after_sec(header: str) -> float:
    """Reads Retry-After, which is a number of seconds or a date. Anything else counts as 0."""
    if header.strip().isdecimal():
        return float(header)
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(header):
            return max(email.utils.mktime_tz(date) - time.time(), 0.0)
    return 0.0


def _blocks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    try:
        # read1 hands over what has arrived, where read would lose it if the connection broke.
        while block := response.read1(_BLOCK_BYTES):
            yield block
    except (OSError, http.client.HTTPException) as error:
        raise _Interrupted(error) from None


def _wrong_file(url: str, fault: str) -> InputError:
    return InputError(
        f"{url} is not the published file: {fault}. Try again, or name a mirror with --source. "
        "To use other data on purpose, download it yourself and give its path as --source."
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
