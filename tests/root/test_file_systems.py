"""Real file systems that fill up or go away."""

import subprocess
from contextlib import suppress

import pytest

import shuffled_client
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
    assert "No space left on device" in error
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
    assert "No space left on device" in refused(daemon.command(*put(b"more", map_id=1)))
    (daemon.data / "filler").unlink()
    daemon.ctl(*put(b"more", map_id=1))
    eventually(lambda: not daemon.json("status")["data_directories"][0]["problem"])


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
