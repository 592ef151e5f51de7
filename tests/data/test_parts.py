"""Preparing in parts: the same result however it is divided, and however it is interrupted."""

import contextlib
import functools
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from algorithmic_efficiency.data import locate
from algorithmic_efficiency.data.prepare.workers import Pool
from algorithmic_efficiency.errors import InputError
from tests.data.toy_parts import prepare, read_numbers
from tests.support import ROOT, python

LINES = [[list(range(part, 400 * line + part)) for line in range(part % 4)] for part in range(1, 9)]


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    for part, lines in enumerate(LINES):
        text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        (folder / f"{part}.txt").write_text(text)
    return folder


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "algoeff" / "toy"


def calls(source):
    """The parts that were converted since the last look, each with its process."""
    log = source / "calls"
    found = [tuple(map(int, line.split())) for line in log.read_text().splitlines()]
    log.write_text("")
    return dict(sorted(found))


def assert_whole(data, scale=1):
    lines = [line for part in LINES for line in part]
    values = [scale * value for line in lines for value in line]
    assert data.array("values").tolist() == [-1, *values, -2]
    assert data.array("offsets").tolist() == [0, *np.cumsum([len(line) for line in lines])]
    assert data.info["facts"] == [{"lines": len(part)} for part in LINES]
    assert {path.name for path in data.folder.parent.iterdir()} <= {"toy", ".toy.lock"}


def fail_at(source, folder, part, workers=1, fault="bad", message="has a bad line"):
    path = source / f"{part}.txt"
    good = path.read_text()
    path.write_text(f"{good}{fault}\n")
    with pytest.raises(InputError, match=rf"{part}\.txt {message}"):
        prepare(source, folder, workers)
    assert locate.find_prepared("toy", folder.parent.parent) is None
    path.write_text(good)
    calls(source)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("workers", "lazy"), [(1, False), (3, False), (2, True)])
def test_parts_join_in_order(source, folder, workers, lazy):
    assert_whole(prepare(source, folder, workers, lazy=lazy))
    assert (os.getpid() in calls(source).values()) == (workers == 1)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_mended_file_costs_no_finished_part(source, folder, workers):
    fail_at(source, folder, 5, workers)
    assert_whole(prepare(source, folder, 1))
    assert min(calls(source)) == 5


def test_workers_run_neither_the_main_script_nor_a_file_of_the_working_folder(
    source, folder, tmp_path
):
    (working := tmp_path / "working").mkdir()
    (working / "argparse.py").write_text("raise SystemExit('imported from the working folder')")
    (script := tmp_path / "script.py").write_text(
        "import pathlib, sys\nfrom tests.data.toy_parts import prepare\n"
        "print('script ran')\nprepare(*map(pathlib.Path, sys.argv[1:]))"
    )
    done = python(script, source, folder, cwd=working)
    assert done.stdout == "script ran\n" and "script ran" not in done.stderr


def test_a_worker_reports_progress_before_its_part_ends_and_closing_does_not_wait(source, tmp_path):
    (source / "1.hold").touch()
    (source / "1.txt").write_text("1 2 3\n")
    reported = []
    with contextlib.closing(
        Pool(pickle.dumps(functools.partial(read_numbers, scale=1)), 2)
    ) as pool:
        stalled = [pool.submit("1", source / "1.txt", tmp_path / n, reported.append) for n in "ab"]
        # These stay in the queue, and are more than a pipe holds.
        for name in "cde":
            pool.submit(name, bytes(1 << 20), tmp_path / name, reported.append)
        wait_until(lambda: sum(reported) == 2 * len("1 2 3"))
        assert not any(future.done() for future in stalled)


def test_a_killed_worker_is_named(source, folder):
    fail_at(source, folder, 2, workers=2, fault="die", message=".*was killed")
    assert_whole(prepare(source, folder, 1))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_loses_only_the_parts_in_hand(source, folder, tmp_path, number):
    (source / "2.hold").touch()
    command = [sys.executable, "-m", "tests.data.toy_parts", source, folder]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        try:
            # Two parts have joined the arrays, and three wait behind the one that stalls.
            wait_until(
                lambda: (
                    len(list(folder.parent.glob(".toy.scratch/*-1"))) == 3
                    and "5 " in (source / "calls").read_text()
                    and len(list(folder.parent.glob(".toy.scratch/*.unfinished"))) == 1
                )
            )
            children = psutil.Process(process.pid).children()
        finally:
            process.send_signal(number)

    def has_ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, children)))
    assert locate.find_prepared("toy", tmp_path) is None
    (source / "2.hold").unlink()
    workers = set(calls(source).values())
    assert len(workers) == 2 and workers <= {child.pid for child in children}
    data = prepare(source, folder, 1)
    assert list(calls(source)) == [2, 6, 7]
    assert_whole(data)
    assert data.content_hash == prepare(source, tmp_path / "unbroken", 1).content_hash


def test_a_full_disk_loses_no_finished_part(source, folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write .* free space"):
            prepare(source, folder, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    calls(source)
    assert_whole(prepare(source, folder, 1))
    assert list(calls(source)) == [7]


def test_too_little_room_is_refused_before_any_work(source, folder):
    with pytest.raises(InputError, match=r"GB free, and about .* are needed"):
        prepare(source, folder, needed_bytes=2 * shutil.disk_usage(source).total)
    assert not (source / "calls").exists()
    assert not list(folder.parent.glob("*.partial"))


@pytest.mark.parametrize("workers", [1, 2])
def test_rows_that_did_not_reach_the_disk_are_made_again(source, folder, workers):
    fail_at(source, folder, 7)
    with (folder.with_name(".toy.partial") / "values.npy").open("r+b") as file:
        file.seek(3000)
        file.write(bytes(8))
    assert_whole(prepare(source, folder, workers))
    assert min(calls(source)) == 2


def test_other_settings_reuse_nothing(source, folder):
    fail_at(source, folder, 5)
    assert_whole(prepare(source, folder, 1, scale=3), scale=3)


def test_a_changed_or_removed_file_is_noticed(source, folder, tmp_path):
    fail_at(source, folder, 7)
    (source / "1.txt").write_text("7 7 7\n")
    (source / "6.txt").unlink()
    resumed = prepare(source, folder, 1)
    assert resumed.content_hash == prepare(source, tmp_path / "unbroken", 1).content_hash
