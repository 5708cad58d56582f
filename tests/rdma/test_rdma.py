"""Two daemons on Soft-RoCE in an emulated guest. exchange.sh compares every byte."""

import json
import operator
import os
import re
import subprocess
from pathlib import Path

import pytest

from tools.cluster import ROOT

HERE = Path(__file__).parent
RDMA_MTU = 4096

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    output = tmp_path_factory.mktemp("guest")
    cache = Path(os.environ["SHUFFLED_CACHE"]) / "rdma-guest"
    job = HERE / "exchange.sh"
    done = subprocess.run(
        ["bash", HERE / "boot.sh", cache, output, job, ROOT, ROOT / ".env"], check=False
    )
    assert done.returncode == 0, "".join(log.read_text() for log in sorted(output.glob("?.log")))
    return output


def load(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("device", "start", "end"), [(1, "before", "between"), (0, "between", "after")]
)
def test_the_readers_device_counts_the_bytes_and_tcp_does_not(out, device, start, end):
    before, after = (
        [int(n) for n in (out / f"counters.{when}").read_text().split()] for when in (start, end)
    )
    needed = int((out / "size").read_text()) / RDMA_MTU
    packets, tcp_segments = after[device] - before[device], after[2] - before[2]
    print(f"rxe{device} received {packets} packets for {needed:.0f} of data; TCP {tcp_segments}")
    assert needed <= packets <= 1.5 * needed
    assert tcp_segments < 100


@pytest.mark.parametrize(("name", "device"), [("a", "rxe0:1"), ("b", "rxe1:1")])
def test_bytes_land_in_the_window_and_peers_names_verbs(out, name, device):
    size = int((out / "size").read_text())
    traffic = load(out / f"{name}.status")["traffic"]
    assert (traffic["fetched_remote_bytes"], traffic["served_bytes"]) == (size, size)
    assert traffic["inline_bytes"] == 0
    (peer,) = load(out / f"{name}.peers")["peers"]
    assert (peer["transport"], peer["device"], peer["rdma"]) == ("rc_verbs", device, True)


def test_small_blocks_go_by_verbs_too(out):
    assert load(out / "small.bench")["transport"] == "rc_verbs on rxe1:1"


@pytest.mark.parametrize(("how", "transport"), [("rdma", "rc_verbs"), ("tcp", "tcp")])
def test_a_restarted_peer_is_reached_by_what_it_now_has(out, how, transport):
    (peer,) = load(out / f"b.peers.{how}")["peers"]
    assert (peer["transport"], peer["rdma"]) == (transport, how == "rdma")


@pytest.mark.parametrize(("start", "end"), [("warm", "large"), ("large", "small")])
def test_a_byte_is_copied_once_and_only_the_window_is_registered(out, start, end):
    before, after = (map(int, (out / f"tally.{when}").read_text().split()) for when in (start, end))
    copied_out, registered_out, copied_in, registered_in = map(operator.sub, after, before)
    # The small blocks are fetched twice.
    size = int((out / "large.bytes").read_text()) if end == "large" else 2 * 4096 * 4096
    print(
        f"{end} blocks: copies {copied_out / size:.3f} at the source, {copied_in / size:.3f} here"
    )
    print(f"registrations: {registered_out} at the source, {registered_in} here")
    # The rest is piece tables and messages.
    assert size <= copied_out < 1.05 * size
    assert copied_in < 0.05 * size
    assert (registered_out, registered_in) == (0, 1)


def test_doctor_moves_its_bytes_by_verbs(out):
    said = (out / "doctor.sound").read_text()
    assert "intact by rc_verbs on rxe1:1" in said
    assert "RDMA port rxe1:1 on v1 is in use" in said


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("misplaced", "the listen address 127.0.0.1 is on lo, which has no RDMA port"),
        ("limited", "the memlock limit is 64.0 MiB, and RDMA pins"),
        ("barred", "RDMA port rxe1:1 cannot be used"),
    ],
)
def test_unusable_rdma_is_named_by_doctor_and_at_start(out, name, fault):
    assert re.search(f"FAULT .*{fault}.*\n +Remedy: ", (out / f"doctor.{name}").read_text())
    assert f"warning {fault}" in (out / f"{name}.log").read_text()


def listening(path):
    return [line for line in path.read_text().splitlines() if line.split()[3] == "0A"]


def test_rdma_only_opens_no_tcp_port(out):
    (peer,) = load(out / "b.peers.only")["peers"]
    assert (peer["transport"], peer["rdma"]) == ("rc_verbs", True)
    assert listening(out / "tcp.both")
    assert listening(out / "tcp.only") == []


def test_a_cut_link_fails_the_fetch_in_time_and_blames_the_peer(out):
    """That it works again once the link is healed is checked in the guest."""
    said, seconds = (out / "cut.error").read_text(), int((out / "cut.seconds").read_text())
    print(f"after {seconds} s: {said}")
    assert "UNAVAILABLE: peer 10.77.0.1:7733" in said
    assert 0 < int((out / "cut.bytes").read_text()) < 6 * 17_000_000
    # The retry time is 20 s.
    assert seconds < 60
