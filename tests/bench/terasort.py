"""TeraSort on four times the data that the page cache holds, at a cloud volume's pace."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.bench.caps import Caps, capped
from tests.bench.meter import sampling
from tests.bench.report import Row, compare
from tests.bench.spark_contest import (
    DEFAULT,
    OURS,
    SIDES,
    Job,
    contest_of,
    require_equal,
    results_of,
    rows_of,
)
from tools.cluster import CommandError
from tools.spark.comparison import executors_of
from tools.spark.distribution import Spark
from tools.spark.workloads import total_of

CASE = "TeraSort beyond memory, 2 GB, 500 x 1000"
JOB = Job("tera_sort", 500, 1000, 2000, warm_ups=1)
# A heap that grew later would do so at the cost of the page cache.
FIXED_HEAPS = {
    "spark.executor.memory": "1g",
    "spark.executor.extraJavaOptions": "-Xms1g -XX:+AlwaysPreTouch",
}


class Disks:
    """Gives each side the same page cache, and notes what it really had and read."""

    def __init__(self, groups: dict[str, Caps], megabytes: int, cache_bytes: int) -> None:
        self._groups = groups
        self._megabytes = megabytes
        self._cache_bytes = cache_bytes
        self._figures: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )

    @contextmanager
    def watching(self, side: str) -> Iterator[None]:
        group = self._groups[side]
        group.limit_memory(group.anonymous_bytes() + self._cache_bytes)
        bytes_before, reads_before = group.bytes_read(), group.reads()
        cached: list[int] = []
        with sampling(lambda: cached.append(group.cached_bytes())):
            yield
        megabytes = (group.bytes_read() - bytes_before) / 1e6
        if megabytes < self._megabytes / 2:
            raise CommandError(
                f"TeraSort's data stayed in memory: {side} read {megabytes:.0f} MB "
                f"of {self._megabytes} from the disk"
            )
        self._figures["peak page cache", "MB"][side].append(max(cached) / 1e6)
        self._figures["read from the disk", "MB"][side].append(megabytes)
        self._figures["disk reads", "reads"][side].append(group.reads() - reads_before)

    def rows(self, case: str) -> list[Row]:
        return [
            compare(f"{case}: {name}", DEFAULT, unit, rounds[OURS], rounds[DEFAULT])
            for (name, unit), rounds in self._figures.items()
        ]


def measure(work: Path, spark: Spark, rounds: int, case: str, job: Job) -> list[Row]:
    sides = {name: SIDES[name] | FIXED_HEAPS for name in (DEFAULT, OURS)}
    cache_bytes = job.megabytes * 1_000_000 // 4
    work.mkdir()
    with ExitStack() as stack:
        groups = {name: stack.enter_context(capped(work, cache_bytes)) for name in sides}
        # A group cannot be removed while its killed executors are still ending.
        executors: list[psutil.Process] = []
        stack.callback(psutil.wait_procs, executors, timeout=30)
        contest = stack.enter_context(contest_of(work, spark, sides, rounds))
        # The JVMs grow to their size before the caps apply.
        contest.warm_up([JOB.fifth()] * (2 if job == JOB else 1))
        unsorted = contest.apps[DEFAULT].run("tera_sort_input", job.maps, job.megabytes)
        for name, app in contest.apps.items():
            for pid in executors_of(app):
                executors.append(psutil.Process(pid))
                groups[name].admit(pid)
        for daemon in contest.daemons:
            groups[OURS].admit(daemon.pid)
        disks = Disks(groups, job.megabytes, cache_bytes)
        outcomes = contest.take_turns(
            case, job.call, job.warm_ups, job.megabytes / 1000, around=disks.watching
        )
    results = results_of(outcomes)
    require_equal(case, results)
    if total_of(results[OURS][0]) != total_of(unsorted):
        raise CommandError(f"'{case}': the sorted records are not those that the maps made")
    return rows_of(case, outcomes) + disks.rows(case)
