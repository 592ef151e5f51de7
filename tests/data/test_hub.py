"""Downloads of a dataset at one revision, from a loopback stand-in for the Hugging Face hub."""

import hashlib
import http.server
import json
import threading
import urllib.parse

import pyarrow as pa
import pytest
from huggingface_hub import constants

from algorithmic_efficiency.errors import InputError
from tests.data import sources
from tests.workloads.criteo1tb import parquet
from tests.workloads.criteo1tb.test_parquet import DAYS, as_text, write

CRITEO, FINEWEB = "criteo/CriteoClickLogs", "HuggingFaceFW/fineweb-edu"
OLD, NEW = "a" * 40, "b" * 40
PARTS = parquet.partitions(DAYS)
LAST = max(PARTS)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `revisions`, of which the last is the newest. `answers` replaces a file's content."""

    def do_GET(self):
        server, path = self.server, urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        server.requests.append(path)
        api, files = f"/api/datasets/{server.repository}", f"/datasets/{server.repository}/resolve/"
        content = None
        if path == api:
            content = json.dumps({"id": server.repository, "sha": [*server.revisions][-1]}).encode()
        elif path.startswith(f"{api}/tree/"):
            revision, _, folder = path.removeprefix(f"{api}/tree/").partition("/")
            entries = [{"type": "directory", "oid": "", "path": f"{folder}/folder.parquet"}]
            for name, file in server.revisions[revision].items():
                lfs = {"oid": sha256(file), "size": len(file), "pointerSize": 134}
                entry = {"type": "file", "oid": "", "path": name, "size": len(file), "lfs": lfs}
                entries += [entry] * name.startswith(f"{folder}/")
            content = json.dumps(entries).encode()
        elif path.startswith(files):
            revision, _, name = path.removeprefix(files).partition("/")
            content = server.answers.get(name, server.revisions[revision][name])
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        # What HF_ENDPOINT and HF_HUB_DISABLE_TELEMETRY set as the library is imported.
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        files = {f"data/{name}": content for name, content in PARTS.items()}
        files |= {"data/README.md": b"", "sample/other.parquet": b""}
        server.repository, server.revisions = CRITEO, {OLD: files}
        server.requests, server.answers = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_criteo_is_downloaded_and_what_came_is_recorded(hub, tmp_path):
    data = sources.prepare("criteo1tb", None, tmp_path)
    text = sources.prepare("criteo1tb", as_text(tmp_path / "text", DAYS.values()), tmp_path / "b")
    assert data.content_hash == text.content_hash
    hashes = {name: sha256(content) for name, content in PARTS.items()}
    assert data.origin["download"] == {"repository": CRITEO, "revision": OLD, "sha256": hashes}


def test_an_interrupted_download_stays_at_its_revision(hub, tmp_path):
    hub.answers[f"data/{LAST}"] = None
    with pytest.raises(InputError, match="HTTP status 404"):
        sources.prepare("criteo1tb", None, tmp_path)
    hub.revisions[NEW] = {"data/day=2015-02-15/part-0.parquet": PARTS[min(PARTS)]}
    hub.answers, hub.requests = {}, []
    assert sources.prepare("criteo1tb", None, tmp_path).origin["download"]["revision"] == OLD
    assert hub.requests == [f"/datasets/{CRITEO}/resolve/{OLD}/data/{LAST}"]

    (tmp_path / "algoeff/downloads/criteo1tb/revision.json").unlink()
    with pytest.raises(InputError, match=rf"has {len(PARTS)} file\(s\) that are not in revision b"):
        sources.prepare("criteo1tb", None, tmp_path, overwrite=True)


def test_a_file_is_held_to_the_checksum_that_the_hub_lists(hub, tmp_path):
    hub.answers[f"data/{LAST}"] = PARTS[LAST][::-1]
    with pytest.raises(InputError, match=f"its SHA-256 is .*, not {sha256(PARTS[LAST])}"):
        sources.prepare("criteo1tb", None, tmp_path)


@pytest.mark.parametrize(
    ("repository", "name", "message"),
    [
        ("renamed/dataset", "", f"Cannot list {CRITEO} on http://127.0.0.1.*404"),
        (CRITEO, "data/day_0.gz", r"has no \.parquet files in data/"),
        (CRITEO, "data/../part.parquet", "outside data/"),
        (CRITEO, "data/train/part.parquet", "are not laid out as expected"),
    ],
)
def test_a_dataset_that_has_moved_is_named(hub, tmp_path, repository, name, message):
    hub.repository, hub.revisions = repository, {OLD: {name: b"rows"}}
    with pytest.raises(InputError, match=message):
        sources.prepare("criteo1tb", None, tmp_path)


def test_the_disk_must_hold_all_files_before_the_first_is_fetched(hub, tmp_path):
    files = {name: {"size_bytes": 10**17, "sha256": None} for name in PARTS}
    listing = json.dumps({"format_version": 1, "revision": OLD, "files": files})
    write(tmp_path, {"algoeff/downloads/criteo1tb/revision.json": listing.encode()})
    with pytest.raises(InputError, match=f"{len(PARTS) * 10**8:,}.0 GB are needed"):
        sources.prepare("criteo1tb", None, tmp_path)
    assert hub.requests == []


def test_neither_a_run_nor_a_plain_mirror_asks_the_hub(hub, tmp_path):
    with pytest.raises(InputError, match="To download it, run: algoeff data prepare"):
        sources.open_data("criteo1tb", tmp_path)
    with pytest.raises(InputError, match="set HF_ENDPOINT"):
        sources.prepare("criteo1tb", hub.url, tmp_path)
    assert hub.requests == []


@pytest.mark.parametrize("is_mirror", [False, True])
def test_fineweb_records_its_files(hub, tmp_path, is_mirror):
    model = {"type": "WordLevel", "vocab": {"<|endoftext|>": 0, "a": 1}, "unk_token": "a"}
    content = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}}
    (tokenizer := tmp_path / "tokenizer.json").write_text(json.dumps(content | {"model": model}))
    files = {
        f"{n:03}_00000.parquet": parquet.as_bytes(
            pa.table({"text": ["a " * (5 * n + length) for length in range(1, 6)]})
        )
        for n in range(14)
    }
    hub.repository = FINEWEB
    hub.revisions = {OLD: {f"sample/10BT/{name}": content for name, content in files.items()}}
    mirror = f"{hub.url}/datasets/{FINEWEB}/resolve/{OLD}/sample/10BT" if is_mirror else None
    data = sources.prepare("finewebedu_lm", mirror, tmp_path / "data", tokenizer=str(tokenizer))
    record = data.origin["download"]
    assert record["sha256"] == {name: sha256(content) for name, content in files.items()}
    assert record.get("revision") == (None if is_mirror else OLD)
    assert any("/api/" in path for path in hub.requests) != is_mirror
    assert data.info["documents"] == 70
