"""Daemons that are shown little free memory, so that they merge."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.support import noise, read, repeating

PARTITIONS = 16


@pytest.fixture
def short_of_memory(start, work):
    figures = work / "meminfo"
    figures.write_text("MemTotal: 1000000 kB\nMemAvailable: 8000 kB\n")
    script = 'mount --bind "$0" /proc/meminfo && exec "$@"'
    return start(wrapper=["unshare", "--mount", "sh", "-c", script, str(figures)])


def blocks_of(map_id):
    return [noise(f"{map_id}/{n}", (map_id * 37 + n * 1009) % 9000) for n in range(PARTITIONS)]


def merged_bytes(daemon):
    return daemon.json("status")["traffic"]["merged_bytes"]


def test_outputs_are_merged_beside_publishes_fetches_and_kills(
    short_of_memory, start, connect, eventually
):
    source, reader = short_of_memory, start()
    written = connect(source).app("etl").shuffle(0)
    remote = connect(reader).app("etl").shuffle(0)
    blocks = [blocks_of(map_id) for map_id in range(600)]
    outputs = [written.publish(0, blocks[0])]

    def check(shuffle, partition):
        some = list(outputs)
        expected = [blocks[output.map_id][partition] for output in some]
        assert (read(shuffle, some, partition) == expected) is True

    def publish(map_id):
        outputs.append(written.publish(map_id, blocks[map_id]))

    with repeating(lambda: check(remote, random.randrange(PARTITIONS))):
        for first in (1, 201, 401):
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(publish, range(first, min(first + 200, len(blocks)))))
            eventually(lambda: merged_bytes(source) > 0)
            source.stop(signal.SIGKILL)
            source.start()

    for partition in range(PARTITIONS):
        check(written, partition)
        check(remote, partition)
    total = sum(len(block) for output in blocks for block in output)
    files = source.data / "segments"
    eventually(lambda: sum(file.stat().st_size for file in files.iterdir()) < 1.2 * total)
    assert "given up" not in source.log.read_text()
    written.remove(outputs)
    eventually(lambda: not list(files.iterdir()))


def test_nothing_is_merged_while_the_page_cache_holds_it(
    daemon, short_of_memory, connect, eventually
):
    for node in (daemon, short_of_memory):
        shuffle = connect(node).app("etl").shuffle(0)
        for map_id in range(100):
            shuffle.publish(map_id, blocks_of(map_id))
    eventually(lambda: merged_bytes(short_of_memory) > 0)
    assert merged_bytes(daemon) == 0
