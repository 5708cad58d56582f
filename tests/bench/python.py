"""Measures the Dask plugin beside Dask's P2P shuffle, and the Python client beside the C++ one."""

import itertools
import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import shuffled_client
import shuffled_dask
from tests.bench.meter import Run, cost_rows, metered
from tests.bench.report import Row, compare, options, progress, report
from tools.cluster import CommandError, Daemon, cluster
from tools.dask_cluster import dask_cluster

PARTITIONS = 64
COLUMNS = 8
GIGABYTES, QUICK_GIGABYTES = 1, 0.25
# So that their order can be compared.
ROWS_OF_A_KEY = 10
MIXER = np.uint64(0x9E3779B97F4A7C15)
SHUFFLES: dict[str, Callable[[Any], Any]] = {
    "ours": lambda frame: shuffled_dask.shuffle(frame, "key"),
    "theirs": lambda frame: frame.shuffle("key", shuffle_method="p2p"),
}
# The shape of `shuffle-ctl bench --block-size 1MiB`.
BLOCK_BYTES, MAPS, BLOCKS_IN_MAP = 1 << 20, 32, 16
READERS = [1, 4]
IN_FLIGHT = 2
FETCH_SECONDS = 2


def make_partition(number: int, gigabytes: float) -> pd.DataFrame:
    rows = int(gigabytes * 1e9) // (PARTITIONS * COLUMNS * 8)
    keys = PARTITIONS * rows // ROWS_OF_A_KEY
    random = np.random.default_rng(number)
    values = {f"value{column}": random.random(rows) for column in range(1, COLUMNS)}
    return pd.DataFrame({"key": random.integers(0, keys, rows), **values})


def checksum(frame: pd.DataFrame) -> pd.DataFrame:
    """Of whole rows, so that Dask can leave no column out, and values cannot change rows.

    The two shuffles put keys in different partitions, so the rows' sum is all that they share.
    """
    rows = frame.index.to_numpy().astype(np.uint64)
    for column in frame.columns:
        rows *= MIXER
        rows ^= frame[column].to_numpy().view(np.uint64)
    return pd.DataFrame([[len(frame), rows.sum()]], dtype=np.uint64)


def key_digests(frame: pd.DataFrame) -> pd.DataFrame:
    """As `checksum`, with each row's place among those of its key, which shows order and splits."""
    return checksum(frame.assign(place=frame.groupby("key").cumcount()))


def run_shuffle(
    client: Client, how: str, daemons: list[Daemon], digest: Callable[[Any], Any], gigabytes: float
) -> tuple[Run, float, Any]:
    """Returns what all processes spent, the workers' own peak megabytes, and the checksums."""
    workers = list(client.run(os.getpid).values())
    # The scheduler is in this process.
    others = [os.getpid(), *(daemon.pid for daemon in daemons if how == "ours")]
    first = make_partition(0, gigabytes)
    frame = dd.from_map(make_partition, range(PARTITIONS), args=[gigabytes], meta=first.iloc[:0])
    meta = checksum(first)
    with metered(workers) as own, metered(workers + others, gigabytes) as run:
        sums = SHUFFLES[how](frame).map_partitions(digest, meta=meta).compute()
    return run, own.peak_megabytes, sums.to_numpy().sum(axis=0).tolist()


def measure_dask(work: Path, daemons: list[Daemon], rounds: int, gigabytes: float) -> list[Row]:
    """Each has a cluster of its own, so that neither inherits the other's heap."""
    sockets = [daemon.socket for daemon in daemons]
    outcomes: dict[str, list[tuple[Run, float, Any]]] = {how: [] for how in SHUFFLES}
    with dask_cluster(work, sockets) as first, dask_cluster(work, sockets) as second:
        for number in range(rounds + 1):
            progress(f"Dask: round {number} of {rounds}" if number else "Dask: warm-up")
            for how, client in zip(SHUFFLES, (first, second), strict=True):
                with client.as_current():
                    # Grouping would outweigh the shuffle, so it is left to the warm-up.
                    digest = checksum if number else key_digests
                    outcomes[how].append(run_shuffle(client, how, daemons, digest, gigabytes))
                time.sleep(1)
    ours, theirs = ([sums for _, _, sums in outcomes[how]] for how in SHUFFLES)
    if ours != theirs:
        raise CommandError("the two shuffles gave different results")
    runs = [[run for run, _, _ in outcomes[how][1:]] for how in SHUFFLES]
    peaks = [[peak for _, peak, _ in outcomes[how][1:]] for how in SHUFFLES]
    case, baseline = f"Dask, {gigabytes} GB, 64 x 64", "P2P shuffle"
    return [
        compare(f"{case}: time", baseline, "s", *([run.seconds for run in each] for each in runs)),
        *cost_rows(case, baseline, *runs),
        compare(f"{case}: workers' peak memory", baseline, "MB", *peaks),
    ]


