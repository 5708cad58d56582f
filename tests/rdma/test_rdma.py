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
RAILS = 2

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


def peer_in(path):
    (peer,) = load(path)["peers"]
    return peer


def test_daemons_take_up_devices_that_appear_later(out):
    assert load(out / "a.status")["devices"] == ["rxe0:1", "rxe2:1", "lo"]
    assert load(out / "waiting.status")["location"]["address"].startswith("10.77.0.")
    assert "waiting for it" in (out / "waiting.log").read_text()


@pytest.mark.parametrize("rdma", ["without", "with"])
def test_a_daemon_listens_on_one_port(out, rdma):
    sockets = [line.split()[3] for line in (out / f"listening.{rdma}").read_text().splitlines()]
    status_page = "127.0.0.1:7734"
    assert sorted(sockets) == ["10.99.0.1:7001", "10.99.0.1:7002", status_page]
    assert (out / "rdma.listeners").read_text() == ""


@pytest.mark.parametrize(
    ("devices", "start", "end"), [((1, 3), "before", "between"), ((0, 2), "between", "after")]
)
def test_both_of_the_readers_devices_count_the_bytes_and_tcp_does_not(out, devices, start, end):
    before, after = (map(int, (out / f"counters.{at}").read_text().split()) for at in (start, end))
    *packets, tcp_bytes = map(operator.sub, after, before)
    needed = int((out / "size").read_text()) / RDMA_MTU
    received = [packets[device] for device in devices]
    print(f"rxe{devices} received {received} packets for {needed:.0f} of data; TCP {tcp_bytes} B")
    assert needed <= sum(received) <= 1.5 * needed
    assert min(received) > 0.3 * needed
    assert tcp_bytes < 50_000


@pytest.mark.parametrize(
    ("name", "devices"), [("a", {"rxe0:1", "rxe2:1"}), ("b", {"rxe1:1", "rxe3:1"})]
)
def test_bytes_land_in_the_window_and_peers_names_verbs(out, name, devices):
    assert load(out / f"{name}.status")["traffic"]["inline_bytes"] == 0
    peer = peer_in(out / f"{name}.peers")
    assert (peer["transport"], peer["rdma"], peer["rdma_problem"]) == ("rc_verbs", True, "")
    assert set(peer["device"].split("+")) == devices


def test_small_blocks_go_by_verbs_too(out):
    assert load(out / "small.bench")["transport"].startswith("rc_verbs on rxe")


def test_a_fetch_outlives_one_rail_and_then_both_and_everything_says_so(out):
    """That the bytes are right, and that both rails are taken up again, is checked in the guest."""
    assert peer_in(out / "b.peers.one")["device"] == "rxe1:1"
    peer = peer_in(out / "b.peers.none")
    assert (peer["transport"], peer["rdma"]) == ("tcp", False)
    assert "rxe1:1: " in peer["rdma_problem"]
    assert "connected; no RDMA on rxe1:1: " in (out / "peers.none").read_text()
    said = (out / "doctor.none").read_text()
    assert "peer 10.99.0.1:7001 is not reached by RDMA on rxe1:1" in said
    assert "RDMA port rxe3:1 is DOWN" in said
    metrics = (out / "metrics.none").read_text()
    assert 'shuffled_peers{state="tcp"} 1' in metrics
    for name in ("ports 1", "paths_down [12]", "failures_total [1-9]"):
        assert re.search(f"^shuffled_rdma_{name}", metrics, re.MULTILINE)


@pytest.mark.parametrize(("how", "transport"), [("ucx", "rc_verbs"), ("tcp", "tcp")])
def test_a_restarted_peer_is_reached_by_what_it_now_has(out, how, transport):
    peer = peer_in(out / f"b.peers.{how}")
    assert (peer["transport"], peer["rdma"]) == (transport, how == "ucx")
    assert ("the peer has no RDMA port in use" in peer["rdma_problem"]) == (how == "tcp")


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
    assert (registered_out, registered_in) == (0, RAILS)


def test_doctor_moves_its_bytes_by_verbs(out):
    said = (out / "doctor.sound").read_text()
    assert "intact by rc_verbs on rxe" in said
    assert "RDMA port rxe1:1 on v1 is in use" in said


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("limited", "the memlock limit is 64.0 MiB, and RDMA pins"),
        ("barred", "RDMA port rxe1:1 cannot be used"),
    ],
)
def test_unusable_rdma_is_named_by_doctor_and_at_start(out, name, fault):
    assert re.search(f"FAULT .*{fault}.*\n +Remedy: ", (out / f"doctor.{name}").read_text())
    assert f"warning {fault}" in (out / f"{name}.log").read_text()


def test_a_rail_uses_the_gid_of_the_listen_address(out):
    peer = peer_in(out / "b.peers.only")
    assert (peer["transport"], peer["rdma"]) == ("rc_verbs", True)


def test_with_rdma_alone_a_cut_link_fails_the_fetch_in_time_and_blames_the_peer(out):
    """That it works again once the link is healed is checked in the guest."""
    said, seconds = (out / "cut.error").read_text(), int((out / "cut.seconds").read_text())
    print(f"after {seconds} s: {said}")
    assert "UNAVAILABLE: peer 10.66.0.1:7733" in said
    assert 0 < int((out / "cut.bytes").read_text()) < 6 * 17_000_000
    # The retry time is 10 s.
    assert seconds < 60
