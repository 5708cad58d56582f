"""From the first publish to the last fetch, beside Spark's shuffle service under the same caps."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tests.bench.beyond_memory import MIB, TIMES_THE_CAP, Shape, capped_pair
from tests.bench.caps import READ_BYTES_PER_SECOND, READS_PER_SECOND, Caps, capped
from tests.bench.footprint import footprint, footprint_rows
from tests.bench.meter import sampling
from tests.bench.page_cache import evict
from tests.bench.report import Row, compare, progress
from tests.bench.service import BASELINE, Jvm, jvm
from tools.cluster import CommandError

# Memory that a process has before it joins a group is not counted there.
WHOLE_HEAP = ["-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch"]
# Our reducer threads, and its connections.
WIDTH = 4
WARM_UP_BYTES, WARM_UP_MILLISECONDS = 64 * MIB, 4000


def case_of(shape: Shape) -> str:
    return f"{shape.name}, first publish to last fetch"


def store(client: Jvm, shape: Shape) -> str:
    return client.ask("store", shape.block_bytes, shape.maps, shape.partitions)[0]


def warm_up(client: Jvm, shape: Shape) -> None:
    small = replace(shape, cap_bytes=min(shape.cap_bytes, WARM_UP_BYTES) // TIMES_THE_CAP)
    client.ask("fetch", store(client, small), WIDTH, WARM_UP_MILLISECONDS)


def shuffle_seconds(
    side: str, client: Jvm, caps: Caps, shape: Shape, patience: float
) -> tuple[float, float]:
    """To store, and to fetch.

    A fetch that takes longer than `patience` seconds is cut short, and its time scaled up.
    """
    read_bytes, reads, started = caps.bytes_read(), caps.reads(), time.perf_counter()
    shuffle = store(client, shape)
    stored, cached_bytes = time.perf_counter(), caps.cached_bytes()
    size = int(client.ask("pass", shuffle, WIDTH, round(1000 * patience))[0])
    ended = time.perf_counter()
    read_bytes, reads = caps.bytes_read() - read_bytes, caps.reads() - reads
    if read_bytes < size - 1.1 * shape.cap_bytes:
        raise CommandError(f"{side} read only {read_bytes} bytes, so its cache was not capped")
    progress(
        f"  {side}: stored in {stored - started:.1f} s, with {cached_bytes // MIB} MiB cached; "
        f"{size / shape.size:.0%} fetched in {ended - stored:.1f} s; "
        f"{reads} reads of {read_bytes // MIB} MiB in all"
    )
    return stored - started, (ended - stored) * shape.size / size


def measure_theirs(work: Path, shape: Shape) -> float:
    work.mkdir()
    with ExitStack() as stack:
        caps = stack.enter_context(capped(work, shape.cap_bytes))
        service = stack.enter_context(jvm(work, "SparkService", flags=WHOLE_HEAP))
        words = [*service.ask(), work / "blocks"]
        client = stack.enter_context(jvm(work, "SparkReader", *words, flags=WHOLE_HEAP))
        warm_up(client, shape)
        evict(work)
        caps.admit(service.pid)
        caps.admit(client.pid)
        # Longer than a read for each block takes, so that it is not cut short.
        patience = 1.5 * shape.maps * shape.partitions / READS_PER_SECOND
        # What the JVMs take from here on is added to the limit, so it costs them no cache.
        with sampling(lambda: caps.limit_memory(shape.cap_bytes + caps.anonymous_bytes())):
            return sum(shuffle_seconds(BASELINE, client, caps, shape, patience))


def measure(work: Path, shape: Shape, rounds: int) -> list[Row]:
    """Spark's service has one round, since it takes minutes and the disk's pace sets its time."""
    case, ours, footprints = case_of(shape), [], []
    progress(f"{case}, {shape.maps} maps")
    with (
        capped_pair(work, shape.cap_bytes) as (reader, source, caps),
        jvm(work, "ShuffledReader", source.socket, reader.socket, flags=WHOLE_HEAP) as client,
    ):
        warm_up(client, shape)
        caps.admit(client.pid)
        patience = 4 * shape.size / READ_BYTES_PER_SECOND
        for _ in range(rounds):
            source.ctl("rm", "--app", "bench")
            evict(work)
            with footprint(source, client.pid) as spent:
                storing, fetching = shuffle_seconds("shuffled", client, caps, shape, patience)
            # Only reads can be capped, and merging must not gain from a disk that writes faster.
            ours.append(max(storing, spent.written_bytes / READ_BYTES_PER_SECOND) + fetching)
            footprints.append(spent)
    return [
        compare(case, BASELINE, "s", ours, [measure_theirs(work / "spark", shape)]),
        *footprint_rows(case, footprints, shape.size, shape.partitions, shape.cap_bytes),
    ]
