"""Measures taking and returning a GPU, beside a lock file that holds a JSON table."""

import json
import sys
from pathlib import Path

from tests.bench.report import Row, compare, options, report
from tools.cluster import ROOT, Daemon, run, uninterrupted

PROGRAM = ROOT / "bazel-bin" / "tests" / "bench" / "lease_rate"
GPUS = ",".join(map(str, range(32)))
FIGURES = {"rate": "pairs/s", "median": "us", "p99": "us"}


def measure_clients(work: Path, daemon: Daemon, clients: int, rounds: int) -> list[Row]:
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(json.loads(run([PROGRAM, "daemon", daemon.socket, clients])))
        theirs.append(json.loads(run([PROGRAM, "file", work / "table", clients])))
    rows = []
    for figure, unit in FIGURES.items():
        case = f"{figure}, {clients} {'client' if clients == 1 else 'clients'}"
        both = ([one[figure] for one in runs] for runs in (ours, theirs))
        rows.append(compare(case, "lock file", unit, *both))
    return rows


def measure(work: Path, rounds: int) -> list[Row]:
    with uninterrupted():
        daemon = Daemon(work, "--resource", f"gpu={GPUS}", listen=None)
    try:
        return [row for count in (1, 32) for row in measure_clients(work, daemon, count, rounds)]
    finally:
        daemon.stop()


def main() -> int:
    arguments = options("lease", __doc__, rounds=3).parse_args()
    return report(lambda work: measure(work, arguments.rounds), arguments.json)


if __name__ == "__main__":
    sys.exit(main())
