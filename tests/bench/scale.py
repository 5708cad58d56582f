"""Measures what many outputs and many peers cost. Every block that is fetched is compared."""

import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import shuffled_client
from shuffled_client import Location, Output
from tests.bench.meter import metered
from tests.bench.page_cache import evict
from tests.bench.report import Row, compare, options, progress, report, within
from tools.chaos.usage import descriptors
from tools.cluster import CommandError, Daemon, cluster

PARTITIONS = 10_000
# The outputs or the daemons of each part, in full and with --quick.
COUNTS = {
    "outputs": (10_000, 1000),
    "all-to-all": (32, 12),
    "first-fetch": (256, 32),
    "crowd": (300, 40),
}
RESTART_SECONDS = 10
MAPS_ON_NODE, BLOCK_BYTES = 4, 256 * 1024
FLEETS = (1000, 10_000)
# Workers close their spare connections within this time.
SETTLING_SECONDS = 10
# A prime, so that calls reach all of them whatever their stride.
WORKERS = 7
# For each thing that peers cost: its unit, and a limit that a node has by default.
LIMITS = {
    "memory": ("MB", "the largest default budget", 4295),
    "descriptors": ("descriptors", "the unit's limit", 1_048_576),
    "connecting": ("s", "the default retry time", 30),
}


def check_stamps(daemon: Daemon, maps: int, partition: int) -> None:
    outputs = [Output(Location(""), map_id, PARTITIONS, 0) for map_id in range(maps)]
    with shuffled_client.connect(daemon.socket) as client:
        blocks = client.app("shuffle-ctl-bench").shuffle(0).fetch(outputs, partition)
        found = [block.data for block in blocks]
    if found != [(map_id << 32 | partition).to_bytes(8, "little") for map_id in range(maps)]:
        raise CommandError(f"partition {partition} is wrong after a restart")


def measure_outputs(work: Path, maps: int, rounds: int) -> list[Row]:
    case = f"{maps} outputs of {PARTITIONS} partitions"
    progress(case)
    with cluster(work, 1) as (daemon,):
        shape = ["--blocks", maps * PARTITIONS, "--maps", maps, "--block-size", 8]
        with metered([daemon.pid]) as run:
            daemon.ctl("bench", *shape, "--keep", "--seconds", 0)
        budget = daemon.json("status")["memory"]["budget_bytes"] / 1e6
        restarts = []
        for number in range(rounds):
            daemon.stop(signal.SIGKILL)
            evict(work)
            started = time.perf_counter()
            daemon.start()
            restarts.append(time.perf_counter() - started)
            check_stamps(daemon, maps, PARTITIONS - 1 - 997 * number)
    return [
        within(f"{case}: peak memory", "the budget", "MB", run.peak_megabytes, budget),
        compare(f"{case}: cold restart", "the target", "s", restarts, [RESTART_SECONDS]),
    ]


