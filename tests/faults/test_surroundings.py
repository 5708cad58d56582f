"""The daemon's own files, its log and its working directory, when others meddle with them."""

import fcntl
import os
import shutil
import signal
from contextlib import suppress

import pytest

from tools.cluster import BIN, ROOT

TAKE_THE_GPU = ["lease", "acquire", "--gpu", 1, "--ttl", 600, "--timeout", 0]


@pytest.fixture
def apart(start, work):
    """A daemon whose socket has a directory of its own."""
    daemon = start("--resource", "gpu=0")
    daemon.stop()
    daemon.socket = work / "run" / "socket"
    daemon.start()
    return daemon


@pytest.mark.parametrize("suffix", ["", ".window", ".lock", ".leases", ".draining", None])
def test_a_deleted_file_is_made_anew(apart, put, get, refused, eventually, work, suffix):
    apart.ctl(*TAKE_THE_GPU)
    apart.ctl("drain")
    apart.ctl(*put(b"kept"))
    before = set(apart.socket.parent.iterdir())
    if suffix is None:
        shutil.rmtree(apart.socket.parent.rename(work / "deleted"))
    else:
        os.unlink(f"{apart.socket}{suffix}")
    eventually(lambda: all(path.exists() for path in before))
    assert apart.ctl(*get()) == b"kept"
    assert apart.json("status")["traffic"]["inline_bytes"] == 0
    second = [BIN / "shuffled", "--socket", apart.socket, "--data-dir", work / "other"]
    assert "in use by another daemon" in refused(second)
    apart.stop(signal.SIGKILL)
    apart.start()
    assert apart.json("status")["draining"]
    assert "RESOURCE_EXHAUSTED" in refused(apart.command(*TAKE_THE_GPU))


def test_a_file_that_cannot_be_made_anew_fails_readiness(apart, put, get, refused, eventually):
    apart.ctl(*put(b"kept"))
    obstacle = apart.socket.with_name("socket.leases.new")
    obstacle.mkdir()
    apart.socket.with_name("socket.leases").unlink()
    for _ in range(2):
        eventually(lambda: apart.json("status")["run_directory_problem"])
        assert "socket.leases.new" in refused(apart.command("wait", "--ready", "--timeout", 0))
        assert "cannot save the lease" in refused(apart.command(*TAKE_THE_GPU))
        assert apart.ctl(*get()) == b"kept"
        apart.stop()
        apart.start()
    obstacle.rmdir()
    apart.ctl("wait", "--ready")
    apart.ctl(*TAKE_THE_GPU)


def test_a_log_that_nobody_reads_holds_nothing_up(start, put, get, refused, work, stack):
    (work / "node0").mkdir()
    os.mkfifo(work / "node0" / "log")
    log = os.open(work / "node0" / "log", os.O_RDWR | os.O_NONBLOCK)
    stack.callback(os.close, log)
    size = fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)
    daemon = start("--workers", 1)
    daemon.ctl(*put(b"good"))
    with suppress(BlockingIOError):
        for _ in range(size):
            os.write(log, b"\n")
    for _ in range(3):
        assert "NOT_FOUND" in refused(daemon.command(*get(maps=2)))
    assert daemon.ctl(*get()) == b"good"
    assert daemon.stop() == 0


def test_lines_that_a_full_log_refused_are_counted(start, get, refused, eventually):
    daemon = start(wrapper=["prlimit", f"--fsize={2**20}"])
    os.truncate(daemon.log, 2**20)
    for _ in range(3):
        refused(daemon.command(*get()))
    os.truncate(daemon.log, 0)
    refused(daemon.command(*get()))
    eventually(lambda: "3 lines of this log were dropped" in daemon.log.read_text())


def test_the_working_directory_only_says_where_relative_paths_start(start, work, monkeypatch):
    (work / "precious").write_text("precious")
    (work / "ucx.conf").write_text(f"UCX_LOG_FILE={work / 'precious'}\nUCX_LOG_LEVEL=debug\n")
    (work / "settings.json").write_text('{"log_level": "info"}')
    monkeypatch.chdir(work)
    daemon = start("--data-dir", "one,two", "--config", "settings.json")
    assert (work / "precious").read_text() == "precious"
    assert os.readlink(f"/proc/{daemon.pid}/cwd") == "/"
    paths = [directory["path"] for directory in daemon.json("status")["data_directories"]]
    assert paths == [str(daemon.data), str(work / "one"), str(work / "two")]


@pytest.mark.optimised
def test_a_socket_directory_that_hangs_ends_the_start(work, refused, monkeypatch):
    (work / "run.hangs").touch()
    monkeypatch.setenv("LD_PRELOAD", str(ROOT / "dist" / "test" / "libfaulty_disk.so"))
    flags = ["--socket", work / "run" / "s", "--data-dir", work / "data", "--set", "disk_timeout=1"]
    assert f"{work / 'run'}: its disk has not answered" in refused([BIN / "shuffled", *flags])
