"""Publishing and fetching bytes, when nothing fails."""

import multiprocessing
import os
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shuffled_client
from shuffled_client import Location, Output, Scope


def blocks_of(map_id, sizes):
    source = random.Random(map_id)
    return [source.randbytes(size) for size in sizes]


def data_of(blocks):
    return [block.data for block in blocks]


def test_a_writer_takes_any_buffer_in_any_order(shuffle):
    numbers = np.arange(100_000).reshape(-1, 4)
    with shuffle.writer(np.int64(1), 3000) as writer:
        for turn in range(3):
            for partition in reversed(range(1, 3000)):
                writer.write(partition, b"%d." % turn)
                writer.write(partition, bytearray(b"%d," % partition))
        writer.write(0, numbers)
        writer.write(0, numbers[:, 1])
        output = writer.commit()
    first, *rest = data_of(shuffle.fetch([output], range(3000)))
    assert first == numbers.tobytes() + numbers[:, 1].tobytes()
    assert rest == [b"0.%d,1.%d,2.%d," % (number, number, number) for number in range(1, 3000)]


def test_a_fetch_that_is_dropped_ends(shuffle, daemon, eventually):
    fetch = shuffle.fetch([shuffle.publish(0, [bytes(1_000_000)] * 30)], range(30))
    next(fetch)
    assert daemon.json("status")["open"]["fetches"] == 1
    del fetch
    eventually(lambda: daemon.json("status")["open"]["fetches"] == 0)


def test_a_large_block_comes_in_chunks(shuffle):
    block = os.urandom(40 << 20)
    chunks = list(shuffle.fetch_chunks([shuffle.publish(0, [block])], 0))
    assert [chunk.ends_block for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert max(len(chunk.data) for chunk in chunks) <= 8 << 20
    assert b"".join(data_of(chunks)) == block


def test_held_data_outlives_the_window(daemon):
    sizes = [100_000] * 50
    with shuffled_client.connect(daemon.socket, window_size=256 << 10) as client:
        shuffle = client.app("etl").shuffle(0)
        outputs = [shuffle.publish(map_id, blocks_of(map_id, sizes)) for map_id in range(2)]
        held = [list(shuffle.fetch([output], range(50))) for output in outputs]
    assert list(map(data_of, held)) == [blocks_of(0, sizes), blocks_of(1, sizes)]


def round_trip(shuffle, map_id):
    blocks = blocks_of(map_id, [10, 300_000, 2_000_000])
    return data_of(shuffle.fetch([shuffle.publish(map_id, blocks)], range(3))) == blocks


def test_threads_share_a_client(shuffle):
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(round_trip, [shuffle] * 200, range(200)))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_children_that_are_forked_in_mid_call_leave_the_parent_alone(shuffle):
    blocks = blocks_of(0, [5_000_000] * 8)
    fetch = shuffle.fetch([shuffle.publish(0, blocks)], range(8))
    writer = shuffle.writer(1, 1)
    writer.write(0, blocks[0])
    first = next(fetch)
    is_done = threading.Event()

    def stay_busy():
        return all(round_trip(shuffle, n) for n in range(1000, 2000) if not is_done.is_set())

    def child(map_id):
        with pytest.raises(shuffled_client.CancelledError, match="parent"):
            writer.write(0, b"scribble")
        with pytest.raises(shuffled_client.CancelledError, match="parent"):
            list(fetch)
        assert round_trip(shuffle, map_id)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(stay_busy)
        context = multiprocessing.get_context("fork")
        children = [context.Process(target=child, args=(10 + n,), daemon=True) for n in range(20)]
        for process in children:
            process.start()
        for process in children:
            process.join(60)
        is_done.set()
        assert busy.result()
    assert [process.exitcode for process in children] == [0] * 20
    assert data_of([first, *fetch]) == blocks
    assert data_of(shuffle.fetch([writer.commit()], 0)) == blocks[:1]


def test_a_shuffle_can_be_sent_to_a_pool(shuffle):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        outputs = pool.starmap(shuffle.publish, [(n, [b"%d" % n]) for n in range(4)])
    assert data_of(shuffle.fetch(outputs, 0)) == [b"0", b"1", b"2", b"3"]


