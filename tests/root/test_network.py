"""Two daemons in network namespaces of their own, joined by a veth pair."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import shuffled_client
from shuffled_client import DeadlineExceededError, Scope, UnavailableError
from tests.faults.conftest import transport_flags  # noqa: F401
from tests.faults.support import MIB, noise, reads_as
from tools.cluster import BIN, run

LARGE = noise("large", 32 * MIB)
# As with a container bridge, both hosts have this address, and it leads nowhere.
DECOY_ADDRESS = "10.0.0.1"


class Host:
    """One thread owns the namespaces, and passes them to the processes that it starts.

    They have no name, so they end with those processes, and the machine's own are never touched.
    """

    def __init__(self, stack, address):
        self.address = address
        self._thread = stack.enter_context(
            ThreadPoolExecutor(1, initializer=os.unshare, initargs=[os.CLONE_NEWNET])
        )
        self.id = self.call(threading.get_native_id)
        self.run("ip link set lo up")

    def call(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    def run(self, command):
        return self.call(run, command.split()).decode()

    def bring_up(self, interface, address):
        self.run(f"ip address add {address}/24 dev {interface}")
        self.run(f"ip link set {interface} up")


@pytest.fixture
def stack(start):
    assert os.geteuid() == 0, "./dev test root must be run as root"
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def hosts(stack, start, eventually, request):
    """A source and a reader. The decoy comes first by name, by index and by address."""
    hosts = source, reader = Host(stack, "10.77.0.1"), Host(stack, "10.77.0.2")
    for host in hosts:
        host.run("ip link add a-decoy type veth peer name a-dead-end")
        host.bring_up("a-decoy", DECOY_ADDRESS)
        host.run("ip link set a-dead-end up")
    source.run(f"ip link add wire type veth peer name wire netns {reader.id}")
    for host in hosts:
        host.bring_up("wire", host.address)
    flags = [*request.getfixturevalue("transport_flags"), "--set", "peers.timeout=2s"]
    for host in hosts:
        eventually(lambda host=host: "state UP" in host.run("ip link show wire"))
        host.daemon = host.call(start, *flags, listen=f"{host.address}:7733")
        host.output = shuffle_at(stack, host).publish(0, [LARGE])
    return hosts


def shuffle_at(stack, host, **options):
    client = stack.enter_context(shuffled_client.connect(host.daemon.socket, **options))
    return client.app("etl").shuffle(0)


def unplug(source, _reader, is_cut):
    source.run(f"ip link set wire {'down' if is_cut else 'up'}")


def drop_silently(source, reader, is_cut):
    """Frames go to an address that nobody has, so neither kernel learns of a fault."""
    for host, other in [(source, reader), (reader, source)]:
        if is_cut:
            host.run(f"ip neighbour replace {other.address} dev wire lladdr 02:00:00:00:00:01")
        else:
            host.run(f"ip neighbour delete {other.address} dev wire")


@pytest.mark.usefixtures("transport_flags")
@pytest.mark.parametrize("set_link", [unplug, drop_silently])
def test_a_cut_link_fails_fetches_in_time_and_a_healed_one_resumes_them(hosts, stack, set_link):
    source, reader = hosts
    hasty, patient = (shuffle_at(stack, reader, window_size=MIB, retry_for=s) for s in (0, 90))
    failing, resuming = (at.fetch_chunks([source.output], 0, timeout=90) for at in (hasty, patient))
    cut_short, whole = [next(failing)], [next(resuming)]
    set_link(source, reader, is_cut=True)

    started = time.monotonic()
    with pytest.raises(UnavailableError) as in_mid_transfer:
        cut_short.extend(failing)
    with pytest.raises((UnavailableError, DeadlineExceededError)) as on_connecting:
        next(hasty.fetch([source.output], 0, timeout=90))
    assert time.monotonic() - started < 30
    for error in (in_mid_transfer.value, on_connecting.value):
        assert (error.scope, error.location) == (Scope.LOCATION, source.output.location)
    assert not any(chunk.ends_block for chunk in cut_short)
    assert reads_as(hasty, [reader.output], [LARGE])

    set_link(source, reader, is_cut=False)
    whole.extend(resuming)
    is_whole = b"".join(chunk.data for chunk in whole) == LARGE
    assert is_whole
    assert reads_as(shuffle_at(stack, source, retry_for=90), [reader.output], [LARGE])


@pytest.mark.usefixtures("transport_flags")
def test_a_link_too_slow_for_a_batch_within_any_time_out_still_delivers(hosts, stack):
    source, reader = hosts
    block = LARGE[: 3 * MIB]
    output = shuffle_at(stack, source).publish(1, [block])
    # Four seconds for the batch, where a connection may be silent for two.
    source.run("tc qdisc add dev wire root tbf rate 6mbit burst 32k latency 50ms")
    assert reads_as(shuffle_at(stack, reader, retry_for=10), [output], [block])


@pytest.mark.usefixtures("transport_flags")
def test_a_decoy_interface_gets_no_port_and_no_connection(hosts, stack):
    for host, other in [hosts, hosts[::-1]]:
        assert reads_as(shuffle_at(stack, host), [other.output], [LARGE])
    for host in hosts:
        # The daemon is alone in its namespace, so every socket there is its own.
        sockets = [line.split() for line in host.run("ss -Htuan").splitlines()]
        assert {local.rpartition(":")[0] for *_, local, _ in sockets} == {host.address}
        assert not any(remote.startswith(f"{DECOY_ADDRESS}:") for *_, remote in sockets)


def test_a_daemon_waits_for_its_interface_to_get_an_address(stack, work, eventually):
    host = Host(stack, "10.77.0.1")
    host.run("ip link add late type veth peer name end")
    log = stack.enter_context((work / "log").open("w"))
    socket = ["--socket", work / "socket"]
    command = [BIN / "shuffled", *socket, "--data-dir", work / "data", "--listen", "late"]
    daemon = stack.enter_context(host.call(subprocess.Popen, command, stderr=log))
    stack.callback(daemon.terminate)
    eventually(lambda: "waiting for it" in (work / "log").read_text())
    host.bring_up("late", host.address)
    status = json.loads(run([BIN / "shuffle-ctl", *socket, "--json", "wait"]))
    assert status["location"]["address"] == "10.77.0.1:7733"
