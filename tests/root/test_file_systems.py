"""Real file systems that fill up or go away."""

import itertools
import shutil
import subprocess
from contextlib import suppress

import pytest

import shuffled_client
from tests.root.test_users import BOB, as_user
from tools.cluster import run


@pytest.fixture
def small_disk(work):
    disk = work / "node0" / "data"
    disk.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", disk], check=True)
    yield
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_fails_the_publish_and_nothing_else(small_disk, start, put, get, refused):
    daemon = start()
    daemon.ctl(*put(b"kept"))
    error = refused(daemon.command(*put(bytes(8 * 2**20), map_id=1)))
    assert "RESOURCE_EXHAUSTED" in error
    assert "'disk_reserve'" in error
    assert not daemon.json("status")["data_directories"][0]["problem"]
    daemon.ctl(*put(bytes(2**20), map_id=1))
    assert daemon.ctl(*get(maps="0-1")) == b"kept" + bytes(2**20)


def test_a_daemon_restarts_on_a_full_disk_and_resumes_with_room(
    small_disk, start, put, get, refused, eventually
):
    daemon = start()
    daemon.ctl(*put(b"kept"))
    with suppress(OSError):
        (daemon.data / "filler").write_bytes(bytes(8 * 2**20))
    daemon.stop()
    daemon.start()
    assert daemon.ctl(*get()) == b"kept"
    assert "no space is left" in refused(daemon.command(*put(b"more", map_id=1)))
    assert "set aside" in refused(daemon.command("wait", "--ready", "--timeout", 0))
    (daemon.data / "filler").unlink()
    daemon.ctl(*put(b"more", map_id=1))
    assert daemon.ctl(*get(maps="0-1")) == b"keptmore"
    eventually(lambda: not daemon.json("status")["data_directories"][0]["problem"])


def test_one_user_leaves_room_for_other_programs_and_other_users(small_disk, start, put, get):
    daemon = start()
    with shuffled_client.connect(daemon.socket) as client:
        map_ids = itertools.count()
        for size in (2**20, 2**16, 2**12, 1):
            with suppress(shuffled_client.ResourceExhaustedError):
                for map_id in map_ids:
                    client.app("hog").shuffle(0).publish(map_id, [bytes(size)])
    space = shutil.disk_usage(daemon.data)
    assert space.total // 20 < space.free < space.total // 5
    run(as_user(BOB, daemon.command(*put(b"bob's" * 10_000))))
    assert run(as_user(BOB, daemon.command(*get()))) == b"bob's" * 10_000
    assert shutil.disk_usage(daemon.data).free >= space.total // 20
    daemon.ctl("wait", "--ready", "--timeout", 0)


def test_a_daemon_restarts_and_serves_with_a_full_socket_directory(
    start, work, put, get, refused, eventually
):
    daemon = start()
    daemon.ctl(*put(b"kept"))
    daemon.stop()
    daemon.socket = work / "run" / "socket"
    daemon.socket.parent.mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=64k,mode=755", "run", daemon.socket.parent])
    try:
        with suppress(OSError):
            (work / "run" / "filler").write_bytes(bytes(2**20))
        daemon.start()
        assert daemon.ctl(*get()) == b"kept"
        assert daemon.json("rm", "--app", "etl")["outputs_removed"] == 1
        eventually(lambda: daemon.json("status")["run_directory_problem"])
        assert "No space left" in refused(daemon.command("wait", "--ready", "--timeout", 0))
        (work / "run" / "filler").unlink()
        daemon.ctl("wait", "--ready")
    finally:
        daemon.stop()
        run(["umount", daemon.socket.parent])


def test_a_full_directory_gives_way_to_one_with_room(small_disk, start, work):
    daemon = start("--data-dir", work / "roomy")
    with shuffled_client.connect(daemon.socket) as client:
        shuffle = client.app("etl").shuffle(0)
        outputs = [shuffle.publish(map_id, [bytes(3 << 20)]) for map_id in range(8)]
        assert [block.data for block in shuffle.fetch(outputs, 0)] == [bytes(3 << 20)] * 8


def test_an_unmounted_directory_is_not_written_to_again(start, work, eventually):
    disk = work / "disk"
    disk.mkdir()
    run(["mount", "-t", "tmpfs", "leaving", disk])
    try:
        daemon = start("--data-dir", disk / "data")
    finally:
        run(["umount", "--lazy", disk])
    eventually(lambda: "unmounted" in daemon.json("status")["data_directories"][1]["problem"])
    with shuffled_client.connect(daemon.socket) as client:
        for map_id in range(4):
            client.app("etl").shuffle(0).publish(map_id, [b"x"])
    assert list(disk.iterdir()) == []
