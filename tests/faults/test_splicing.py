"""Pulls over plain TCP, with large blocks spliced from the page cache."""

import os
import random

import pytest

from shuffled_client import DataLossError
from tests.bench.page_cache import evict
from tests.faults.support import KIB, MIB, noise, read, reads_as
from tools.chaos.usage import descriptors


def spliced_bytes(daemon):
    return daemon.json("status")["traffic"]["spliced_bytes"]


@pytest.fixture
def pair(start, connect):
    """Returns a source, a shuffle on it, and that shuffle at a reader that is connected."""

    def start_pair(*flags):
        source, reader = start(*flags), start("--workers", 1, *flags)
        there, here = (
            connect(node, retry_for=0).app("etl").shuffle(0) for node in (source, reader)
        )
        output = there.publish(1000, [bytes(MIB)])
        assert read(here, [output]) == [bytes(MIB)]
        return source, there, here

    return start_pair


def test_any_mixture_of_sizes_and_orders_arrives_whole_and_leaves_no_pipe(pair, eventually):
    source, there, here = pair()
    choose = random.Random(8)
    sizes = [0, 1, 4095, 32 * KIB - 1, 32 * KIB, 64 * KIB + 1, MIB, 3 * MIB + 5]
    outputs, expected = [], []
    for map_id in range(6):
        blocks = [b""] * 8
        with there.writer(map_id, len(blocks)) as writer:
            for number in range(20):
                partition = choose.randrange(len(blocks))
                piece = noise(f"{map_id} {number}", choose.choice(sizes))
                writer.write(partition, piece)
                blocks[partition] += piece
            outputs.append(writer.commit())
        expected += blocks
    before = spliced_bytes(source)
    assert reads_as(here, outputs, expected, partition=range(8))
    assert spliced_bytes(source) - before > 0.9 * sum(map(len, expected))

    def pipes():
        return sum(target.startswith("pipe:") for target in descriptors(source))

    idle = pipes()
    assert reads_as(here, outputs, expected, partition=range(8))
    eventually(lambda: pipes() <= idle < 8)


def test_an_index_that_fails_midway_takes_back_what_was_spliced(pair):
    source, there, here = pair()
    good, bad = noise("good", MIB), noise("bad", 3 * MIB)
    outputs = [there.publish(0, [good]), there.publish(1, [bad])]
    (segment,) = source.data.glob("segments/*.seg")
    with segment.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"damaged!")
    blocks = here.fetch(outputs, 0)
    assert next(blocks).data == good
    with pytest.raises(DataLossError, match="its index"):
        next(blocks)
    assert reads_as(here, outputs[:1], [good])


def test_a_file_that_cannot_be_opened_is_copied_from_its_mapping(pair):
    source, there, here = pair()
    block = noise("block", MIB)
    output = there.publish(0, [block])
    (segment,) = source.data.glob("segments/*.seg")
    segment.unlink()
    before = spliced_bytes(source)
    assert reads_as(here, [output], [block])
    assert spliced_bytes(source) == before


def test_small_blocks_that_have_left_the_page_cache_arrive_whole(start, connect):
    """Some outputs have too few partitions for a range, or have theirs far apart."""
    source = start()
    shuffle = connect(source).app("etl").shuffle(0)
    outputs, blocks = [], {}
    for map_id in range(300):
        with shuffle.writer(map_id, 20) as writer:
            for partition in random.Random(map_id).sample(range(20), 20 - map_id % 21):
                blocks[map_id, partition] = noise(f"{map_id} {partition}", 300 * partition)
                writer.write(partition, blocks[map_id, partition])
            outputs.append(writer.commit())
    for wanted in (range(1), range(19, 20), range(3, 11)):
        source.stop()
        evict(source.data)
        source.start()
        expected = [blocks.get((map_id, one), b"") for map_id in range(300) for one in wanted]
        assert reads_as(shuffle, outputs, expected, partition=wanted)
