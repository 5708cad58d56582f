"""Clients that lose replies, race, stall or misuse their windows."""

import itertools
import multiprocessing
import random
import resource
import select
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from signal import SIGKILL

import pytest

import shuffled_client
from shuffled_client import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    NotFoundError,
    ResourceExhaustedError,
    ShuffledError,
    _api,
)
from tests.faults.support import KIB, MIB, noise, read, reads_as, repeating, resident_growth

# A child of these only runs a function of this module, and uses none of the parent's threads.
processes = multiprocessing.get_context("fork")


@contextmanager
def child(target, *arguments):
    process = processes.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def relay(listener, daemon, lose=None):
    """Serves one connection. Returns True if it hung up instead of passing on the reply `lose`."""
    with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
        far.connect(str(daemon.socket))
        while True:
            for sender in select.select([near, far], [], [])[0]:
                with suppress(ConnectionError):
                    if data := sender.recv(MIB):
                        if sender is far and lose and lose in data:
                            return True
                        (near if sender is far else far).sendall(data)
                        continue
                return False


@pytest.mark.parametrize("size", [40 * KIB, 2 * MIB], ids=["one message", "streamed"])
def test_a_commit_whose_reply_is_lost_is_stored_once(daemon, connect, work, size):
    block, map_id = noise("block", size), 0x5EED_5EED_5EED_5EED
    reply = _api.PUBLISH.response(output={"map_id": map_id}).output.SerializeToString()
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as proxy:
        listener.bind(str(work / "proxy"))
        listener.listen()
        listener.settimeout(30)
        losses = [proxy.submit(relay, listener, daemon, lose) for lose in (reply, None)]
        with shuffled_client.connect(work / "proxy", window_size=0) as client:
            # A writer cannot start again, so only the repeated commit can succeed.
            writer = client.app("etl").shuffle(0).writer(map_id, 1)
            writer.write(0, block)
            output = writer.commit()
    assert [loss.result() for loss in losses] == [True, False]

    stored = daemon.json("status")["stored"]
    assert (stored["outputs"], stored["bytes"]) == (1, size)
    # A segment's first 64 KiB are its header and its commit records.
    assert sum(file.stat().st_size - 64 * KIB for file in daemon.data.rglob("*.seg")) < 1.5 * size
    assert reads_as(connect(daemon).app("etl").shuffle(0), [output], [block])


RACES = 100


def block_of_attempt(attempt, map_id):
    return noise(f"{attempt}/{map_id}", [100, 200 * KIB][map_id % 2] + attempt)


def attempt_each_map(daemon, attempt, barrier, results):
    with shuffled_client.connect(daemon.socket) as client:
        for map_id in range(RACES):
            writer = client.app("etl").shuffle(0).writer(map_id, 1)
            writer.write(0, block_of_attempt(attempt, map_id))
            barrier.wait(60)
            try:
                results.put((attempt, writer.commit()))
            except AlreadyExistsError as lost:
                results.put((None, lost.winner))


