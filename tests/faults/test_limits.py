"""Quotas and limits refuse by name, and cost nobody else anything."""

import signal
import threading
from contextlib import ExitStack

import pytest

import shuffled_client
from shuffled_client import ResourceExhaustedError, _api
from shuffled_client._connection import Connection, Stream
from shuffled_client._patience import Patience
from tests.faults.support import reads_as

MIB = bytes(1 << 20)


def connect(daemon, **options):
    # A refusal that was retried would run into the test's own timeout.
    return shuffled_client.connect(daemon.socket, **{"retry_for": 3600, **options})


def test_disk_quotas_hold_across_a_restart_and_are_freed_by_removal(start):
    daemon = start("--set", "quotas.app_disk=4m", "--set", "quotas.user_disk=7m")
    with connect(daemon) as client:
        first, second = client.app("first").shuffle(0), client.app("second", secret="s").shuffle(0)
        kept = first.publish(0, [MIB] * 3)
        second.publish(0, [MIB] * 3)
        for _ in range(2):
            with pytest.raises(ResourceExhaustedError, match=r"app 'first'.*'quotas\.app_disk'"):
                first.publish(1, [MIB * 2])
            with pytest.raises(ResourceExhaustedError, match=r"uid \d+.*'quotas\.user_disk'"):
                client.app("third").shuffle(0).publish(0, [MIB] * 2)
            daemon.stop(signal.SIGKILL)
            daemon.start()
        assert reads_as(first, [kept], [MIB] * 3, partition=range(3))
        first.remove()
        first.publish(1, [MIB] * 3)


def hoard(stack, shuffle):
    """Opens publishes until one is refused."""
    for map_id in range(10_000):
        writer = stack.enter_context(shuffle.writer(map_id, 1))
        try:
            writer.write(0, bytes(70_000))
        except ResourceExhaustedError as refusal:
            return str(refusal)
    return "never refused"


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("quotas.app_memory=2m", "app 'hog''s 2.0 MiB budget (the 'quotas.app_memory' setting)"),
        ("memory=32m", "the rest is kept for apps and users that hold less"),
    ],
)
def test_an_app_that_takes_all_the_memory_it_can_leaves_some(start, flag, said, eventually):
    daemon = start("--set", flag)
    idle = daemon.json("status")["memory"]["used_bytes"]
    with connect(daemon, retry_for=0, window_size=0) as client, ExitStack() as stack:
        assert said in hoard(stack, client.app("hog").shuffle(0))
        other = client.app("other").shuffle(0)
        assert next(other.fetch([other.publish(0, [MIB])], 0)).data == MIB
        other.remove()
    eventually(lambda: daemon.json("status")["memory"]["used_bytes"] == idle)


def test_a_publish_waits_for_memory(start):
    daemon = start("--set", "quotas.app_memory=2m")
    with connect(daemon) as patient, connect(daemon, retry_for=0) as hasty, ExitStack() as stack:
        hoard(stack, hasty.app("etl").shuffle(0))
        threading.Timer(0.5, hasty.close).start()
        shuffle = patient.app("etl").shuffle(1)
        assert reads_as(shuffle, [shuffle.publish(0, [MIB])], [MIB])


def test_a_users_memory_quota_covers_all_of_its_apps(start):
    daemon = start("--set", "quotas.user_memory=3m", "--set", "quotas.app_memory=2m")
    with connect(daemon, retry_for=0) as client, ExitStack() as stack:
        hoard(stack, client.app("first").shuffle(0))
        assert "'quotas.user_memory'" in hoard(stack, client.app("second").shuffle(0))


def test_partitions_outputs_and_names(start, put, refused):
    daemon = start("--set", "limits.outputs=2")
    with connect(daemon) as client:
        shuffle = client.app("etl").shuffle(0)
        shuffle.writer(0, 2**24).commit()
        with pytest.raises(ValueError, match=r"16777216 partitions \(the 'limits.partitions'"):
            shuffle.writer(1, 2**24 + 1).commit()
        shuffle.app.shuffle(1).publish(0, [b"x"])
        with pytest.raises(ResourceExhaustedError, match=r"2 outputs.*'limits\.outputs'"):
            shuffle.publish(1, [b"x"])
        client.app("other").shuffle(0).publish(0, [b"x"])
    assert "1 to 255 bytes" in refused(daemon.command(*put(b"x", app="n" * 256)))


@pytest.mark.parametrize("limit", ["limits.clients", "limits.user_clients"])
def test_a_client_too_many_is_told_so_and_dropped(start, put, refused, limit, eventually):
    daemon = start("--set", f"{limit}=3")
    with ExitStack() as stack:
        admitted = [stack.enter_context(connect(daemon)) for _ in range(3)]
        for number, client in enumerate(admitted):
            client.app("etl").shuffle(0).publish(number, [b"x"])
        assert f"'{limit}'" in refused(daemon.command("--retry", 0, *put(b"x", map_id=9)))
        lingering = Connection(str(daemon.socket))
        eventually(lingering.is_broken)
        admitted[0].app("etl").shuffle(0).publish(3, [b"x"])
    with connect(daemon) as client:
        client.app("etl").shuffle(0).publish(9, [b"x"])


def test_peers_are_limited(start, put, get, refused):
    reader, sources = start("--workers", 1, "--set", "limits.peers=1"), [start(), start()]
    for source in sources:
        source.ctl(*put(b"x"))
    assert reader.ctl(*get(), "--from", sources[0].address) == b"x"
    assert "'limits.peers'" in refused(
        reader.command("--retry", 0, *get(), "--from", sources[1].address)
    )


def test_requests_that_are_never_finished_do_not_pile_up(start, put):
    class Unfinished(bytes):
        """A message that says that it is one byte longer."""

        def __len__(self):
            return super().__len__() + 1

    daemon = start("--memory", "64m")
    connection = Connection(str(daemon.socket))
    sent = 0

    def flood():
        nonlocal sent
        for sent in range(500):  # noqa: B007
            connection.send(Stream(), _api.REMOVE, Unfinished(3 << 20), False, Patience(30))

    with pytest.raises(shuffled_client.UnavailableError):
        flood()
    assert sent < 25
    assert "requests that are not whole" in daemon.log.read_text()
    daemon.ctl(*put(MIB))
