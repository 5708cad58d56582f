"""Times whole Spark jobs with Spark's own shuffle, as it comes and tuned, and with the plugin."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from tests.bench.meter import Run, cost_rows, metered
from tests.bench.report import Row, compare, options, progress, report
from tools.cluster import CommandError, Daemon
from tools.spark import tpch
from tools.spark.app import PLUGIN, App
from tools.spark.comparison import clean_up, processes_of, side_by_side
from tools.spark.distribution import NEWEST, VERSIONS, Spark

BASELINES = {
    "default Spark": {},
    "tuned Spark": {
        "spark.shuffle.checksum.enabled": "false",
        "spark.shuffle.compress": "false",
        "spark.shuffle.sort.bypassMergeThreshold": "0",
    },
}
OURS = "shuffled"
TPCH = "TPC-H, scale factor 1"
# A job's last argument is its megabytes.
JOBS: dict[str, tuple[str, *tuple[int, ...]]] = {
    "group by key, 100 maps, 505 MB": ("group_by_key", 100, 500),
    "repartition 1 GB, 200 x 200": ("repartition", 200, 200, 1000),
    "repartition 200 MB, 200 x 200": ("repartition", 200, 200, 200),
    "repartition 240 MB, 500 x 2000": ("repartition", 500, 2000, 240),
}


def seconds_of(runs: list[Run]) -> list[float]:
    return [run.seconds for run in runs]


class Contest:
    """The apps take turns, so that a slow minute on the machine costs each of them alike."""

    def __init__(self, apps: dict[str, App], daemons: list[Daemon], rounds: int) -> None:
        self._apps = apps
        self._rounds = rounds
        self._pids = {name: processes_of(app) for name, app in apps.items()}
        self._pids[OURS] += [daemon.pid for daemon in daemons]

    def _take_turns(
        self, case: str, warm_ups: int, gigabytes: float, job: str, *arguments: object
    ) -> dict[str, list[tuple[Run, Any]]]:
        outcomes: dict[str, list[tuple[Run, Any]]] = defaultdict(list)
        names = list(self._apps)
        for number in range(1 - warm_ups, self._rounds + 1):
            # Each goes first in turn.
            names.append(names.pop(0))
            for name in names:
                with metered(self._pids[name], gigabytes) as run:
                    result = self._apps[name].run(job, *arguments)
                clean_up(self._apps[name])
                stage = f"round {number}" if number > 0 else "warm-up"
                progress(f"{case}, {stage}, {name}: {run.seconds:.1f} s")
                outcomes[name] += [(run, result)] if number > 0 else []
        return outcomes

    def _rows(self, case: str, outcomes: dict[str, list[tuple[Run, Any]]]) -> list[Row]:
        runs = {name: [run for run, _ in rounds] for name, rounds in outcomes.items()}
        rows = []
        for name in BASELINES:
            rows.append(compare(case, name, "s", seconds_of(runs[OURS]), seconds_of(runs[name])))
            rows += cost_rows(case, name, runs[OURS], runs[name])
        return rows

    def warm_up(self, case: str) -> None:
        job, *arguments = JOBS[case]
        for name, app in self._apps.items():
            progress(f"{case}, warming the JVMs, {name}")
            for _ in range(2):
                app.run(job, *arguments)
            clean_up(app)

    def job(self, case: str) -> list[Row]:
        job, *arguments = JOBS[case]
        outcomes = self._take_turns(case, 2, arguments[-1] / 1000, job, *arguments)
        if len({result for rounds in outcomes.values() for _, result in rounds}) != 1:
            raise CommandError(f"the results of '{case}' differ")
        return self._rows(case, outcomes)

    def tpch(self) -> list[Row]:
        for app in self._apps.values():
            app.run("load_tables", tpch.tables(1))
        # A pass is 22 jobs, and so a longer warm-up already.
        outcomes = self._take_turns(TPCH, 1, 1, "time_queries", tpch.queries())
        rows = self._rows(TPCH, outcomes)
        for query in range(len(tpch.queries())):
            timed = {name: [each[query] for _, each in outcomes[name]] for name in outcomes}
            answers = [answer for rounds in timed.values() for _, answer in rounds]
            if any(answer != answers[0] for answer in answers):
                raise CommandError(f"the results of TPC-H's query {query + 1} differ")
            both = ([seconds for seconds, _ in timed[name]] for name in (OURS, "default Spark"))
            rows.append(compare(f"TPC-H, query {query + 1}", "default Spark", "s", *both))
        return rows


def measure(work: Path, spark: Spark, rounds: int, cases: list[str]) -> list[Row]:
    with side_by_side(work, spark, {**BASELINES, OURS: PLUGIN}) as (apps, daemons):
        contest = Contest(apps, daemons, rounds)
        # Otherwise the first job would mostly measure the compiling of Spark's scheduler.
        for case in cases:
            if case in JOBS:
                contest.warm_up(case)
        return [
            row for case in cases for row in (contest.tpch() if case == TPCH else contest.job(case))
        ]


def main() -> int:
    parser = options("spark", __doc__)
    parser.add_argument("--spark", choices=VERSIONS, default=NEWEST, help=f"default: {NEWEST}")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases that have this text")
    arguments = parser.parse_args()
    cases = [case for case in [*JOBS, TPCH] if arguments.only in case]
    if not cases:
        parser.error(f"no case has '{arguments.only}' in its name: {'; '.join([*JOBS, TPCH])}")
    spark = Spark(arguments.spark)
    return report(lambda work: measure(work, spark, arguments.rounds, cases), arguments.json)


if __name__ == "__main__":
    sys.exit(main())
