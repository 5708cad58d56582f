"""Remote fetch through the Java client and two daemons, beside Spark's external shuffle service."""

import os
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.bench.meter import Run, cost_rows, metered
from tests.bench.page_cache import bytes_read_from_disk, evict
from tests.bench.report import Row, compare, progress
from tools.cluster import CommandError, Daemon, cluster, uninterrupted
from tools.spark.distribution import NEWEST, Spark

BASELINE = "Spark's shuffle service"
KIB, MIB = 2**10, 2**20
# A block's bytes, the maps and the partitions. Each has 512 MiB, or a quarter with --quick.
SHAPES = {
    "1 KiB": (KIB, 2048, 256),
    "4 KiB": (4 * KIB, 2048, 64),
    "64 KiB": (64 * KIB, 512, 16),
    "1 MiB": (MIB, 32, 16),
    "16 MiB": (16 * MIB, 4, 8),
}
COLD_SHAPE = "4 KiB"
# Our reducer threads, and its connections. Each side is judged by the one that suits it best.
WIDTHS = (1, 4)
# Of the warm-up, and of a round.
MILLISECONDS, QUICK_MILLISECONDS = (3500, 1500), (1200, 600)
COLD_MILLISECONDS = 60_000


class Jvm:
    """A program from java/, which answers line by line."""

    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self.pid = process.pid
        self._process = process
        self._log = log

    def ask(self, *words: object) -> list[str]:
        """With no words, it only reads."""
        assert self._process.stdin
        assert self._process.stdout
        if words:
            print(*words, file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            return line.split()
        raise CommandError(f"{self._log.stem} ended: {self._log.read_text()[-4000:]}")


@contextmanager
def jvm(work: Path, main: str, *words: object, flags: Sequence[str] = ()) -> Iterator[Jvm]:
    spark = Spark(NEWEST)
    classes = spark.compile(sorted(Path(__file__).parent.glob("java/*.java")), [spark.plugin_jar])
    settings = spark.environment(work)["SPARK_CONF_DIR"]
    path = [classes, settings, spark.plugin_jar, spark.home / "jars" / "*"]
    # What Spark's launcher gives its JVMs, for Netty's direct buffers.
    opens = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.nio", "sun.nio.ch")]
    flags = [*opens, "-Dio.netty.tryReflectionSetAccessible=true", "-Xmx1g", *flags]
    command = [spark.java_home / "bin" / "java", *flags, "-cp", os.pathsep.join(map(str, path))]
    log = work / f"{main}.log"
    with ExitStack() as stack:
        with uninterrupted(), log.open("w") as errors:
            process = subprocess.Popen(
                [str(word) for word in (*command, main, *words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        yield Jvm(process, log)


@dataclass
class Side:
    reader: Jvm
    # The source is last.
    servers: list[Jvm] | list[Daemon]

    def fetch(self, shuffle: int, width: int, milliseconds: int, verb: str = "fetch") -> Run:
        with metered([self.reader.pid, *(server.pid for server in self.servers)]) as run:
            size, seconds = self.reader.ask(verb, shuffle, width, milliseconds)
            run.gigabytes, run.seconds = int(size) / 1e9, float(seconds)
        return run


Runs = dict[tuple[str, int, int], list[Run]]


def measure_warm(sides: list[Side], rounds: int, is_quick: bool, runs: Runs) -> None:
    warm_up, timed = QUICK_MILLISECONDS if is_quick else MILLISECONDS
    for number in range(rounds + 1):
        progress(f"{BASELINE}: round {number} of {rounds}" if number else f"{BASELINE}: warm-up")
        time = timed if number else warm_up
        for shuffle, size in enumerate(SHAPES):
            for width in WIDTHS:
                for who, side in enumerate(sides):
                    run = side.fetch(shuffle, width, time)
                    runs[size, who, width] += [run] if number else []


def measure_cold(work: Path, sides: list[Side], source: Daemon, rounds: int, runs: Runs) -> None:
    """One pass over all partitions, in order. Only Spark's service keeps its indexes in memory."""
    for number in range(rounds):
        progress(f"{BASELINE}, cold: round {number + 1} of {rounds}")
        for width in WIDTHS:
            source.stop()
            evict(work)
            source.start()
            # Only to connect again, as Spark's side is connected.
            sides[0].fetch(len(SHAPES), 4, 100)
            for who, side in enumerate(sides):
                before = bytes_read_from_disk(side.servers[-1].pid)
                run = side.fetch(list(SHAPES).index(COLD_SHAPE), width, COLD_MILLISECONDS, "pass")
                if bytes_read_from_disk(side.servers[-1].pid) - before < 0.9e9 * run.gigabytes:
                    raise CommandError("the blocks stayed in memory; set TMPDIR to a disk")
                runs[f"{COLD_SHAPE}, cold", who, width].append(run)


def rows_of(runs: Runs) -> list[Row]:
    def rates(some: list[Run]) -> list[float]:
        return [run.megabytes_per_second for run in some]

    rows = []
    for size in dict.fromkeys(key[0] for key in runs):
        ours, theirs = (
            max(
                (runs[size, who, width] for width in WIDTHS),
                key=lambda some: statistics.median(rates(some)),
            )
            for who in range(2)
        )
        case = f"Java remote fetch, {size}"
        rows.append(compare(case, BASELINE, "MB/s", rates(ours), rates(theirs)))
        rows += cost_rows(case, BASELINE, ours, theirs)
    return rows


def measure(work: Path, rounds: int, is_quick: bool) -> list[Row]:
    runs: Runs = defaultdict(list)
    with ExitStack() as stack:
        reader, source = stack.enter_context(cluster(work, 2))
        service = stack.enter_context(jvm(work, "SparkService"))
        (port,) = service.ask()
        theirs = stack.enter_context(jvm(work, "SparkReader", port, work / "blocks"))
        ours = stack.enter_context(jvm(work, "ShuffledReader", source.socket, reader.socket))
        sides = [Side(ours, [reader, source]), Side(theirs, [service])]
        share = 4 if is_quick else 1
        shapes = [(size, maps, partitions // share) for size, maps, partitions in SHAPES.values()]
        for shape in [*shapes, (KIB, 1, 1)]:
            for side in sides:
                side.reader.ask("store", *shape)
        # Writing back would otherwise slow whichever side runs first.
        os.sync()
        measure_warm(sides, rounds, is_quick, runs)
        measure_cold(work, sides, source, rounds, runs)
    return rows_of(runs)
