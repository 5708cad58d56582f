"""Measures shuffles of four times the memory, on a disk at a cloud volume's pace. It needs root."""

import shutil
import sys
from pathlib import Path

from tests.bench import cold_passes, end_to_end
from tests.bench.beyond_memory import KIB, MIB, Shape
from tests.bench.cold_passes import AT_RANDOM, IN_ORDER
from tests.bench.report import Row, options, report
from tools.cluster import CommandError

CAP_MIB, QUICK_CAP_MIB = 512, 256
# A block's bytes and the partitions.
PASSES = {
    (KIB, 256): (IN_ORDER, AT_RANDOM),
    (4 * KIB, 64): (IN_ORDER, AT_RANDOM),
    (64 * KIB, 64): (IN_ORDER, AT_RANDOM),
    (KIB, 1000): (AT_RANDOM,),
    (4 * KIB, 1000): (IN_ORDER, AT_RANDOM),
    (64 * KIB, 1000): (AT_RANDOM,),
    # Too many partitions to merge in memory.
    (KIB, 8192): (AT_RANDOM,),
}
END_TO_END = [(4 * KIB, 64), (4 * KIB, 1000)]


def measure(work: Path, cap_bytes: int, rounds: int, only: str, is_quick: bool) -> list[Row]:
    def is_chosen(case: str) -> bool:
        # From the start of a word, or "4 KiB" would choose "64 KiB".
        return f" {only}" in f" {case}"

    rows = []
    for blocks, orders in PASSES.items():
        shape = Shape(cap_bytes, *blocks)
        if chosen := [order for order in orders if is_chosen(cold_passes.case_of(shape, order))]:
            rows += cold_passes.measure(work / "passes", shape, chosen, rounds)
            shutil.rmtree(work / "passes")
    # Spark's service would take most of the three minutes.
    for blocks in END_TO_END[:1] if is_quick else END_TO_END:
        shape = Shape(cap_bytes // 2 if is_quick else cap_bytes, *blocks)
        if is_chosen(end_to_end.case_of(shape)):
            rows += end_to_end.measure(work / "whole", shape, rounds)
            shutil.rmtree(work / "whole")
    if not rows:
        raise CommandError(f"no case has '{only}' in its name")
    return rows


def main() -> int:
    parser = options("disk", __doc__, rounds=3)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the cases with this in their names"
    )
    parser.add_argument(
        "--cap",
        type=int,
        choices=[2**power for power in range(7, 14)],
        metavar="MIB",
        help=f"the source's memory; default: {CAP_MIB}, or {QUICK_CAP_MIB} with --quick",
    )
    given = parser.parse_args()
    cap_bytes = MIB * (given.cap or (QUICK_CAP_MIB if given.quick else CAP_MIB))
    return report(
        lambda work: measure(work, cap_bytes, given.rounds, given.only, given.quick), given.json
    )


if __name__ == "__main__":
    sys.exit(main())
