"""A shuffle of four times its source's memory, and the pair of daemons that moves it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.bench.caps import Caps, capped
from tools.cluster import Daemon, uninterrupted

KIB, MIB = 2**10, 2**20
TIMES_THE_CAP = 4


@dataclass(frozen=True)
class Shape:
    cap_bytes: int
    block_bytes: int
    partitions: int

    @property
    def maps(self) -> int:
        return -(-TIMES_THE_CAP * self.cap_bytes // (self.block_bytes * self.partitions))

    @property
    def size(self) -> int:
        return self.maps * self.partitions * self.block_bytes

    @property
    def name(self) -> str:
        return f"{self.block_bytes // KIB} KiB, {self.partitions} partitions"


@contextmanager
def capped_pair(work: Path, cap_bytes: int) -> Iterator[tuple[Daemon, Daemon, Caps]]:
    """A free reader, and a source that sizes itself to its caps."""
    work.mkdir(exist_ok=True)
    with ExitStack() as stack:
        caps = stack.enter_context(capped(work, cap_bytes))
        with uninterrupted():
            reader = Daemon(work / "reader")
            stack.callback(reader.stop)
            source = Daemon(work / "source", wrapper=caps.wrapper)
            stack.callback(source.stop)
        yield reader, source, caps