def test_errors_are_typed_and_can_be_pickled(shuffle, other):
    output = shuffle.publish(7, [b"first"])
    with pytest.raises(shuffled_client.AlreadyExistsError) as lost:
        shuffle.publish(7, [b"second", b"attempt"])
    assert pickle.loads(pickle.dumps(lost.value)).winner == output
    with pytest.raises(shuffled_client.OutOfRangeError):
        list(other.fetch([output], 1))

    fetch = other.fetch([output, Output(output.location, 8, 1, 0)], 0)
    assert next(fetch).data == b"first"
    with pytest.raises(shuffled_client.NotFoundError) as missing:
        next(fetch)
    error = pickle.loads(pickle.dumps(missing.value))
    assert (error.scope, error.location, error.map_id) == (Scope.OUTPUT, output.location, 8)
    assert error.id == missing.value.id != ""


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda shuffle: shuffle.publish(-1, [b""]), ValueError, "map_id must be from 0"),
        (lambda shuffle: shuffle.publish("7", [b""]), TypeError, "map_id must be an integer"),
        (lambda shuffle: shuffle.publish(0, []), ValueError, "number of blocks must be from 1"),
        (lambda shuffle: shuffle.publish(0, b"one"), TypeError, "a list of bytes"),
        (lambda shuffle: shuffle.publish(0, [bytes(10**6), "text"]), TypeError, "bytes-like"),
        (lambda shuffle: shuffle.writer(0, 2).write(2, b"x"), ValueError, "from 0 to 1, not 2"),
        (lambda shuffle: shuffle.fetch([3], 0), TypeError, "must come from publish"),
        (lambda shuffle: shuffle.fetch([], range(0, 9, 2)), ValueError, "not a run"),
    ],
)
def test_bad_input_is_refused_and_stores_nothing(shuffle, daemon, call, kind, message):
    with pytest.raises(kind, match=message):
        call(shuffle)
    assert daemon.json("status")["stored"]["outputs"] == 0


def test_a_secret_names_another_app(client, shuffle):
    output = client.app("etl", secret="hush").shuffle(0).publish(0, [b"private"])
    with pytest.raises(shuffled_client.NotFoundError):
        list(shuffle.fetch([output], 0))
    assert data_of(client.app("etl", secret=b"hush").shuffle(0).fetch([output], 0)) == [b"private"]


def test_removal_reaches_other_nodes(shuffle, other, daemon):
    output = shuffle.publish(0, [b"x"])
    kept = shuffle.app.shuffle(1).publish(0, [b"y"])
    other.remove([output])
    assert daemon.json("status")["stored"]["outputs"] == 1
    other.app.remove([Location(kept.location.address)])
    assert daemon.json("status")["stored"]["outputs"] == 0


def test_a_listing_may_be_longer_than_the_read_ahead(daemon, client, connect, monkeypatch):
    names = [f"{number:0255}" for number in range(300)]
    for name in names:
        client.app(name).shuffle(0).publish(0, [b"x"])
    # At their real sizes it would take 30,000 apps.
    monkeypatch.setattr("shuffled_client._connection.MAX_MESSAGE_BYTES", 32 << 10)
    monkeypatch.setattr("shuffled_client._connection._READ_AHEAD_BYTES", 64 << 10)
    assert sorted(app.name for app in connect(daemon, timeout=20).apps()) == names


def test_an_output_names_one_commit(shuffle, other):
    first = shuffle.publish(0, [b"epoch 0"])
    twins = [shuffle.app.shuffle(1), other.app.shuffle(1)]
    twins[0].publish(0, [b"epoch 1"])
    for reader in twins:
        with pytest.raises(shuffled_client.NotFoundError) as caught:
            list(reader.fetch([first], 0))
        assert (caught.value.scope, caught.value.map_id) == (Scope.OUTPUT, 0)

    shuffle.remove()
    again = shuffle.publish(0, [b"epoch 2"])
    for reader in (shuffle, other):
        with pytest.raises(shuffled_client.NotFoundError):
            list(reader.fetch([first], 0))
        by_hand = Output(first.location, 0, 1, 0)
        assert data_of(reader.fetch([again, by_hand], 0)) == [b"epoch 2"] * 2


def test_a_removal_refuses_the_outputs_of_another_shuffle_or_app(client, shuffle, other):
    strangers = [client.app("else"), client.app("etl", secret="hush")]
    shuffles = [other, other.app.shuffle(1), *(app.shuffle(0) for app in strangers)]
    own, sibling, stranger, namesake = outputs = [one.publish(0, [b"kept"]) for one in shuffles]
    with pytest.raises(shuffled_client.AlreadyExistsError) as lost:
        shuffles[1].publish(0, [b"late"])
    for remover, wrong in [
        (shuffle, sibling),
        (shuffle, lost.value.winner),
        (shuffle, stranger),
        (shuffle.app, stranger),
        (shuffle, namesake),
        (shuffle.app, namesake),
    ]:
        with pytest.raises(shuffled_client.InvalidArgumentError, match="pass its location"):
            remover.remove([own, pickle.loads(pickle.dumps(wrong))])
    for one, output in zip(shuffles, outputs, strict=True):
        assert data_of(one.fetch([output], 0)) == [b"kept"]
