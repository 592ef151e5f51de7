"""Where a run finds its data, and what `data prepare` does with data that is already there."""

import concurrent.futures
import dataclasses
import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.data import locate, progress
from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from tests.data import sources
from tests.support import ROOT, algoeff, python

# The minis, and the suite `laptop`.
MINIS = [name for name, spec in registry.workloads().items() if spec.bundled_data]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ALGOEFF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def official(data_dir, seed=0):
    return sources.write_folder(data_dir / "pcba", sources.ogb_tables(seed, tasks=2))


def made_at(data):
    return (data.folder / "manifest.json").stat().st_mtime_ns


@pytest.mark.parametrize("name", MINIS)
def test_a_mini_has_its_pinned_content(name, tmp_path, cache_dir):
    data = sources.open_data(name, tmp_path / "absent")
    data.verify()
    assert data.unofficial_reason is None
    assert data.folder.is_relative_to(cache_dir)
    assert not (tmp_path / "absent").exists()


def test_the_minis_are_as_described(tmp_path):
    molecules, digits = (sources.open_data(name, tmp_path) for name in ("ogbg_mini", "mnist_mini"))
    labels = np.concatenate([molecules.array(f"{split}/labels") for split in SPLITS])
    assert labels.shape == (4991, 60)
    assert (labels == -1).mean() == pytest.approx(0.39, abs=0.005)
    benzene = labels[:, molecules.info["tasks"].index("fr_benzene")]
    atoms = [
        (molecules.array(f"{s}/node_feat"), molecules.array(f"{s}/node_offsets")) for s in SPLITS
    ]
    aromatic = np.concatenate([np.add.reduceat(rows[:, 7], starts[:-1]) for rows, starts in atoms])
    assert aromatic[benzene == 1].min() == 6
    assert [len(digits.array(f"{split}/images")) for split in SPLITS] == [3500, 1000, 500]
    assert all(np.bincount(digits.array(f"{split}/labels")).min() > 30 for split in SPLITS)


def test_cached_minis_need_no_extras(tmp_path):
    for name in MINIS:
        sources.open_data(name, tmp_path)
    script = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys(["rdkit", "mlxtend", "pandas", "tensorflow_datasets", "PIL"]))
from tests.data.sources import open_data
for name in sys.argv[1:]:
    open_data(name, pathlib.Path("{tmp_path}"))
"""
    python("-c", script, *MINIS)
    empty_cache = {"ALGOEFF_CACHE_DIR": str(tmp_path / "empty")}
    done = python("-c", script, "imagenet_resnet_mini", env=empty_cache, status=1)
    assert "InputError: Reading ImageNet's images needs PIL. Run: pip install" in done.stderr


def test_a_mini_with_other_content_is_unofficial(own_cache, tmp_path, monkeypatch, caplog):
    recipes = registry.workload_module(registry.workload("mnist_mini"), "prepare").RECIPES
    changed = dataclasses.replace(recipes["mnist_mini"], content_hash="0" * 64)
    monkeypatch.setitem(recipes, "mnist_mini", changed)
    assert "not the pinned 0000" in sources.open_data("mnist_mini", tmp_path).unofficial_reason
    assert "Install mlxtend==" in caplog.text


def test_a_damaged_mini_is_made_again(own_cache, tmp_path):
    folder = sources.open_data("mnist_mini", tmp_path).folder
    (folder / "train/images.npy").write_bytes(b"")
    sources.open_data("mnist_mini", tmp_path).verify()


def test_processes_that_start_together_make_a_mini_once(own_cache):
    script = """
