"""Downloads, from a loopback server that misbehaves on request."""

import dataclasses
import hashlib
import http.server
import threading
import types

import pytest

from algorithmic_efficiency.data.prepare import download
from algorithmic_efficiency.data.recipe import Download
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from tests.data import sources
from tests.support import algoeff

CONTENT = sources.zipped(sources.ogb_tables())


class Handler(http.server.BaseHTTPRequestHandler):
    """Takes each answer's faults from the server's `script`, and behaves once that is used up."""

    def do_GET(self):
        fault = self.server.script.pop(0) if self.server.script else {}
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((self.path, start))
        if "status" in fault:
            self.send_response(fault["status"])
            for header in fault.get("headers", {}).items():
                self.send_header(*header)
            self.end_headers()
            return
        content, start = fault.get("content", CONTENT), fault.get("start", start)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if not fault.get("no_length"):
            self.send_header("Content-Length", str(len(content) - start))
        for header in fault.get("headers", {}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content[start:][: fault.get("cut")])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves a small pcba.zip, which takes the place of the public one."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY_PAUSES_SEC", (0, 0, 0))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        recipes = registry.workload_module(registry.workload("ogbg"), "prepare").RECIPES
        item = Download(
            url=f"{server.url}/public/pcba.zip",
            size_bytes=len(CONTENT),
            sha256=hashlib.sha256(CONTENT).hexdigest(),
        )
        monkeypatch.setitem(recipes, "ogbg", dataclasses.replace(recipes["ogbg"], downloads=[item]))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def downloaded(data_dir):
    return {path.name: path.read_bytes() for path in data_dir.glob("algoeff/downloads/ogbg/*")}


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        ([], [0]),
        ([{"cut": 100}] * 6, [0, 100, 200, 300, 400, 500, 600]),
        ([{"cut": 100, "no_length": True}], [0, 100]),
        ([{"status": 503}, {"cut": 100}, {"status": 503}], [0, 0, 100, 100]),
        pytest.param([{"cut": 100}, {"start": 0}], [0, 100], id="range ignored"),
        pytest.param([{"cut": 100}, {"start": 50}], [0, 100, 0], id="wrong range"),
    ],
)
def test_a_cut_download_resumes(server, tmp_path, script, starts):
    server.script += script
    data = sources.prepare("ogbg", None, tmp_path)
    assert server.requests == [("/public/pcba.zip", start) for start in starts]
    assert downloaded(tmp_path) == {"pcba.zip": CONTENT}
    assert data.info["examples"] == {"train": 30, "validation": 15, "test": 15}
    assert data.origin["download"] == {"sha256": {"pcba.zip": hashlib.sha256(CONTENT).hexdigest()}}


