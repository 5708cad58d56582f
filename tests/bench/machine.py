"""Measures publish and fetch on two daemons, each beside what the machine does without them."""

import statistics
import time
from collections import defaultdict
from pathlib import Path

from tests.bench.report import Row, compare, progress
from tools.cluster import ROOT, Daemon, cluster, run

BASELINE = ROOT / "bazel-bin" / "tests" / "bench" / "baseline"
BLOCK_SIZES = ["1 KiB", "4 KiB", "64 KiB", "1 MiB", "16 MiB"]
# What `shuffle-ctl bench` stores by default.
TOTAL = "512 MiB"
TCP_WRITE_SIZES = ["128 KiB", "1 MiB"]
BASELINES = {"remote fetch": "one TCP stream", "local fetch": "memcpy", "publish": "file write"}
TLS_PHASE, TLS_BLOCK_SIZE = "remote fetch over TLS", "1 MiB"
# By default an output of these blocks has only 16 of them.
WIDE_PHASE, WIDE_BLOCK_SIZE, WIDE_MAPS = "publish in outputs of 200 blocks", "64 KiB", 41
IDLE_SECONDS, QUICK_IDLE_SECONDS = 10, 3


def measure_baselines(work: Path) -> dict[str, list[float]]:
    """Each phase's baseline, in every variant that it has."""
    return {
        "remote fetch": [float(run([BASELINE, "tcp", size])) for size in TCP_WRITE_SIZES],
        "local fetch": [float(run([BASELINE, "memcpy", TOTAL]))],
        "publish": [float(run([BASELINE, "write", TOTAL, work / "plain-file"]))],
    }


def measure_daemons(reader: Daemon, source: Daemon, size: str, *flags: object) -> dict[str, float]:
    shape = ["--block-size", size, "--random", "--seconds", 1, *flags]
    figures = reader.json("bench", "--source-socket", source.socket, *shape)
    return {phase["name"]: phase["megabytes_per_second"] for phase in figures["phases"]}


def measure_idle(daemons: list[Daemon], seconds: int) -> Row:
    """The daemons are still connected, so this includes their heartbeats."""
    before = [daemon.cpu_seconds() for daemon in daemons]
    time.sleep(seconds)
    used = max(daemon.cpu_seconds() - start for daemon, start in zip(daemons, before, strict=True))
    percent = 100 * used / seconds
    return Row(
        "idle daemon", "1% of a core", "% of a core", round(percent, 3), 1, round(1 / percent, 2)
    )


def measure(work: Path, rounds: int, is_quick: bool) -> list[Row]:
    ours: dict[tuple[str, str], list[float]] = defaultdict(list)
    theirs: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
    work.mkdir()
    tls = ["--transport", "tls"]
    with cluster(work, 2) as (reader, source), cluster(work / "tls", 2, *tls) as encrypted:
        for number in range(rounds):
            for size in BLOCK_SIZES:
                progress(f"the bare machine: round {number + 1} of {rounds}, {size} blocks")
                baselines = measure_baselines(work)
                rates = measure_daemons(reader, source, size)
                for phase in BASELINES:
                    ours[phase, size].append(rates[phase])
                    theirs[phase, size].append(baselines[phase])
                if size == TLS_BLOCK_SIZE:
                    rate = measure_daemons(encrypted[0], encrypted[1], size)["remote fetch"]
                    ours[TLS_PHASE, size].append(rate)
                    theirs[TLS_PHASE, size].append(baselines["remote fetch"])
                if size == WIDE_BLOCK_SIZE:
                    rate = measure_daemons(reader, source, size, "--maps", WIDE_MAPS)["publish"]
                    ours[WIDE_PHASE, size].append(rate)
                    theirs[WIDE_PHASE, size].append(baselines["publish"])
        idle = measure_idle([reader, source], QUICK_IDLE_SECONDS if is_quick else IDLE_SECONDS)
    rows = []
    names = BASELINES | {TLS_PHASE: BASELINES["remote fetch"], WIDE_PHASE: BASELINES["publish"]}
    for phase, size in sorted(ours, key=lambda case: list(names).index(case[0])):
        # A baseline is judged by the variant that suits it best.
        their = max(zip(*theirs[phase, size], strict=True), key=statistics.median)
        rows.append(compare(f"{phase}, {size}", names[phase], "MB/s", ours[phase, size], their))
    return [*rows, idle]
