"""What the benchmarks share: their options, and how they print their rows."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.cluster import CommandError, scratch_directory


@dataclass
class Row:
    """A ratio above 1 means that shuffled is better."""

    case: str
    baseline: str
    unit: str
    ours: float
    theirs: float
    ratio: float


def options(suite: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"./dev bench {suite}", description=description)
    parser.add_argument("--json", action="store_true", help="print only a list of rows")
    parser.add_argument(
        "--rounds", type=int, default=3, choices=range(1, 10), metavar="N", help="default: 3"
    )
    return parser


def report(measure: Callable[[Path], list[Row]], as_json: bool) -> int:
    """Measures in a scratch directory, and returns the exit status."""
    try:
        with scratch_directory() as work:
            rows = measure(work)
    except KeyboardInterrupt:
        return 130
    except CommandError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    if as_json:
        print(json.dumps([asdict(row) for row in rows], indent=2))
        return 0
    case = 2 + max(len(row.case) for row in rows)
    baseline = 2 + max(len(row.baseline) for row in rows)
    print(f"{'CASE':<{case}}{'BASELINE':<{baseline}}{'OURS':>8}{'THEIRS':>8}{'RATIO':>8}  UNIT")
    for row in rows:
        figures = f"{row.ours:>8}{row.theirs:>8}{row.ratio:>8.2f}"
        print(f"{row.case:<{case}}{row.baseline:<{baseline}}{figures}  {row.unit}")
    return 0
