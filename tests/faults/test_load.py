"""Far more outputs, requests and bytes than usual."""

import statistics
import time
from signal import SIGKILL

import pytest

from shuffled_client import Location, Output
from tests.faults.support import KIB, MIB, reads_as, repeating, resident_growth
from tools.chaos.usage import resident_bytes


def shape(maps, partitions, block_size):
    return ["--maps", maps, "--blocks", maps * partitions, "--block-size", block_size]


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("count", "budget"),
    [
        (20_000, 16 * MIB),
        pytest.param(10**6, 384 * MIB, marks=[pytest.mark.long, pytest.mark.timeout(1800)]),
    ],
)
def test_tiny_outputs_stay_within_the_budget_before_and_after_a_restart(
    start, connect, count, budget
):
    daemon = start("--memory", budget)
    idle = resident_bytes(daemon)
    with resident_growth(daemon) as growth:
        daemon.ctl("--no-window", "bench", *shape(count, 1, 8), "--keep", "--seconds", 0)
    assert growth[0] < budget
    assert daemon.json("status")["memory"]["peak_bytes"] <= budget
    assert len(list(daemon.data.rglob("*"))) < count / 100

    daemon.stop(SIGKILL)
    daemon.start()
    assert daemon.json("status")["stored"]["outputs"] == count
    assert resident_bytes(daemon) - idle < budget
    outputs = [Output(Location(), map_id, 1, 8) for map_id in range(count)]
    stamps = [(output.map_id << 32).to_bytes(8, "little") for output in outputs]
    assert reads_as(connect(daemon).app("shuffle-ctl-bench").shuffle(0), outputs, stamps)


def test_status_and_leases_answer_while_the_data_path_is_saturated(
    start_peer, connect, spawn, eventually
):
    daemon, peer = (start_peer("--resource", "gpu=0") for _ in range(2))
    load = ["bench", *shape(32, 2, MIB), "--threads", 8, "--in-flight", 4]
    for at in (daemon, peer):
        at.ctl(*load, "--keep", "--seconds", 0)
    benches = [
        spawn(reader.command(*load, "--from", source.address, "--seconds", 600))
        for reader, source in [(daemon, peer), (peer, daemon)]
    ]
    writes = connect(daemon).app("writer").shuffle(0)

    def publish():
        writes.publish(0, [bytes(16 * MIB)])
        writes.remove()

    def moved():
        traffic = daemon.json("status")["traffic"]
        return min(traffic["fetched_remote_bytes"], traffic["served_bytes"])

    eventually(moved)
    before, waits = moved(), []
    with repeating(publish):
        while len(waits) < 40 or moved() < before + 256 * MIB:
            started = time.monotonic()
            client = connect(daemon, retry_for=0, timeout=30)
            client.status()
            client.lease(gpu=1, timeout=0).release()
            waits.append(time.monotonic() - started)
            client.close()
            assert all(bench.poll() is None for bench in benches)
    # Each direction has 1 GiB of requests open, which takes seconds to serve.
    assert statistics.median(waits) < 1
    assert max(waits) < 10


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("usual", "tenfold"),
    [
        pytest.param((1000, 4, 64), (10_000, 4, 64), id="outputs", marks=pytest.mark.long),
        pytest.param((8, 500, 64), (8, 5000, 64), id="partitions", marks=pytest.mark.long),
        pytest.param((8, 8, 512 * KIB), (8, 8, 5120 * KIB), id="bytes"),
    ],
)
def test_time_and_memory_grow_no_faster_than_the_data(start_peer, usual, tenfold):
    def cost_of(size):
        daemons = reader, source = [start_peer("--memory", "128m") for _ in range(2)]
        seconds = -sum(daemon.cpu_seconds() for daemon in daemons)
        with resident_growth(*daemons) as growth:
            reader.ctl("bench", *shape(*size), "--source-socket", source.socket, "--seconds", 0)
        seconds += sum(daemon.cpu_seconds() for daemon in daemons)
        peaks = [daemon.json("status")["memory"]["peak_bytes"] for daemon in daemons]
        return seconds, sum(growth), sum(peaks)

    seconds, resident, budgeted = (
        large / small for small, large in zip(cost_of(usual), cost_of(tenfold), strict=True)
    )
    # A cost that grows with the square would be 100. Busy neighbours can double processor time.
    assert seconds < 30
    assert resident < 10
    assert budgeted < 10
