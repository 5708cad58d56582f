"""What the benchmarks share: their options, and how they print their rows."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.cluster import CommandError, scratch_directory

JSON_FIELDS = ("case", "baseline", "unit", "ours", "theirs", "ratio")


@dataclass
class Row:
    """A ratio above 1 means that shuffled is better."""

    case: str
    baseline: str
    unit: str
    ours: float
    theirs: float
    ratio: float
    # The lowest and the highest of the rounds.
    our_spread: str = ""
    their_spread: str = ""


def rounded(figure: float) -> float:
    return round(figure) if figure >= 100 else float(f"{figure:.3g}")


def compare(
    case: str, baseline: str, unit: str, ours: Sequence[float], theirs: Sequence[float]
) -> Row:
    """Takes one figure for each round. More is better if the unit is a rate, and else less."""
    our, their = statistics.median(ours), statistics.median(theirs)
    ratio = our / their if unit.endswith("/s") else their / our
    spreads = (f"{rounded(min(rounds))}-{rounded(max(rounds))}" for rounds in (ours, theirs))
    return Row(case, baseline, unit, rounded(our), rounded(their), rounded(ratio), *spreads)


def within(case: str, limit: str, unit: str, figure: float, most: float) -> Row:
    return Row(case, limit, unit, rounded(figure), rounded(most), rounded(most / figure))


def options(
    suite: str, description: str | None, rounds: int = 5, quick_rounds: int = 1
) -> argparse.ArgumentParser:
    """Under `--quick` the suite must also shrink its work, to end within three minutes."""
    form = argparse.ArgumentParser(add_help=False)
    form.add_argument("--quick", action="store_true", help="less work, within three minutes")
    is_quick = form.parse_known_args()[0].quick
    parser = argparse.ArgumentParser(
        prog=f"./dev bench {suite}", description=description, parents=[form]
    )
    parser.add_argument(
        "--json", action="store_true", help="print only a list of rows; spreads go to stderr"
    )
    parser.add_argument(
        "--rounds",
        type=int,
        default=quick_rounds if is_quick else rounds,
        choices=range(1, 10),
        metavar="N",
        help=f"default: {rounds}, or {quick_rounds} with --quick",
    )
    return parser


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def table_of(rows: Sequence[Row]) -> str:
    lines = [("CASE", "BASELINE", "UNIT", "OURS", "SPREAD", "THEIRS", "SPREAD", "RATIO")]
    for row in rows:
        ours, theirs = (str(row.ours), row.our_spread), (str(row.theirs), row.their_spread)
        lines.append((row.case, row.baseline, row.unit, *ours, *theirs, f"{row.ratio:.2f}"))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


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
    print(table_of(rows), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        listed = [{name: getattr(row, name) for name in JSON_FIELDS} for row in rows]
        print(json.dumps(listed, indent=2))
    return 0
