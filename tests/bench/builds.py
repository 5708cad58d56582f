"""Measures this build beside another, such as the one from before a change."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from tests.bench.machine import BASELINES, BLOCK_SIZES, TLS_BLOCK_SIZE, TLS_PHASE, measure_daemons
from tests.bench.report import Row, compare, progress
from tools.certificates import Authority
from tools.cluster import BIN, cluster


def measure(work: Path, rounds: int, other: Path) -> list[Row]:
    rates: dict[tuple[str, str], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    work.mkdir()
    tls = Authority(work / "authority").issue(work / "certificate")
    with ExitStack() as stack:
        plain, encrypted = (
            [
                stack.enter_context(cluster(work / f"{name}{side}", 2, *flags, programs=programs))
                for side, programs in enumerate((BIN, other))
            ]
            for name, flags in (("plain", []), ("tls", tls))
        )
        for number in range(rounds):
            for size in BLOCK_SIZES:
                progress(f"the other build: round {number + 1} of {rounds}, {size} blocks")
                for side in (number % 2, 1 - number % 2):
                    measured = measure_daemons(plain[side][0], plain[side][1], size)
                    for phase in BASELINES:
                        rates[phase, size][side].append(measured[phase])
                    if size == TLS_BLOCK_SIZE:
                        measured = measure_daemons(encrypted[side][0], encrypted[side][1], size)
                        rates[TLS_PHASE, size][side].append(measured["remote fetch"])
    return [
        compare(f"{phase}, {size}", "the other build", "MB/s", *rates[phase, size])
        for phase, size in sorted(rates, key=lambda case: case[0])
    ]
