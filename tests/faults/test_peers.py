"""Daemons that die or freeze, and fetches that end, while bytes are on their way."""

import itertools
import random
import signal
import time
from contextlib import closing

import pytest

from shuffled_client import DeadlineExceededError, NotFoundError, Scope, UnavailableError
from tests.faults.support import KIB, MIB, noise, reads_as, repeating

# Far more than a small window and the queues behind it hold, so a paused fetch is in mid-transfer.
LARGE = noise("large", 32 * MIB)
BENCH = ["bench", "--block-size", "1m", "--blocks", 16]
# A wait that a frozen peer caused would last for the longer of these.
PROMPT_SECONDS, FOREVER_SECONDS = 20, 80

with_and_without_a_window = pytest.mark.parametrize("window", [MIB, 0], ids=["window", "inline"])


@pytest.fixture
def freeze(stack):
    return lambda daemon: stack.enter_context(daemon.frozen())


def shuffle_of(client, shuffle_id=0):
    return client.app("etl").shuffle(shuffle_id)


def received_from(daemon, peer):
    peers = daemon.json("peers")["peers"]
    return sum(row["received_bytes"] for row in peers if row["location"]["address"] == peer.address)


@pytest.mark.every_transport
@with_and_without_a_window
def test_a_source_killed_in_mid_block_is_blamed_and_the_block_never_ends(
    start_peer, connect, window
):
    source, reader = start_peer(), start_peer("--memory", "32m")
    output = shuffle_of(connect(source)).publish(7, [LARGE])
    shuffle = shuffle_of(connect(reader, window_size=window, retry_for=0))
    fetch = shuffle.fetch_chunks([output], 0)
    chunks = [next(fetch)]
    source.stop(signal.SIGKILL)
    with pytest.raises(UnavailableError) as raised:
        chunks.extend(fetch)
    assert (raised.value.scope, raised.value.location) == (Scope.LOCATION, output.location)
    assert not any(chunk.ends_block for chunk in chunks)
    assert LARGE.startswith(b"".join(chunk.data for chunk in chunks))
    source.start()
    assert reads_as(shuffle, [output], [LARGE])


def test_fetches_at_full_speed_resume_each_time_that_the_source_is_killed(
    start_peer, connect, eventually
):
    source, reader = start_peer(), start_peer()
    output = shuffle_of(connect(source)).publish(0, [LARGE])

    def reading(window):
        shuffle = shuffle_of(connect(reader, window_size=window, retry_for=60))

        def read_it():
            assert reads_as(shuffle, [output], [LARGE])

        return read_it

    with repeating(reading(MIB), reading(32 * MIB), reading(0)):
        for _ in range(6):
            eventually(lambda: source.json("status")["traffic"]["served_bytes"] > 0)
            source.stop(signal.SIGKILL)
            source.start()


def test_a_frozen_daemon_holds_up_only_what_needs_it(
    start_peer, connect, spawn, freeze, eventually
):
    # Little memory makes few send buffers, which the frozen daemon's pulls could all take.
    flags = ["--memory", "64m", "--set", f"peers.timeout={FOREVER_SECONDS}s"]
    first, second, frozen = daemons = [start_peer(*flags) for _ in range(3)]
    outputs, shuffles = {}, {}
    for daemon in daemons:
        daemon.ctl(*BENCH, "--keep", "--seconds", 0)
        shuffles[daemon] = shuffle_of(connect(daemon, window_size=4 * MIB, retry_for=0))
        outputs[daemon] = shuffles[daemon].publish(0, [LARGE])
    busy = [(first, frozen), (frozen, first), (frozen, second), (second, frozen)]
    for reader, source in busy:
        spawn(reader.command(*BENCH, "--from", source.address, "--in-flight", 2, "--seconds", 600))
    eventually(lambda: all(received_from(*pair) > 32 * MIB for pair in busy), 60)
    freeze(frozen)

    for reader, source in [(first, second), (second, first)]:
        # It shares the window with the fetches that must go on.
        with closing(shuffles[reader].fetch([outputs[frozen]], 0, timeout=FOREVER_SECONDS)):
            for _ in range(3):
                assert reads_as(
                    shuffles[reader], [outputs[source]], [LARGE], timeout=PROMPT_SECONDS
                )

    started = time.monotonic()
    with pytest.raises(DeadlineExceededError) as raised:
        next(shuffles[first].fetch([outputs[frozen]], 0, timeout=1))
    assert (raised.value.scope, raised.value.location) == (Scope.LOCATION, outputs[frozen].location)
    assert first.stop() == 0
    assert time.monotonic() - started < PROMPT_SECONDS