def test_of_two_attempts_at_a_map_one_wins_and_both_name_it(daemon, connect):
    barrier, results = processes.Barrier(2), processes.Queue()
    with (
        child(attempt_each_map, daemon, 0, barrier, results),
        child(attempt_each_map, daemon, 1, barrier, results),
    ):
        outcomes = [results.get(timeout=60) for _ in range(2 * RACES)]
    wins = [(attempt, output) for attempt, output in outcomes if attempt is not None]
    outputs = [output for _, output in wins]
    assert sorted(output.map_id for output in outputs) == list(range(RACES))
    assert {output for attempt, output in outcomes if attempt is None} == set(outputs)

    blocks = [block_of_attempt(attempt, output.map_id) for attempt, output in wins]
    shuffle = connect(daemon).app("etl").shuffle(0)
    assert reads_as(shuffle, outputs, blocks)
    daemon.stop(SIGKILL)
    daemon.start()
    assert reads_as(shuffle, outputs, blocks)
    assert daemon.json("status")["stored"]["bytes"] == sum(map(len, blocks))


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.optimised
@pytest.mark.usefixtures("many_descriptors")
@pytest.mark.parametrize(
    "budget",
    [pytest.param(512 * MIB, marks=pytest.mark.long), 64 * MIB],
    ids=["room for all", "room for some"],
)
def test_500_readers_that_stop_reading_stay_in_budget_and_hold_up_no_other_app(
    start_peer, connect, stack, budget
):
    daemons = reader, source = [start_peer("--memory", budget) for _ in range(2)]
    block = noise("block", 32 * MIB)
    outputs = [
        connect(at, window_size=0).app("stalled").shuffle(0).publish(0, [block]) for at in daemons
    ]
    stalled = []
    with resident_growth(*daemons) as growth:
        for number in range(500):
            client = connect(reader, window_size=[0, MIB][number // 2 % 2], retry_for=0)
            with suppress(ResourceExhaustedError):
                fetch = client.app("stalled").shuffle(0).fetch_chunks([outputs[number % 2]], 0)
                first = next(stack.enter_context(closing(fetch)))
                stalled.append(itertools.chain([] if stalled else [first], fetch))
        assert reader.json("status")["open"]["fetches"] == len(stalled)
        assert len(stalled) == 500 if budget == 512 * MIB else 0 < len(stalled) < 500

        here, there = (connect(at, retry_for=0).app("other").shuffle(0) for at in (reader, source))
        small = block[: 2 * MIB]
        assert reads_as(here, [here.publish(0, [small]), there.publish(1, [small])], [small] * 2)
    assert max(growth) < budget
    assert all(daemon.json("status")["memory"]["peak_bytes"] <= budget for daemon in daemons)
    is_whole = b"".join(chunk.data for chunk in stalled[0]) == block
    assert is_whole


def test_a_reader_that_stops_reading_does_not_hold_up_a_stop(daemon, connect):
    shuffle = connect(daemon, window_size=0).app("etl").shuffle(0)
    with closing(shuffle.fetch_chunks([shuffle.publish(0, [bytes(32 * MIB)])], 0)) as fetch:
        next(fetch)
        # Time for the daemon to fill the socket.
        time.sleep(0.3)
        assert daemon.stop() == 0


def splatter(window):
    """Also hits the tables of pieces that arrive from other daemons."""
    chance = random.Random(0)
    while True:
        at = chance.randrange(len(window) - 64 * KIB)
        size = chance.choice([1, 64, 64 * KIB])
        window[at : at + size] = chance.choice([b"\xff" * size, chance.randbytes(size)])
        time.sleep(chance.choice([0, 0, 0.005]))


def flicker(window):
    """A byte that is right when the client writes it may be wrong when the daemon stores it."""
    while True:
        for at in range(100, len(window), 128 * KIB):
            window[at] ^= 1


@pytest.mark.parametrize("scribble", [splatter, flicker])
def test_a_client_that_scribbles_on_its_window_fails_only_its_own_calls(
    start_peer, connect, scribble
):
    daemon, source = start_peer(), start_peer()
    block = noise("block", 300 * KIB)
    clean, there = (connect(at, retry_for=0).app("etl").shuffle(0) for at in (daemon, source))
    outputs = [clean.publish(0, [block]), there.publish(1, [block])]
    client = connect(daemon, window_size=MIB, retry_for=0)
    _, window = client._connector.session()
    dirty = client.app("etl").shuffle(0)
    failures, committed = Counter(), []

    def bystander():
        assert reads_as(clean, outputs, [block] * 2)

    deadline = time.monotonic() + 60
    with child(scribble, window.memory), repeating(bystander):
        for map_id in itertools.count(2):
            try:
                committed.append(dirty.publish(map_id, [block]))
                # The daemon stores the client's checksums, so it is a reader that notices.
                assert reads_as(clean, committed[-1:], [block])
            except ShuffledError:
                failures["publish"] += 1
            try:
                assert reads_as(dirty, outputs, [block] * 2)
            except ShuffledError:
                failures["fetch"] += 1
            if map_id > 200 and len(failures) == 2:
                break
            assert time.monotonic() < deadline, f"the scribbles went unnoticed: {failures}"

    # The daemon stores from the window without a copy, so a client can spoil its own output.
    for output in committed:
        with suppress(DataLossError):
            assert reads_as(clean, [output], [block])
    assert daemon.json("status")["stored"]["outputs"] == 1 + len(committed)


def survivors(shuffle, outputs):
    """Each output holds its own map id."""
    found = []
    for output in outputs:
        with suppress(NotFoundError):
            assert read(shuffle, [output]) == [b"%d" % output.map_id]
            found.append(output)
    return found


@pytest.mark.parametrize("is_forwarded", [False, True], ids=["local", "forwarded"])
def test_a_removal_takes_nothing_that_a_new_app_of_the_name_commits_after_it(
    start_peer, connect, is_forwarded
):
    daemon = start_peer()
    client, cleaner = connect(daemon), connect(start_peer() if is_forwarded else daemon)
    kept = {}
    with ThreadPoolExecutor(1) as pool:
        for name in map(str, range(20)):
            app = client.app(name)
            # Many files make the removal last, so that the new app's commits fall within it.
            old = [app.shuffle(number).publish(0, [b"0"]) for number in range(20)]
            target = {"app": {"name": name}, "locations": [vars(old[0].location)]}
            removal = pool.submit(cleaner._connector.ask, _api.REMOVE, **target)
            shuffle, racing, map_ids = app.shuffle(0), [], itertools.count(1)
            while not removal.done():
                with suppress(AbortedError):
                    racing.append(shuffle.publish(map_id := next(map_ids), [b"%d" % map_id]))
            after = shuffle.publish(0, [b"0"])

            # The removal's own count says how many of the racing commits came before it.
            taken = removal.result().outputs_removed - len(old)
            kept[shuffle] = [*racing[taken:], after]
            assert survivors(shuffle, [*racing, after]) == kept[shuffle]
    daemon.stop(SIGKILL)
    daemon.start()
    assert all(survivors(shuffle, outputs) == outputs for shuffle, outputs in kept.items())
    assert daemon.json("status")["stored"]["outputs"] == sum(map(len, kept.values()))


def test_expiry_takes_nothing_from_a_new_app_of_the_name(daemon, connect, eventually):
    names = [str(number) for number in range(150)]
    with shuffled_client.connect(daemon.socket) as old:
        for name in names:
            old.app(name, idle_timeout=1).shuffle(0).publish(0, [b"0"])
    client, kept = connect(daemon), {}

    def has_expired():
        return client._connector.ask(_api.GET_STATUS).stored.apps < len(names)

    # The old apps expire together. New ones come slowly before that, and at once while it goes on.
    is_expiring = False
    for name in names:
        if not is_expiring and name == names[-50]:
            eventually(has_expired)
        until = time.monotonic() + 0.025
        while not is_expiring and time.monotonic() < until:
            is_expiring = has_expired()
        shuffle = client.app(name).shuffle(0)
        kept[shuffle] = [shuffle.publish(1, [b"1"])]
    assert all(survivors(shuffle, outputs) == outputs for shuffle, outputs in kept.items())
