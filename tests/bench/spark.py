"""Times whole Spark jobs with Spark's own shuffle, as it comes and tuned, and with the plugin."""

import statistics
import sys
from pathlib import Path

from tests.bench.report import Row, options, report
from tools.cluster import CommandError
from tools.spark import tpch
from tools.spark.app import PLUGIN, App
from tools.spark.comparison import side_by_side, timed
from tools.spark.distribution import NEWEST, VERSIONS, Spark

BASELINES = {
    "default Spark": {},
    "tuned Spark": {
        "spark.shuffle.checksum.enabled": "false",
        "spark.shuffle.compress": "false",
        "spark.shuffle.sort.bypassMergeThreshold": "0",
    },
}
TPCH = "TPC-H, scale factor 1"
JOBS: dict[str, tuple[str, *tuple[object, ...]]] = {
    "group by key, 100 maps, 505 MB": ("group_by_key", 100, 500),
    "repartition 1 GB, 200 x 200": ("repartition", 200, 200, 1000),
    "repartition 200 MB, 200 x 200": ("repartition", 200, 200, 200),
    "repartition 240 MB, 500 x 2000": ("repartition", 500, 2000, 240),
}


def measure_case(
    apps: dict[str, App], case: str, job: tuple[str, *tuple[object, ...]], rounds: int
) -> list[Row]:
    """The apps take turns, so that a slow minute on the machine costs each of them alike."""
    times: dict[str, list[float]] = {name: [] for name in apps}
    # A pass of TPC-H is 22 jobs, and so a longer warm-up already.
    warm_ups = 1 if case == TPCH else 2
    for number in range(1 - warm_ups, rounds + 1):
        results = []
        for name, app in apps.items():
            seconds, result = timed(app, *job)
            times[name].append(seconds)
            results.append(result)
            stage = f"round {number}" if number > 0 else "warm-up"
            print(f"{case}, {stage}, {name}: {seconds:.1f} s", file=sys.stderr)
        if any(result != results[0] for result in results):
            raise CommandError(f"the results of '{case}' differ")
    medians = {name: statistics.median(seconds[warm_ups:]) for name, seconds in times.items()}
    ours = medians.pop("shuffled")
    return [
        Row(case, name, "s", round(ours, 2), round(theirs, 2), round(theirs / ours, 2))
        for name, theirs in medians.items()
    ]


def measure(work: Path, spark: Spark, rounds: int, cases: list[str]) -> list[Row]:
    rows = []
    with side_by_side(work, spark, {**BASELINES, "shuffled": PLUGIN}) as (apps, _daemons):
        for case in cases:
            if case == TPCH:
                for app in apps.values():
                    app.run("load_tables", tpch.tables(1))
            job = ("answer_queries", tpch.queries()) if case == TPCH else JOBS[case]
            rows += measure_case(apps, case, job, rounds)
    return rows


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
