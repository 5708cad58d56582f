import os

import pytest

from tests.contract.driver import Code, Scope
from tests.contract.support import LARGE, fails, noise, restart

BLOCKS = [b"", *map(noise, (1, 100, 65535, 65536, 65537)), b"", b"", LARGE, b""]
SMALL = [noise(1000), b"", noise(2000), noise(3000)]


def flip_stored_bit(daemon, block):
    """Returns a function that flips it back."""
    (segment,) = (daemon.data / "segments").iterdir()
    offset = segment.read_bytes().index(block[-32:])

    def flip():
        with segment.open("r+b", buffering=0) as file:
            (stored,) = os.pread(file.fileno(), 1, offset)
            os.pwrite(file.fileno(), bytes([stored ^ 1]), offset)

    flip()
    return flip


def test_order_is_the_requests_and_holds_empty_blocks(connect, daemon, start, window):
    here, there = connect(daemon, window=window), connect(start(), window=window)
    maps = {5: (here, BLOCKS), 2**64 - 1: (there, BLOCKS[::-1]), 0: (here, [b""] * len(BLOCKS))}
    outputs = [client.publish(map_id, blocks) for map_id, (client, blocks) in maps.items()]
    for partitions in (range(len(BLOCKS)), range(5, 8), range(6, 7), range(3, 3)):
        fetcher = here.fetch(outputs, partitions)
        fetcher.read()
        is_right = fetcher.blocks == [
            (map_id, partition, blocks[partition])
            for map_id, (_, blocks) in maps.items()
            for partition in partitions
        ]
        assert is_right, partitions
    assert here.fetch([]).read() == []


def blocks_by_map(fetcher):
    fetcher.read()
    by_map = {}
    for map_id, partition, data in fetcher.blocks:
        by_map.setdefault(map_id, []).append((partition, data))
    return by_map


def test_turns_let_others_pass_a_frozen_source_and_outlast_restarts(connect, daemon, start, window):
    frozen, other = start(), start()
    maps = {0: (frozen, BLOCKS), 1: (other, BLOCKS[::-1]), 2: (other, BLOCKS), 3: (daemon, BLOCKS)}
    outputs = [connect(node).publish(map_id, blocks) for map_id, (node, blocks) in maps.items()]
    with frozen.frozen():
        fetcher = connect(daemon, window=window).fetch(outputs, range(len(BLOCKS)), order="any")
        for blocks in (5, 17):
            while len(fetcher.blocks) < blocks:
                fetcher.read(chunks=3)
            restart(daemon)
        while len(fetcher.blocks) < 3 * len(BLOCKS):
            fetcher.read(chunks=1)
    is_right = blocks_by_map(fetcher) == {
        map_id: list(enumerate(blocks)) for map_id, (_, blocks) in maps.items()
    }
    assert is_right
    in_turn = [map_id for map_id, _, _ in fetcher.blocks if map_id in (1, 2)]
    assert in_turn == sorted(in_turn)


def test_turns_go_on_after_a_checksum_mismatch_that_passes(connect, daemon, start, window):
    first, client = start(), connect(daemon, window=window)
    blocks = [noise(400 + n) for n in range(20)]
    outputs = [connect(first).publish(0, blocks), client.publish(1, blocks)]
    mend = flip_stored_bit(daemon, blocks[16])
    with first.frozen():
        fetcher = client.fetch(outputs, range(20), order="any")
        fetcher.read(chunks=1)
        mend()
    is_right = blocks_by_map(fetcher) == {map_id: list(enumerate(blocks)) for map_id in (0, 1)}
    assert is_right


def test_length_is_not_limited_by_a_message(connect, client, start):
    near = [client.publish(2**64 - 1 - n, [b"%d" % n]) for n in range(3)]
    far = connect(start()).publish(0, [b"f"])
    read = client.fetch(near * 80_000 + [far, near[0]] * 600).read()
    is_right = read == [b"0", b"1", b"2"] * 80_000 + [b"f", b"0"] * 600
    assert is_right
    read = client.fetch([far, near[0]] * 600, order="any").read()
    assert sorted(read) == [b"0"] * 600 + [b"f"] * 600


