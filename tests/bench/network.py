"""Measures fetches from many nodes behind a delay. Every byte that is fetched is compared."""

import itertools
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import shuffled_client
from shuffled_client import Output
from tests.bench.report import Row, compare, options, progress, report
from tools.cluster import ROOT, Daemon, cluster, run

PROGRAMS = ROOT / "bazel-bin" / "tests" / "bench"
KIB = 1024
NODES = REDUCERS = 32
ORDERS = {"request": "in request order", "any": "in any order"}
# Each way, in seconds. The far one makes a count of round trips the same on any machine.
NEAR, FAR = 0.001, 0.05
MOST_ROUND_TRIPS = 3
NOISE = random.Random(0).randbytes(1024 * KIB)

# The address at which to reach each daemon, by its own.
Routes = dict[str, str]


@contextmanager
def relay(daemons: Sequence[Daemon], delay: float) -> Iterator[Routes]:
    ports = [daemon.address.rpartition(":")[2] for daemon in daemons]
    command = [str(PROGRAMS / "delay_relay"), str(round(delay * 1e6)), *ports]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield {
            daemon.address: f"127.0.0.1:{int(port)}"
            for daemon, port in zip(daemons, process.stdout.readline().split(), strict=True)
        }


@dataclass
class Stored:
    shuffle: int
    partitions: int
    block_size: int
    outputs: list[Output]


class Bench:
    def __init__(self, work: Path, stack: ExitStack) -> None:
        self.reader, *self.sources = stack.enter_context(cluster(work, 1 + NODES))
        self._apps = {
            source: stack.enter_context(shuffled_client.connect(source.socket)).app("network")
            for source in self.sources
        }
        self._work = work
        self._numbers = itertools.count()
        (work / "noise").write_bytes(NOISE)

    def store(self, nodes: Sequence[Daemon], maps: int, partitions: int, size: int) -> Stored:
        """Spreads the maps evenly. A block is the noise from an offset of its own on."""
        shuffle, noise, outputs = next(self._numbers), memoryview(NOISE), []
        for map_id in range(maps):
            starts = range(map_id * partitions, (map_id + 1) * partitions)
            app = self._apps[nodes[map_id * len(nodes) // maps]]
            blocks = [noise[start : start + size] for start in starts]
            outputs.append(app.shuffle(shuffle).publish(map_id, blocks))
        return Stored(shuffle, partitions, size, outputs)

    def job(self, stored: Stored, routes: Routes, passes: int = 1) -> Path:
        lines = [f"{stored.shuffle} {stored.partitions} {stored.block_size} {passes}"]
        for output in stored.outputs:
            at = output.location
            place = f"{routes.get(at.address, at.address)} {at.node_id} {at.generation}"
            lines.append(f"{place} {output.map_id} {output.commit_id}")
        path = self._work / f"job{next(self._numbers)}"
        path.write_text("\n".join(lines))
        return path

    def read(self, reducers: int, order: str, warm_up: Path, job: Path) -> tuple[float, float]:
        """The seconds for all sources, and for all but the first. Connecting is left out."""
        setting = [self.reader.socket, self._work / "noise", reducers, order]
        *_, everything, others = run([PROGRAMS / "reducers", *setting, warm_up, job]).split()
        return float(everything), float(others)


def measure_round_trips(bench: Bench, rounds: int) -> list[Row]:
    """Each figure is from a shuffle that is new to the reader, which cannot know its sizes."""
    rows = []
    with relay(bench.sources, FAR) as routes:
        for size in (512, 4):
            warm_up = bench.job(bench.store(bench.sources, NODES, 1, size * KIB), routes)
            for order, words in ORDERS.items():
                case = f"{size} KiB from each of {NODES} nodes, {words}"
                progress(case)
                counts = []
                for _ in range(rounds):
                    job = bench.job(bench.store(bench.sources, NODES, 1, size * KIB), routes)
                    counts.append(bench.read(1, order, warm_up, job)[0] / (2 * FAR))
                rows.append(compare(case, "the target", "round trips", counts, [MOST_ROUND_TRIPS]))
    return rows


def measure_reducers(bench: Bench, rounds: int, passes: int) -> list[Row]:
    """A relayed connection is encrypted, so the first baseline passes through a relay too."""
    maps, size = 8 * NODES, 64 * KIB
    spread = bench.store(bench.sources, maps, REDUCERS, size)
    alone = bench.store(bench.sources[:1], maps, REDUCERS, size)
    baselines = ("one node, relayed with no delay", "one node, no relay and no encryption")
    rates = defaultdict(list)
    with relay(bench.sources, NEAR) as delayed, relay(bench.sources[:1], 0) as undelayed:
        sides = {order: (order, spread, delayed) for order in ORDERS}
        for name, routes in zip(baselines, (undelayed, {}), strict=True):
            sides[name] = ("request", alone, routes)
        sides["unrelayed"] = ("any", spread, {})
        for number in range(rounds):
            progress(f"{REDUCERS} reducers: round {number + 1} of {rounds}")
            for name, (order, stored, routes) in sides.items():
                jobs = bench.job(stored, routes), bench.job(stored, routes, passes)
                seconds, _ = bench.read(REDUCERS, order, *jobs)
                rates[name].append(passes * maps * REDUCERS * size / 1e6 / seconds)
    case, plain = f"{REDUCERS} reducers, {NODES} nodes", baselines[1]
    rows = [
        compare(f"{case}, 1 ms apart, {words}", baseline, "MB/s", rates[order], rates[baseline])
        for baseline in baselines
        for order, words in ORDERS.items()
    ]
    unrelayed = f"{case}, no relay, {ORDERS['any']}"
    return [*rows, compare(unrelayed, plain, "MB/s", rates["unrelayed"], rates[plain])]


def measure_slow_source(bench: Bench, rounds: int) -> list[Row]:
    """Together the sources have twice as much as a fetch may hold."""
    progress("one slow source")
    stored = bench.store(bench.sources, 8 * NODES, 1, 256 * KIB)
    times = defaultdict(list)
    with relay(bench.sources, NEAR) as near, relay(bench.sources[:1], 4 * FAR) as far:
        jobs = {"slow": bench.job(stored, near | far), "none": bench.job(stored, near)}
        for _, order, (name, job) in itertools.product(range(rounds), ORDERS, jobs.items()):
            times[order, name].append(1000 * bench.read(1, order, job, job)[1])
    case = f"the bytes of {NODES - 1} nodes, behind one that is 200 ms away"
    return [
        compare(f"{case}, {words}", "none slow", "ms", times[order, "slow"], times[order, "none"])
        for order, words in ORDERS.items()
    ]


def main() -> int:
    parser = options("network", __doc__, quick_rounds=3)
    parser.add_argument("--only", choices=["round-trips", "reducers", "slow-source"])
    arguments = parser.parse_args()
    rounds, passes = arguments.rounds, 2 if arguments.quick else 8
    parts = {
        "round-trips": lambda bench: measure_round_trips(bench, rounds),
        "reducers": lambda bench: measure_reducers(bench, rounds, passes),
        "slow-source": lambda bench: measure_slow_source(bench, rounds),
    }

    def measure(work: Path) -> list[Row]:
        with ExitStack() as stack:
            bench = Bench(work, stack)
            names = [arguments.only] if arguments.only else list(parts)
            return [row for name in names for row in parts[name](bench)]

    return report(measure, arguments.json)


if __name__ == "__main__":
    sys.exit(main())