def fetch_rate(daemon: Daemon, outputs: list[shuffled_client.Output], readers: int) -> float:
    def read(seconds: float) -> int:
        partitions = itertools.cycle(range(BLOCKS_IN_MAP))
        in_flight = deque(shuffle.fetch(outputs, next(partitions)) for _ in range(IN_FLIGHT))
        size, deadline = 0, time.perf_counter() + seconds
        while in_flight:
            size += sum(len(block.data) for block in in_flight.popleft())
            if time.perf_counter() < deadline:
                in_flight.append(shuffle.fetch(outputs, next(partitions)))
        return size

    with shuffled_client.connect(daemon.socket) as client, ThreadPoolExecutor(readers) as pool:
        shuffle = client.app("bench").shuffle(0)
        read(0.5)
        started = time.perf_counter()
        size = sum(pool.map(read, [FETCH_SECONDS] * readers))
        return size / (time.perf_counter() - started) / 1e6


def require_blocks(
    daemon: Daemon, outputs: list[shuffled_client.Output], blocks: list[bytes]
) -> None:
    """The timed fetches only count bytes, as the C++ client's do."""
    with shuffled_client.connect(daemon.socket) as client:
        fetched = client.app("bench").shuffle(0).fetch(outputs, range(len(blocks)))
        expected = ((output.map_id, *block) for output in outputs for block in enumerate(blocks))
        if any(got != wanted for got, wanted in itertools.zip_longest(fetched, expected)):
            raise CommandError("a fetch gave other blocks than were published")


def measure_fetch(reader: Daemon, source: Daemon, rounds: int) -> list[Row]:
    places = {"remote fetch": reader, "local fetch": source}
    rates: dict[tuple[str, str, int], list[float]] = {}
    with shuffled_client.connect(source.socket) as client:
        shuffle = client.app("bench").shuffle(0)
        blocks = [os.urandom(BLOCK_BYTES) for _ in range(BLOCKS_IN_MAP)]
        outputs = [shuffle.publish(map_id, blocks) for map_id in range(MAPS)]
        for daemon in places.values():
            require_blocks(daemon, outputs, blocks)
        for number, readers in itertools.product(range(rounds), READERS):
            progress(f"fetch: round {number + 1} of {rounds}, {readers} reading")
            shape = ["--block-size", BLOCK_BYTES, "--threads", readers, "--in-flight", IN_FLIGHT]
            figures = reader.json(
                "bench", "--source-socket", source.socket, *shape, "--seconds", FETCH_SECONDS
            )
            native = {phase["name"]: phase["megabytes_per_second"] for phase in figures["phases"]}
            for case, daemon in places.items():
                rates.setdefault((case, "theirs", readers), []).append(native[case])
                rate = fetch_rate(daemon, outputs, readers)
                rates.setdefault((case, "ours", readers), []).append(rate)
    rows = []
    for case in places:
        # Each client is judged by the number of threads that suits it best.
        ours, theirs = (
            max((rates[case, who, readers] for readers in READERS), key=statistics.median)
            for who in ("ours", "theirs")
        )
        rows.append(compare(f"{case}, 1 MiB", "C++ client", "MB/s", ours, theirs))
    return rows


def measure(work: Path, rounds: int, gigabytes: float) -> list[Row]:
    with cluster(work, 2) as daemons:
        rows = measure_dask(work, daemons, rounds, gigabytes)
        return rows + measure_fetch(daemons[0], daemons[1], rounds)


def main() -> int:
    arguments = options("python", __doc__).parse_args()
    gigabytes = QUICK_GIGABYTES if arguments.quick else GIGABYTES
    return report(lambda work: measure(work, arguments.rounds, gigabytes), arguments.json)


if __name__ == "__main__":
    sys.exit(main())
