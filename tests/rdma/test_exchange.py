"""Two daemons on Soft-RoCE in an emulated guest. exchange.sh compares every byte."""

import operator
import re

import pytest

from tests.rdma.guest import load, peer_in, run_in_guest

RDMA_MTU = 4096

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return run_in_guest("exchange.sh", tmp_path_factory.mktemp("guest"))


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


def test_doctor_moves_its_bytes_by_verbs(out):
    said = (out / "doctor.sound").read_text()
    assert "intact by rc_verbs on rxe" in said
    assert "RDMA port rxe1:1 on v1 is in use" in said
