"""Faults are planted on a daemon that is not root, and `doctor` must name each with its remedy."""

import socket
import subprocess

import pytest

from tests.root.test_network import DECOY_ADDRESS, hosts, stack, transport_flags  # noqa: F401
from tests.root.test_users import ALICE, BOB, as_alice_at_home, as_user
from tests.system.test_operator import faults_of
from tools.cluster import run


@pytest.fixture
def alices(start, work):
    return lambda *wrapper: start(wrapper=[*wrapper, *as_alice_at_home(work / "node0")])


def test_a_low_memlock_limit(alices):
    daemon = alices("prlimit", "--memlock=65536")
    (found,) = [f for f in daemon.json("doctor")["findings"] if f["check"] == "memlock"]
    assert found["verdict"] == "VERDICT_WARNING"
    assert "the memlock limit is 64.0 KiB" in found["detail"]
    assert "LimitMEMLOCK=infinity" in found["remedy"]


@pytest.mark.parametrize("part", [".", "segments"])
def test_an_unwritable_directory(alices, part):
    daemon = alices()
    daemon.ctl("doctor")
    (daemon.data / part).chmod(0o500)
    (fault,) = faults_of(daemon.command("doctor"))
    assert fault.startswith(f"directory: {daemon.data} is not writable")
    assert f"writable for uid {ALICE}" in fault


def test_a_socket_that_the_caller_may_not_use(start):
    daemon = start("--set", "socket_mode=0660")
    (fault,) = faults_of(as_user(BOB, daemon.command("doctor")))
    assert "with mode 0660; join that group, or widen the 'socket_mode'" in fault


@pytest.mark.usefixtures("transport_flags")
def test_a_listen_address_on_the_wrong_device(hosts, start):  # noqa: F811
    source, reader = hosts
    assert "intact" in reader.daemon.ctl("doctor", source.daemon.address).decode()
    misplaced = reader.call(start, "--set", "peers.timeout=1s", listen=f"{DECOY_ADDRESS}:7733")
    listen, peer = faults_of(misplaced.command("doctor", source.daemon.address))
    assert 'is on a-decoy, but the route to 10.77.0.1 leaves by wire => set "listen"' in listen
    assert peer.startswith("peer: no test transfer got through")


@pytest.mark.usefixtures("transport_flags")
def test_an_unreachable_peer(hosts):  # noqa: F811
    source, reader = hosts
    source.run("ip address flush dev wire")
    (fault,) = faults_of(reader.daemon.command("doctor", source.daemon.address))
    assert f"peer {source.daemon.address}: cannot connect" in fault
    assert "check that the node is up" in fault


def test_only_an_administrator_or_the_daemons_user_drains(alices, refused):
    daemon = alices()
    assert "PERMISSION_DENIED" in refused(as_user(BOB, daemon.command("drain")))
    assert not daemon.json("status")["draining"]
    run(as_user(ALICE, daemon.command("drain")))
    assert daemon.json("drain", "--undo")["draining"] is False


def test_users_cannot_pile_checks_up(start, stack):  # noqa: F811
    daemon = start("--set", "peers.timeout=60s")
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    silent.settimeout(30)
    slow = as_user(ALICE, daemon.command("doctor", f"127.0.0.1:{silent.getsockname()[1]}"))
    stack.callback(stack.enter_context(subprocess.Popen(slow, stdout=subprocess.DEVNULL)).kill)
    stack.enter_context(silent.accept()[0])
    (fault,) = faults_of(as_user(BOB, daemon.command("--retry", 0, "doctor")))
    assert "another check of this node is under way" in fault
    daemon.ctl("doctor")