def test_a_source_stops_while_a_frozen_reader_has_pulls_queued_on_every_worker(
    start_peer, spawn, freeze, eventually
):
    flags = ["--workers", 4, "--memory", "32m", "--set", f"peers.timeout={FOREVER_SECONDS}s"]
    source, reader = start_peer(*flags), start_peer(*flags)
    source.ctl(*BENCH, "--keep", "--seconds", 0)
    load = [*BENCH, "--from", source.address, "--threads", 8, "--seconds", 600]
    spawn(reader.command("--retry", 60, *load))
    # Which workers hold the send buffers, and which wait for them, is a matter of chance.
    for _ in range(6):
        eventually(lambda: source.json("status")["traffic"]["served_bytes"] > 64 * MIB)
        freeze(reader)
        assert source.stop() == 0
        source.start()
        reader.process.send_signal(signal.SIGCONT)


@pytest.mark.every_transport
def test_the_heartbeat_gives_up_on_a_frozen_source_and_a_thaw_brings_it_back(
    start_peer, connect, freeze
):
    source, reader = (start_peer("--set", "peers.timeout=2s") for _ in range(2))
    output = shuffle_of(connect(source)).publish(0, [LARGE])
    shuffle = shuffle_of(connect(reader, window_size=MIB, retry_for=0))
    fetch = shuffle.fetch_chunks([output], 0, timeout=FOREVER_SECONDS)
    next(fetch)
    freeze(source)
    started = time.monotonic()
    with pytest.raises(UnavailableError) as raised:
        list(fetch)
    assert time.monotonic() - started < PROMPT_SECONDS
    assert (raised.value.scope, raised.value.location) == (Scope.LOCATION, output.location)
    source.process.send_signal(signal.SIGCONT)
    assert reads_as(shuffle_of(connect(reader, retry_for=30)), [output], [LARGE])


@pytest.fixture
def shared_window(start_peer, connect, stack, eventually):
    """A source's client, and a reader's whose window is busy with calls that check their bytes.

    A late byte in a region that has been lent again fails the checksum of the call that has it.
    """
    source, reader = start_peer(), start_peer()
    there, here = connect(source), connect(reader, window_size=8 * MIB, retry_for=0)
    blocks = [noise(map_id, 700 * KIB) for map_id in range(4)]
    outputs = [shuffle_of(there).publish(map_id, [block]) for map_id, block in enumerate(blocks)]

    def fetch():
        assert reads_as(shuffle_of(here), outputs, blocks)

    def publish():
        own = here.app("own").shuffle(0)
        assert reads_as(own, [own.publish(0, blocks[:1])], blocks[:1])
        own.remove()

    with repeating(fetch, fetch, publish):
        yield there, here
    here.close()
    eventually(lambda: not any(reader.json("status")["open"].values()))


@pytest.mark.every_transport
def test_no_late_byte_of_a_cancelled_fetch_lands_in_another_call(shared_window):
    there, here = shared_window
    output = shuffle_of(there, 1).publish(0, [LARGE])
    chance = random.Random(0)
    for _ in range(200):
        with closing(shuffle_of(here, 1).fetch_chunks([output], 0)) as fetch:
            chunks = itertools.islice(fetch, chance.randrange(3))
            assert LARGE.startswith(b"".join(chunk.data for chunk in chunks))
            time.sleep(chance.uniform(0, 0.002))
        del fetch, chunks


def test_no_late_byte_of_a_removed_shuffle_lands_in_another_call(shared_window):
    there, here = shared_window
    block = LARGE[: 20 * MIB]
    for turn in range(25):
        output = shuffle_of(there, 1).publish(turn, [block])
        fetch = shuffle_of(here, 1).fetch_chunks([output], 0)
        chunks = [next(fetch)]
        shuffle_of([here, there][turn % 2], 1).remove([output])
        with pytest.raises(NotFoundError):
            chunks.extend(fetch)
        assert not any(chunk.ends_block for chunk in chunks)
        assert block.startswith(b"".join(chunk.data for chunk in chunks))