import logging, pathlib
from tests.data.sources import open_data
logging.basicConfig(level="INFO")
open_data("mnist_mini", pathlib.Path("absent")).verify()
"""
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda _: python("-c", script).output, range(4)))
    assert sum("Making mnist_mini" in output for output in outputs) == 1


def test_the_api_returns_the_prepared_folder_and_can_be_quiet(tmp_path, capsys):
    flags = {"workload": "ogbg", "source": official(tmp_path / "raw"), "data_dir": tmp_path}
    assert api.prepare_data(**flags, quiet=True) == tmp_path / "algoeff" / "ogbg"
    assert capsys.readouterr() == ("", "")
    api.prepare_data(**flags)
    assert sources.open_data("ogbg", tmp_path).content_hash in capsys.readouterr().out
    with pytest.raises(InputError, match="Did you mean 'data_dir'"):
        api.prepare_data(**flags, datadir="elsewhere")
    with pytest.raises(InputError, match="--label_columns is empty"):
        api.prepare_data(**flags, label_columns=[])


def test_a_prepared_mini_is_preferred_to_the_cache(own_cache, tmp_path):
    algoeff("data", "prepare", "--workload=mnist_mini", f"--data_dir={tmp_path}")
    for data_dir in (tmp_path, tmp_path / "algoeff", tmp_path / "algoeff" / "mnist_mini"):
        assert sources.open_data("mnist_mini", data_dir).folder == tmp_path / "algoeff/mnist_mini"
    assert not own_cache.exists()


@pytest.mark.parametrize("hashed_bytes", [1 << 20, 0], ids=["by content", "by size and time"])
@pytest.mark.parametrize("read_only", [False, True])
def test_an_official_folder_is_converted_once_until_it_changes(
    own_cache, tmp_path, monkeypatch, read_only, hashed_bytes
):
    monkeypatch.setattr(locate, "MAX_HASHED_BYTES", hashed_bytes)
    data_dir = official(tmp_path / "data").parent
    data_dir.chmod(0o555 if read_only else 0o755)
    first = sources.open_data("ogbg", data_dir)
    assert first.folder.is_relative_to(own_cache if read_only else data_dir)
    assert (data_dir / "algoeff").exists() != read_only
    before = made_at(first)
    assert made_at(sources.open_data("ogbg_silu", data_dir)) == before
    official(data_dir, seed=1)
    expected = sources.prepare("ogbg", data_dir, tmp_path / "fresh").content_hash
    assert sources.open_data("ogbg", data_dir).content_hash == expected != first.content_hash


def test_verify_finds_a_copy_in_the_cache(own_cache, tmp_path):
    data_dir = official(tmp_path / "data")
    data_dir.chmod(0o555)
    command = "data", "verify", "--workload=ogbg", f"--data_dir={data_dir}"
    assert "holds no prepared data" in algoeff(*command, status=2).stderr
    folder = sources.open_data("ogbg", data_dir).folder
    assert str(folder) in algoeff(*command).stdout


def test_a_converted_copy_outlives_its_source(tmp_path):
    source = official(tmp_path)
    expected = sources.open_data("ogbg", tmp_path).content_hash
    shutil.rmtree(source)
    assert sources.open_data("ogbg", tmp_path).content_hash == expected


def test_a_run_never_replaces_what_the_user_prepared(tmp_path):
    expected = sources.prepare("ogbg", official(tmp_path / "other", seed=1), tmp_path).content_hash
    official(tmp_path)
    assert sources.open_data("ogbg", tmp_path).content_hash == expected


def test_ogbg_custom_never_takes_the_data_of_ogbg(tmp_path):
    official(tmp_path)
    sources.open_data("ogbg", tmp_path)
    with pytest.raises(InputError, match=r"--workload=ogbg_custom --data_dir=.* --source=PATH"):
        sources.open_data("ogbg_custom", tmp_path)


def test_the_suggested_command_is_quoted(tmp_path):
    (table := tmp_path / "my table; v2.csv").touch()
    with pytest.raises(InputError, match=f"--source='{table}'"):
        sources.open_data("ogbg_custom", table)


def test_other_data_is_replaced_only_on_request_and_on_success(tmp_path):
    first = sources.prepare("ogbg", official(tmp_path / "a"), tmp_path)
    before = made_at(first)
    assert made_at(sources.prepare("ogbg", official(tmp_path / "copy"), tmp_path)) == before
    changed = official(tmp_path / "a", seed=1)
    with pytest.raises(InputError, match="Add --overwrite"):
        sources.prepare("ogbg", changed, tmp_path)
    (official(tmp_path / "broken") / "raw/edge.csv.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(InputError, match="truncated or corrupt"):
        sources.prepare("ogbg", tmp_path / "broken", tmp_path, overwrite=True)
    assert sources.open_data("ogbg", tmp_path).content_hash == first.content_hash
    assert sources.prepare("ogbg", changed, tmp_path, True).content_hash != first.content_hash
    assert sources.leftovers(tmp_path) == ["ogbg"]


def test_a_source_within_the_destination_is_not_destroyed(tmp_path):
    source = official(tmp_path / "algoeff" / "ogbg")
    with pytest.raises(InputError, match="would be replaced"):
        sources.prepare("ogbg", source, tmp_path, overwrite=True)
    assert source.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("prepare", "Missing --workload"),
        ("prepare --workload=ogbg_costum", "Did you mean 'ogbg_custom'?"),
        ("prepare --workload=ogbg_custom", "has no download. Give --source=PATH"),
        ("prepare --workload=ogbg_custom --source=", "--source is empty"),
        ("prepare --workload=ogbg --source=absent", "does not exist. Expected OGB's pcba.zip"),
        ("prepare --workload=ogbg --source=file", "a table of SMILES is for ogbg_custom"),
        ("prepare --workload=ogbg --source=pcba --split=random", "does not apply to ogbg"),
        ("prepare --workload=ogbg_custom --source=pcba --split=random", "is for a table"),
        ("prepare --workload=ogbg_mini --source=pcba", "takes no --source"),
        ("prepare --workload=ogbg --source=pcba --data_dir=file", "is a file"),
        ("prepare --workload=ogbg --source=pcba --data_dir=file/x", "Cannot write"),
        ("prepare --workload=ogbg --source=pcba --data_dir=locked/x", "is read-only"),
        ("verify", "holds no prepared data"),
    ],
)
def test_a_mistaken_command_exits_2_and_writes_nothing(tmp_path, flags, message):
    official(tmp_path)
    (tmp_path / "file").write_text("smiles,a\n")
    (tmp_path / "locked").mkdir(0o555)
    before = set(tmp_path.rglob("*"))
    command, *flags = flags.split()
    assert (
        message in algoeff("data", command, "--data_dir=out", *flags, cwd=tmp_path, status=2).stderr
    )
    assert set(tmp_path.rglob("*")) == before


def test_progress_is_plain_lines_without_a_terminal(caplog):
    caplog.set_level("INFO")
    with progress.ProgressBar("Reading", 3000, "rows", line_period_s=0) as counter:
        counter.advance(1500)
    assert caplog.messages == ["Reading: 1,500 of 3,000 rows"]


def test_progress_is_a_bar_on_a_terminal():
    script = """
import termios, time
from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.io.terminal import reporting
termios.tcsetwinsize(2, (24, 80))
with reporting(quiet=True):
    hidden = ProgressBar("Hidden", 4, "rows")
with reporting(), ProgressBar("Reading", 4, "rows") as counter:
    time.sleep(0.4)
    hidden.advance(2)
    counter.advance(2)
"""
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=theirs, cwd=ROOT, check=True)
    os.close(theirs)
    shown = os.read(ours, 4096)
    assert b"Reading:  50%|" in shown and b"Hidden" not in shown
    os.close(ours)


def test_a_run_does_not_replace_its_large_copy_of_a_changed_source(tmp_path, monkeypatch):
    official(tmp_path)
    first = sources.open_data("ogbg", tmp_path)
    monkeypatch.setattr(locate, "MAX_REPLACED_BYTES", 100)
    shutil.rmtree(tmp_path / "pcba")
    official(tmp_path, seed=1)
    with pytest.raises(InputError, match="To go on with that copy"):
        sources.open_data("ogbg", tmp_path)
    assert sources.open_data("ogbg", first.folder).content_hash == first.content_hash
