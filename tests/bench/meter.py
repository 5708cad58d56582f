"""What some processes spend on a piece of work."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.bench.report import Row, compare
from tools.cluster import cpu_seconds

_SAMPLE_SECONDS = 0.1


@dataclass
class Run:
    seconds: float = 0
    gigabytes: float = 0
    cpu_seconds: float = 0
    peak_megabytes: float = 0

    @property
    def megabytes_per_second(self) -> float:
        return 1000 * self.gigabytes / self.seconds


def resident_megabytes(pids: Iterable[int]) -> float:
    """File pages are left out, since they are the page cache. A window counts on both sides."""
    status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) * 1024 / 1e6


@contextmanager
def sampling(sample: Callable[[], None]) -> Iterator[None]:
    """Calls it ten times a second, and once more at the end."""
    is_done = threading.Event()

    def watch() -> None:
        while not is_done.wait(_SAMPLE_SECONDS):
            sample()

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield
        finally:
            is_done.set()
        watcher.result()
    sample()


@contextmanager
def metered(pids: Sequence[int], gigabytes: float = 0) -> Iterator[Run]:
    run = Run(gigabytes=gigabytes)

    def sample() -> None:
        run.peak_megabytes = max(run.peak_megabytes, resident_megabytes(pids))

    with sampling(sample):
        spent, started = sum(map(cpu_seconds, pids)), time.perf_counter()
        yield run
        run.seconds = run.seconds or time.perf_counter() - started
        run.cpu_seconds = sum(map(cpu_seconds, pids)) - spent


def cost_rows(case: str, baseline: str, ours: Sequence[Run], theirs: Sequence[Run]) -> list[Row]:
    both = (ours, theirs)
    cpu = ([run.cpu_seconds / run.gigabytes for run in runs] for runs in both)
    memory = ([run.peak_megabytes for run in runs] for runs in both)
    return [
        compare(f"{case}: CPU", baseline, "s/GB", *cpu),
        compare(f"{case}: peak memory", baseline, "MB", *memory),
    ]
