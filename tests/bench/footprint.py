"""What storing a shuffle costs the disk: the bytes written to it, and the most space taken."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.bench.meter import sampling
from tests.bench.report import Row, compare
from tools.cluster import Daemon

# A merge that gives each partition a run of this length is worth one read of the disk.
RUN_BYTES = 128 * 2**10
MOST_WRITTEN_IN_MEMORY, MOST_WRITTEN_OTHERWISE = 1.3, 2.1


@dataclass
class Footprint:
    written_bytes: int = 0
    peak_bytes: int = 0


def bytes_written(pid: int) -> int:
    """With those of the children that it has waited for, and without pages dropped while dirty."""
    figures = dict(re.findall(r"(\w+): (\d+)", Path(f"/proc/{pid}/io").read_text()))
    return int(figures["write_bytes"]) - int(figures["cancelled_write_bytes"])


def space_taken(daemon: Daemon) -> int:
    """A deleted file still takes space while the daemon has it open or mapped."""
    files = [Path(folder, name) for folder, _, names in os.walk(daemon.data) for name in names]
    for kind in ("fd", "map_files"):
        # Files come and go, and so does the daemon.
        with suppress(OSError):
            files += Path(f"/proc/{daemon.pid}/{kind}").iterdir()
    sizes = {}
    for file in files:
        with suppress(OSError):
            if not file.is_symlink() or file.readlink().is_relative_to(daemon.data):
                status = file.stat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


@contextmanager
def footprint(daemon: Daemon, *others: int) -> Iterator[Footprint]:
    """Counts the daemon through its restarts, the commands that are run, and `others` by pid."""

    def written() -> int:
        return sum(map(bytes_written, (os.getpid(), daemon.pid, *others)))

    def sample() -> None:
        spent.peak_bytes = max(spent.peak_bytes, space_taken(daemon))

    spent, before = Footprint(), written()
    with sampling(sample):
        yield spent
    spent.written_bytes = written() - before


def footprint_rows(
    case: str, rounds: Sequence[Footprint], published_bytes: int, partitions: int, cap_bytes: int
) -> list[Row]:
    # The outputs and their merged copy are both in the cache.
    fits = 2 * RUN_BYTES * partitions <= cap_bytes
    most = MOST_WRITTEN_IN_MEMORY if fits else MOST_WRITTEN_OTHERWISE
    written = [each.written_bytes / published_bytes for each in rounds]
    peaks = [each.peak_bytes / 1e6 for each in rounds]
    return [
        compare(f"{case}: written", "the limit", "bytes for each byte", written, [most]),
        compare(f"{case}: peak space", "the bytes published", "MB", peaks, [published_bytes / 1e6]),
    ]
