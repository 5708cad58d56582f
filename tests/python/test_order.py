"""Blocks come in the order of their outputs, however those are spread over the nodes."""

import random
import re
import tracemalloc
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

MIB = 1 << 20


@pytest.fixture
def daemon(start):
    return start("--http", "127.0.0.1:0")


def pulls_by(client):
    with closing(HTTPConnection(urlsplit(client.status().status_url).netloc)) as page:
        page.request("GET", "/metrics")
        metrics = page.getresponse().read().decode()
    counts = re.findall(r"^shuffled_peer_pull_seconds_count\S* (\d+)", metrics, re.M)
    return sum(map(int, counts))


def test_small_blocks_that_alternate_between_nodes_take_few_pulls(
    start, connect, client, shuffle, other
):
    writers = [other, connect(start()).app("etl").shuffle(0), shuffle]
    maps = random.Random(0).sample(range(10_000), 300)
    blocks = {map_id: [b"%d" % map_id, b"", b"." * (map_id % 7)] for map_id in maps}
    outputs = [writers[turn % 3].publish(one, blocks[one]) for turn, one in enumerate(maps)]
    assert list(shuffle.fetch(outputs, range(3))) == [
        (map_id, partition, data)
        for map_id in maps
        for partition, data in enumerate(blocks[map_id])
    ]
    assert 2 <= pulls_by(client) < 10


@pytest.mark.parametrize(
    "sizes", [[2 * MIB] * 100, [9, 9, 9, 100 * MIB, *[9] * 40]], ids=["hot partition", "one giant"]
)
def test_blocks_far_above_their_share_are_not_all_held_back(shuffle, other, sizes):
    def block(map_id):
        return bytes([map_id]) * sizes[map_id]

    outputs = []
    for map_id in range(len(sizes)):
        with (shuffle, other)[map_id % 2].writer(map_id, 100_000) as writer:
            writer.write(5, block(map_id))
            outputs.append(writer.commit())
    read, expected = [], [(map_id, size) for map_id, size in enumerate(sizes)]
    tracemalloc.start()
    try:
        size = 0
        for map_id, _, data, ends_block in shuffle.fetch_chunks(outputs, 5):
            assert data.count(map_id) == len(data)
            size += len(data)
            if ends_block:
                read.append((map_id, size))
                size = 0
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert read == expected
    assert peak < 85 * MIB


@pytest.mark.parametrize("count", [250_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_a_fetch_may_name_more_outputs_than_fit_in_a_request(shuffle, other, count):
    maps = range(2**64 - 5, 2**64)
    few = [(shuffle, other)[map_id % 2].publish(map_id, [b"%d" % map_id]) for map_id in maps]
    outputs = random.Random(0).choices(few, k=count)
    expected = [(output.map_id, 0, b"%d" % output.map_id) for output in outputs]
    is_same = list(shuffle.fetch(outputs, 0)) == expected
    assert is_same