def refusal(retry_after, status=429):
    return {"status": status, "headers": {"Retry-After": retry_after}}


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that a download makes, on a clock that stands at the start of 2030."""
    taken = []
    clock = types.SimpleNamespace(sleep=taken.append, time=lambda: 1_893_456_000)
    monkeypatch.setattr(download, "time", clock)
    return taken


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([refusal("120"), refusal("7", status=503)], [120, 7]),
        ([refusal("Tue, 01 Jan 2030 00:01:30 GMT")], [90]),
        ([refusal("Mon, 31 Dec 2029 23:00:00 GMT"), refusal("soon"), refusal("-5")], [0, 0, 0]),
    ],
)
def test_it_waits_as_long_as_the_server_asks(server, tmp_path, pauses, script, expected):
    server.script += script
    sources.prepare("ogbg", None, tmp_path)
    assert pauses == expected and downloaded(tmp_path) == {"pcba.zip": CONTENT}


@pytest.mark.parametrize(("wait", "expected"), [("86,400", []), ("5", [5, 5, 5])])
def test_it_does_not_wait_for_ever(server, tmp_path, pauses, wait, expected):
    server.script += [refusal(wait.replace(",", ""))] * 9
    with pytest.raises(InputError, match=f"status 429, and a request to wait {wait} s"):
        sources.prepare("ogbg", None, tmp_path)
    assert pauses == expected and len(server.requests) == len(expected) + 1


def test_the_next_command_carries_on_and_later_ones_download_nothing(server, tmp_path):
    server.script += [{"cut": 700}] + [{"cut": 0}] * 4
    with pytest.raises(InputError, match=r"700 of .* bytes are kept"):
        sources.prepare("ogbg", None, tmp_path)
    assert sources.leftovers(tmp_path) == ["downloads"]
    server.requests.clear()
    for overwrite in (False, False, True):
        sources.prepare("ogbg", None, tmp_path, overwrite)
    assert server.requests == [("/public/pcba.zip", 700)]


def test_wrong_bytes_from_an_earlier_command_are_fetched_again(server, tmp_path):
    (folder := tmp_path / "algoeff/downloads/ogbg").mkdir(parents=True)
    (folder / "pcba.zip.part").write_bytes(b"x" * 100)
    (folder / "pcba.zip").write_bytes(CONTENT[:-1])
    sources.prepare("ogbg", None, tmp_path)
    assert [start for _, start in server.requests] == [100, 0]
    assert downloaded(tmp_path) == {"pcba.zip": CONTENT}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"content": CONTENT[::-1]}, "its SHA-256 is"),
        ({"content": b"<html>Log in</html>"}, "it has 19 bytes"),
        ({"content": CONTENT + b"x", "no_length": True}, "it has more than"),
        ({"status": 404}, "HTTP status 404"),
    ],
)
def test_a_wrong_file_is_not_kept(server, tmp_path, fault, message):
    server.script.append(fault)
    with pytest.raises(InputError, match=message):
        sources.prepare("ogbg", None, tmp_path)
    assert downloaded(tmp_path) == {}
    assert len(server.requests) == 1


@pytest.mark.parametrize("path", ["/mirror", "/mirror/", "/mirror/pcba.zip"])
def test_a_mirror_is_a_folder_or_the_file(server, tmp_path, path):
    sources.prepare("ogbg", server.url + path, tmp_path)
    assert server.requests == [("/mirror/pcba.zip", 0)]


def test_a_run_never_downloads(server, tmp_path):
    with pytest.raises(InputError, match="algoeff data prepare --workload=ogbg_gelu --data_dir="):
        sources.open_data("ogbg_gelu", tmp_path)
    assert server.requests == []


@pytest.mark.parametrize(("workload", "size"), [("ogbg", "39,533,472"), ("mnist", "1,648,877")])
def test_a_mirror_is_held_to_the_published_file(server, tmp_path, workload, size):
    flags = f"--workload={workload}", f"--source={server.url}", f"--data_dir={tmp_path}"
    done = algoeff("data", "prepare", *flags, status=2)
    assert f"is not the published file: it has {len(CONTENT):,} bytes, not {size}" in done.stderr


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        ([], [0]),
        ([{"cut": 100}, {"cut": 100}], [0, 99, 198]),
        pytest.param([{"cut": 100}, {"start": 0}], [0, 99], id="range ignored"),
        pytest.param([{"cut": 100, "content": CONTENT[1:]}], [0, 99, 0], id="other length"),
        pytest.param(
            [{"cut": 100, "content": CONTENT[::-1], "headers": {"ETag": "old"}}],
            [0, 99, 0],
            id="other version",
        ),
    ],
)
def test_without_a_checksum_the_announced_length_counts(server, tmp_path, caplog, script, starts):
    server.script += script
    item = Download(url=f"{server.url}/pcba.zip")
    with caplog.at_level("INFO"):
        for _ in range(2):
            download.fetch(item, item.url, tmp_path / "algoeff/downloads/ogbg")
    assert [start for _, start in server.requests] == starts
    assert downloaded(tmp_path) == {"pcba.zip": CONTENT}
    assert "only its length is checked" in caplog.text


def test_without_a_checksum_a_web_page_is_refused(server, tmp_path):
    server.script.append({"content": b"Log in", "headers": {"Content-Type": "text/html"}})
    item = Download(url=f"{server.url}/pcba.zip")
    with pytest.raises(InputError, match="it is a web page"):
        download.fetch(item, item.url, tmp_path)
    assert not list(tmp_path.glob("pcba*"))