def block_of(map_id: int, partition: int, size: int) -> bytes:
    return f"{map_id:07} {partition:07} ".encode() * (size // 16)


def read_all(shuffle: shuffled_client.Shuffle, outputs: list[Output], partition: int) -> None:
    for output, block in zip(outputs, shuffle.fetch(outputs, partition), strict=True):
        if block.data != block_of(output.map_id, partition, output.size // output.partition_count):
            raise CommandError(f"partition {partition} of map {output.map_id} is wrong")


def unpooled_megabytes(daemons: list[Daemon]) -> float:
    """Their own memory, without windows and send buffers, which do not grow with peers."""
    maps = "".join(Path(f"/proc/{daemon.pid}/smaps").read_text() for daemon in daemons)
    found = re.findall(r"^Anonymous: +(\d+) kB.*?^VmFlags:([^\n]*)", maps, re.M | re.S)
    return sum(int(size) for size, flags in found if "hg" not in flags.split()) * 1024 / 1e6


def peer_rows(case: str, peers: int, spent: dict[str, float]) -> list[Row]:
    """`spent` is by one daemon, on all of its peers."""
    rows = []
    for name, total in spent.items():
        unit, limit, most = LIMITS[name]
        fleets = [(nodes - 1, f"{nodes} nodes, extrapolated") for nodes in FLEETS]
        for count, label in [(1, "each peer"), *fleets]:
            rows.append(
                within(f"{case}: {name}, {label}", limit, unit, total / peers * count, most)
            )
    return rows


def measure_all_to_all(work: Path, nodes: int) -> list[Row]:
    case = f"{nodes} daemons, all to all"
    progress(case)
    with ExitStack() as stack:
        daemons = stack.enter_context(cluster(work, nodes, "--workers", WORKERS))
        clients = [stack.enter_context(shuffled_client.connect(each.socket)) for each in daemons]
        shuffles = [client.app("scale").shuffle(0) for client in clients]
        outputs = [
            shuffles[map_id // MAPS_ON_NODE].publish(
                map_id, [block_of(map_id, partition, BLOCK_BYTES) for partition in range(nodes)]
            )
            for map_id in range(nodes * MAPS_ON_NODE)
        ]
        memory, files = unpooled_megabytes(daemons), sum(len(descriptors(each)) for each in daemons)

        # Again and again, so that every worker connects. Renewing opens the other connection.
        def read(node: int) -> None:
            with shuffled_client.connect(daemons[node].socket) as own:
                read_all(own.app("scale").shuffle(0), outputs[::MAPS_ON_NODE], node)

        with ThreadPoolExecutor(nodes) as pool:
            for _ in range(WORKERS):
                list(pool.map(read, range(nodes)))
        for client in clients:
            for _ in range(WORKERS):
                client.app("scale").renew([output.location for output in outputs])
        time.sleep(SETTLING_SECONDS)
        spent = {
            "memory": (unpooled_megabytes(daemons) - memory) / nodes,
            "descriptors": (sum(len(descriptors(each)) for each in daemons) - files) / nodes,
        }
    return peer_rows(case, nodes - 1, spent)


def measure_first_fetch(work: Path, nodes: int) -> list[Row]:
    case = f"a first fetch from {nodes} nodes"
    progress(case)
    with ExitStack() as stack:
        reader, *sources = stack.enter_context(cluster(work, 1 + nodes))
        outputs = []
        for map_id, source in enumerate(sources):
            with shuffled_client.connect(source.socket) as client:
                block = block_of(map_id, 0, BLOCK_BYTES)
                outputs.append(client.app("scale").shuffle(0).publish(map_id, [block]))
        client = stack.enter_context(shuffled_client.connect(reader.socket))
        started = time.perf_counter()
        read_all(client.app("scale").shuffle(0), outputs, 0)
        return peer_rows(case, nodes, {"connecting": time.perf_counter() - started})


def measure_crowd(work: Path, peers: int) -> list[Row]:
    """With one worker, so that all the peers are on it."""
    case = f"one worker serves {peers} peers"
    progress(case)
    with ExitStack() as stack:
        (source,) = stack.enter_context(cluster(work / "source", 1, "--workers", 1))
        readers = stack.enter_context(cluster(work, peers, "--workers", 1, "--memory", "32m"))
        client = stack.enter_context(shuffled_client.connect(source.socket))
        blocks = [block_of(0, partition, BLOCK_BYTES) for partition in range(peers)]
        output = client.app("scale").shuffle(0).publish(0, blocks)
        memory, files = unpooled_megabytes([source]), len(descriptors(source))

        def read(node: int) -> None:
            with shuffled_client.connect(readers[node].socket) as own:
                read_all(own.app("scale").shuffle(0), [output], node)

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(read, range(peers)))
        spent = {
            "memory": unpooled_megabytes([source]) - memory,
            "descriptors": len(descriptors(source)) - files,
        }
        if sum(peer["connections"] > 0 for peer in source.json("peers")["peers"]) != peers:
            raise CommandError(f"the {peers} peers were not all connected at once")
    return peer_rows(case, peers, spent)


def main() -> int:
    parser = options("scale", __doc__)
    parser.add_argument("--only", choices=COUNTS)
    arguments = parser.parse_args()
    parts = {
        "outputs": lambda work, maps: measure_outputs(work, maps, arguments.rounds),
        "all-to-all": measure_all_to_all,
        "first-fetch": measure_first_fetch,
        "crowd": measure_crowd,
    }
    names = [arguments.only] if arguments.only else list(parts)

    def measure(work: Path) -> list[Row]:
        rows = []
        for name in names:
            full, quick = COUNTS[name]
            rows += parts[name](work / name, quick if arguments.quick else full)
        return rows

    return report(measure, arguments.json)


if __name__ == "__main__":
    sys.exit(main())
