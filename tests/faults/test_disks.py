"""Directories that fail, hang or are wiped, while the others serve."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shuffled_client
from shuffled_client import Scope
from tools.cluster import ROOT, CommandError

BLOCK = os.urandom(300_000)


def problems(daemon):
    return [entry["problem"] for entry in daemon.json("status")["data_directories"]]


def files(directory):
    return list((directory / "segments").glob("*.seg"))


def shuffle_on(daemon, number=0, **options):
    return shuffled_client.connect(daemon.socket, **options).app("etl").shuffle(number)


def read(shuffle, output):
    return next(shuffle.fetch([output], 0)).data


@pytest.fixture
def sick(work):
    return work / "sick"


@pytest.fixture
def two_disks(start, sick, monkeypatch):
    """Outputs go to its own directory and to `sick` in turn. It has four send buffers."""
    monkeypatch.setenv("LD_PRELOAD", str(ROOT / "dist" / "test" / "libfaulty_disk.so"))
    daemon = start("--data-dir", sick, "--set", "disk_timeout=2s", "--memory", "64m")
    monkeypatch.delenv("LD_PRELOAD")
    yield daemon
    sick.with_suffix(".hangs").unlink(missing_ok=True)


@pytest.mark.optimised
def test_a_failing_directory_is_set_aside_and_taken_back(two_disks, sick, eventually):
    shuffle = shuffle_on(two_disks)
    before = [shuffle.publish(map_id, [BLOCK]) for map_id in range(2)]
    sick.with_suffix(".fails").touch()
    during = [shuffle.publish(map_id, [BLOCK]) for map_id in range(2, 12)]
    assert [read(shuffle, output) for output in [before[0], *during]] == [BLOCK] * 11
    assert problems(two_disks)[0] == ""
    assert "Input/output error" in problems(two_disks)[1]
    assert b"set aside" in two_disks.ctl("status")
    with pytest.raises(shuffled_client.DataLossError, match="Input/output error"):
        read(shuffle, before[1])
    with pytest.raises(shuffled_client.InternalError, match="cannot remove"):
        shuffle.remove()

    sick.with_suffix(".fails").unlink()
    eventually(lambda: problems(two_disks) == ["", ""] and not files(sick))
    for map_id in range(2):
        shuffle.publish(map_id, [BLOCK])
    assert files(sick)


@pytest.mark.optimised
def test_with_every_directory_failing_a_publish_says_why(two_disks, sick):
    shuffle = shuffle_on(two_disks)
    for directory in (sick, two_disks.data):
        directory.with_suffix(".fails").touch()
    with pytest.raises(shuffled_client.InternalError, match="Input/output error"):
        shuffle.publish(0, [BLOCK])
    two_disks.data.with_suffix(".fails").unlink()
    assert read(shuffle, shuffle.publish(0, [BLOCK])) == BLOCK


@pytest.mark.optimised
@pytest.mark.parametrize("reader", ["local", "remote"])
def test_reads_that_hang_on_one_directory_leave_the_other_served(
    two_disks, sick, start, reader, eventually
):
    good, stuck = (shuffle_on(two_disks).publish(map_id, [BLOCK]) for map_id in range(2))
    shuffle = shuffle_on(two_disks if reader == "local" else start(), retry_for=0.5)
    sick.with_suffix(".hangs").touch()
    # More than there are threads and send buffers.
    with ThreadPoolExecutor(12) as pool:
        failures = [pool.submit(read, shuffle, stuck) for _ in range(12)]
        eventually(lambda: "disk_timeout" in problems(two_disks)[1])
        assert read(shuffle, good) == BLOCK
        assert {type(failure.exception()) for failure in failures} == {
            shuffled_client.UnavailableError
        }
    with pytest.raises(shuffled_client.UnavailableError, match=f"{sick} is set aside") as aside:
        read(shuffle, stuck)
    assert (aside.value.scope, aside.value.map_id) == (Scope.OUTPUT, 1)
    # An engine may compute it again under the same id.
    again = shuffle_on(two_disks).publish(1, [b"again"])
    assert read(shuffle, again) == b"again"

    sick.with_suffix(".hangs").unlink()
    eventually(lambda: problems(two_disks) == ["", ""])
    assert read(shuffle, again) == b"again"
    with pytest.raises(shuffled_client.NotFoundError, match="another commit"):
        read(shuffle, stuck)


@pytest.mark.optimised
def test_publishes_that_hang_move_to_the_other_directory(two_disks, sick, eventually):
    idle = two_disks.json("status")["memory"]["used_bytes"]
    with shuffled_client.connect(two_disks.socket) as client, ThreadPoolExecutor(16) as pool:
        shuffle = client.app("etl").shuffle(0)
        sick.with_suffix(".hangs").touch()
        outputs = list(pool.map(shuffle.publish, range(16), [[BLOCK]] * 16))
        assert [read(shuffle, output) for output in outputs] == [BLOCK] * 16
        assert "disk_timeout" in problems(two_disks)[1]
        sick.with_suffix(".hangs").unlink()
        eventually(lambda: problems(two_disks) == ["", ""])
        shuffle.remove()
    eventually(lambda: two_disks.json("status")["memory"]["used_bytes"] == idle)
    eventually(lambda: files(sick) + files(two_disks.data) == [])


@pytest.mark.optimised
def test_a_removal_that_waits_for_one_directory_refuses_commits_to_the_other(
    two_disks, sick, eventually
):
    late, stuck = shuffle_on(two_disks, 1), shuffle_on(two_disks, 0)
    late.publish(0, [b"on the good disk"])
    stuck.publish(0, [b"on the sick disk"])
    with late.writer(1, 1) as writer, ThreadPoolExecutor(1) as pool:
        # Enough to be sent before the commit.
        writer.write(0, BLOCK * 10)
        sick.with_suffix(".hangs").touch()
        pool.submit(stuck.app.remove)
        eventually(lambda: two_disks.json("status")["stored"]["outputs"] == 0)
        with pytest.raises(shuffled_client.AbortedError, match="removed"):
            writer.commit()


def test_a_directory_that_is_wiped_under_a_running_daemon_changes_the_generation(
    daemon, eventually
):
    shuffle = shuffle_on(daemon)
    lost, mapped = (shuffle.app.shuffle(number).publish(0, [BLOCK]) for number in range(2))
    assert read(shuffle.app.shuffle(1), mapped) == BLOCK
    shutil.rmtree(daemon.data.rename(daemon.data.with_name("wiped")))
    eventually(lambda: daemon.json("status")["location"]["generation"] > lost.location.generation)
    with pytest.raises(shuffled_client.DataLossError):
        read(shuffle, lost)
    shuffle = shuffle.app.shuffle(1)
    again = shuffle.publish(0, [b"again"])
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert read(shuffle, again) == b"again"
    assert daemon.json("status")["location"]["generation"] == again.location.generation


def test_a_daemon_starts_without_a_broken_directory(start, sick):
    daemon = start("--data-dir", sick)
    shuffle = shuffle_on(daemon)
    kept, lost = (shuffle.publish(map_id, [BLOCK]) for map_id in range(2))
    daemon.stop()
    # Reading it then fails as it would on a dead disk, and not for lack of permission.
    (sick / "node.json").unlink()
    (sick / "node.json").mkdir()
    daemon.start()
    assert "restart once it is mended" in problems(daemon)[1]
    assert read(shuffle, kept) == BLOCK
    with pytest.raises(shuffled_client.DataLossError, match="generation"):
        read(shuffle, lost)
    assert [read(shuffle, shuffle.publish(map_id, [b"x"])) for map_id in (2, 3)] == [b"x"] * 2

    # It is mended by a reboot, and does not bring back what was removed meanwhile.
    shuffle.remove()
    daemon.stop()
    (sick / "node.json").rmdir()
    daemon.socket.with_suffix(".removed").unlink()
    daemon.start()
    assert daemon.json("status")["stored"]["outputs"] == 0


def restart_with_faults(daemon, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(ROOT / "dist" / "test" / "libfaulty_disk.so"))
        daemon.start()


@pytest.mark.optimised
def test_a_directory_that_hangs_at_the_start_is_left_out(two_disks, sick, monkeypatch):
    shuffle = shuffle_on(two_disks)
    kept, _ = (shuffle.publish(map_id, [BLOCK]) for map_id in range(2))
    two_disks.stop()
    sick.with_suffix(".hangs").touch()
    restart_with_faults(two_disks, monkeypatch)
    assert "disk_timeout" in problems(two_disks)[1]
    assert read(shuffle, kept) == BLOCK
    assert two_disks.stop() == 0

    two_disks.data.with_suffix(".hangs").touch()
    with pytest.raises(CommandError, match=f"shuffled: data directory {sick}: its disk has not"):
        restart_with_faults(two_disks, monkeypatch)
    two_disks.data.with_suffix(".hangs").unlink()
    sick.with_suffix(".hangs").unlink()
    two_disks.start()


@pytest.mark.optimised
@pytest.mark.parametrize("fault", [".fails", ".hangs"])
def test_a_removal_that_a_disk_resists_holds_after_a_reboot(two_disks, sick, eventually, fault):
    shuffle = shuffle_on(two_disks, retry_for=0)
    for map_id in range(4):
        shuffle.publish(map_id, [BLOCK])
    sick.with_suffix(fault).touch()
    with pytest.raises(shuffled_client.ShuffledError):
        shuffle.remove()
    eventually(lambda: (two_disks.data / "removed").exists() and not files(two_disks.data))
    two_disks.stop(signal.SIGKILL)
    assert files(sick)
    two_disks.socket.with_suffix(".removed").unlink()
    two_disks.start()
    assert two_disks.json("status")["stored"]["outputs"] == 0
    eventually(lambda: not files(sick))


@pytest.mark.optimised
def test_a_stop_syncs_every_segment_and_says_so_only_if_it_has(two_disks, sick, monkeypatch):
    def is_marked_as_running():
        return json.loads((two_disks.data / "node.json").read_text())["running"]

    for map_id in range(6):
        shuffle_on(two_disks, map_id // 2).publish(map_id, [BLOCK])
    # What a killed daemon wrote is still unsynced.
    two_disks.stop(signal.SIGKILL)
    restart_with_faults(two_disks, monkeypatch)
    shuffle_on(two_disks, 9).publish(0, [BLOCK])
    for directory in (two_disks.data, sick):
        directory.with_suffix(".syncs").touch()
    assert two_disks.stop() == 0
    for directory in (two_disks.data, sick):
        synced = set(map(Path, directory.with_suffix(".syncs").read_text().split()))
        assert synced == {*files(directory), directory / "segments"}
    assert not is_marked_as_running()

    restart_with_faults(two_disks, monkeypatch)
    sick.with_suffix(".fails").touch()
    two_disks.stop()
    assert is_marked_as_running()
    assert "a reboot may lose outputs" in two_disks.log.read_text()
