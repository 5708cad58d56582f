"""Measures publish and fetch, beside Spark's shuffle service and beside the bare machine."""

import sys
from pathlib import Path

from tests.bench import builds, machine, service
from tests.bench.report import Row, options, report

PARTS = {"service": service.measure, "machine": machine.measure}


def main() -> int:
    parser = options("transport", __doc__)
    parser.add_argument("--only", choices=PARTS, help="one of the two comparisons")
    parser.add_argument(
        "--against", type=Path, help="compare with the programs in this directory instead"
    )
    arguments = parser.parse_args()

    def measure(work: Path) -> list[Row]:
        rounds, is_quick = arguments.rounds, arguments.quick
        if arguments.against:
            return builds.measure(work / "builds", rounds, arguments.against.resolve())
        names = [arguments.only] if arguments.only else PARTS
        return [row for name in names for row in PARTS[name](work / name, rounds, is_quick)]

    return report(measure, arguments.json)


if __name__ == "__main__":
    sys.exit(main())