def test_resume_inside_a_block_when_either_daemon_restarts(connect, client, daemon, start, window):
    blocks, reader = [LARGE * 5, b"", b"last"], start()
    output = client.publish(0, blocks)
    fetcher = connect(reader, window=window // 4).fetch([output], range(3))
    for victim in (daemon, reader):
        assert fetcher.read(chunks=2) == []
        restart(victim)
    is_right = fetcher.read() == blocks
    assert is_right
    assert 0 < reader.json("status")["traffic"]["fetched_remote_bytes"] < len(blocks[0])


def test_identity_of_a_commit_is_named(client):
    stale = client.publish(0, [b"first"])
    client.remove()
    neighbour, fresh = client.publish(1, [b"other"]), client.publish(0, [b"second"])
    with fails(Code.NOT_FOUND, Scope.OUTPUT) as missing:
        client.fetch([neighbour._replace(commit_id=0), stale]).read()
    assert missing.value.map_id == 0
    assert client.fetch([fresh, stale._replace(commit_id=0)]).read() == [b"second"] * 2


def test_checksum_finds_damage_which_both_daemons_log(
    connect, client, daemon, start, window, eventually
):
    output, reader = client.publish(3, SMALL), start()
    flip_stored_bit(daemon, SMALL[2])
    fetcher = connect(reader, window=window).fetch([output], range(4))
    with fails(Code.DATA_LOSS, Scope.OUTPUT) as lost:
        fetcher.read()
    assert [data for _, _, data in fetcher.blocks] == SMALL[:2]
    assert (lost.value.map_id, lost.value.address) == (3, daemon.address)
    eventually(lambda: all(lost.value.id in one.log.read_text() for one in (reader, daemon)))


@pytest.mark.parametrize("shrinks", [False, True], ids=["same batches", "smaller batches"])
def test_checksum_mismatch_that_passes_costs_nothing(connect, daemon, window, shrinks):
    client, blocks = connect(daemon, window=window), [noise(40_000 + n) for n in range(20)]
    output = client.publish(0, blocks)
    mend = flip_stored_bit(daemon, blocks[16])
    fetcher = client.fetch([output], range(20))
    # The client has the damaged copy after this, in the batch of the first block.
    fetcher.read(chunks=1)
    mend()
    if shrinks:
        daemon.flags += ["--set", "batch_size=256k"]
        restart(daemon)
    is_right = fetcher.read() == blocks
    assert is_right


@pytest.mark.parametrize("again", [[b"another", b"", b"attempt's", b"blocks"], [b""] * 4])
def test_checksum_mismatch_does_not_join_two_attempts(client, daemon, again):
    output = client.publish(0, SMALL)
    flip_stored_bit(daemon, SMALL[2])
    fetcher = client.fetch([output._replace(commit_id=0)], range(4))
    fetcher.read(chunks=1)
    client.remove()
    client.publish(0, again)
    with fails(Code.NOT_FOUND, Scope.OUTPUT) as gone:
        fetcher.read()
    assert gone.value.map_id == 0


def test_checksum_mismatch_that_comes_again_is_data_loss(connect, relay):
    client, spoiled = connect(relay, window=0), []
    output = client.publish(4, [b"good on disk"])

    def spoil(data):
        spoiled.extend([True] * data.count(b"good on disk"))
        return data.replace(b"good on disk", b"bad en route")

    relay.links[-1].on_answer = spoil
    with fails(Code.DATA_LOSS, Scope.OUTPUT) as lost:
        client.fetch([output]).read()
    assert (len(spoiled), lost.value.map_id, lost.value.id) == (2, 4, None)
