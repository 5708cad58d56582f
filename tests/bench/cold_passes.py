"""Fetches each partition once, with nothing cached, beside one sequential read of the same disk."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tests.bench.beyond_memory import MIB, Shape, capped_pair
from tests.bench.caps import READ_BYTES_PER_SECOND, Caps
from tests.bench.footprint import footprint, footprint_rows
from tests.bench.page_cache import evict
from tests.bench.report import Row, compare, progress
from tools.cluster import CommandError, Daemon, run

BASELINE = "the disk's rate"
IN_ORDER, AT_RANDOM = "in order", "at random"
# A pass that takes this many times as long as the disk needs is judged by what it has fetched.
PATIENCE = 1.6


def case_of(shape: Shape, order: str) -> str:
    return f"{shape.name}, {order}"


def once(shape: Shape) -> list[object]:
    blocks = ["--block-size", shape.block_bytes, "--blocks", shape.maps * shape.partitions]
    return ["bench", *blocks, "--maps", shape.maps, "--once"]


def require_cold(read_bytes: int, size: int) -> None:
    if read_bytes < 0.9 * size:
        raise CommandError(f"only {read_bytes} of {size} bytes came from the disk")


def write_plain_file(file: Path, size: int) -> None:
    chunk = os.urandom(MIB)
    with file.open("wb") as output:
        output.writelines([chunk] * (size // MIB))


def disk_rate(file: Path, caps: Caps) -> float:
    before, started = caps.bytes_read(), time.perf_counter()
    run([*caps.wrapper, "dd", f"if={file}", "of=/dev/null", "bs=4M"])
    seconds = time.perf_counter() - started
    require_cold(caps.bytes_read() - before, file.stat().st_size)
    rate = file.stat().st_size / seconds
    if rate < 0.9 * READ_BYTES_PER_SECOND:
        progress(f"  the disk gave only {rate / 1e6:.0f} MB/s, which flatters this round")
    return rate / 1e6


def restart_cold(source: Daemon, work: Path) -> None:
    source.stop()
    evict(work)
    source.start()
    # What it has read while starting.
    evict(work)


def pass_rate(reader: Daemon, source: Daemon, caps: Caps, shape: Shape, order: str) -> float:
    flags = ["--stop-after", round(PATIENCE * shape.size / READ_BYTES_PER_SECOND, 1)]
    words = [*once(shape), "--from", source.address, *flags]
    read_bytes, reads = caps.bytes_read(), caps.reads()
    (phase,) = reader.json(*words, *(["--random"] if order == AT_RANDOM else []))["phases"]
    read_bytes, reads = caps.bytes_read() - read_bytes, caps.reads() - reads
    require_cold(read_bytes, phase["bytes"])
    progress(
        f"  {order}: {phase['bytes'] / shape.size:.0%} fetched in {phase['seconds']:.1f} s, by "
        f"{reads} reads of {read_bytes / reads / 1024:.0f} KiB, "
        f"which is {read_bytes / phase['bytes']:.2f} bytes for each byte"
    )
    return float(phase["megabytes_per_second"])


def measure(work: Path, shape: Shape, orders: Sequence[str], rounds: int) -> list[Row]:
    ours: dict[str, list[float]] = defaultdict(list)
    theirs = []
    with capped_pair(work, shape.cap_bytes) as (reader, source, caps):
        plain_file = work / "plain-file"
        write_plain_file(plain_file, shape.cap_bytes)
        evict(work)
        with footprint(source) as spent:
            # Under the caps too, in case that it is the client who fills the files.
            run([*caps.wrapper, *source.command(*once(shape), "--keep")])
            for number in range(rounds):
                progress(f"{shape.name}, {shape.maps} maps: round {number + 1} of {rounds}")
                for order in orders:
                    restart_cold(source, work)
                    ours[order].append(pass_rate(reader, source, caps, shape, order))
                theirs.append(disk_rate(plain_file, caps))
    return [
        *(compare(case_of(shape, order), BASELINE, "MB/s", ours[order], theirs) for order in ours),
        *footprint_rows(shape.name, [spent], shape.size, shape.partitions, shape.cap_bytes),
    ]
