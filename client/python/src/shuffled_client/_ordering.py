"""Fetches any number of outputs, wherever they are, in the order given or as they come.

The daemon pulls once for each run of outputs on one node. So where small blocks alternate between
nodes, a stretch of them is asked for node by node, and those that come early are held back.
"""

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from shuffled_client._fetcher import Fetcher
from shuffled_client.values import Chunk, Location, Output

# These keep a request well within a message, and within the daemon's memory for one fetch.
_MOST_OUTPUTS = 65_536
_MOST_SOURCES = 1024

_STRETCH_BYTES = 32 << 20
_MOST_HELD_BYTES = 2 * _STRETCH_BYTES
# From this size on, an output's blocks are worth a pull of their own.
_LARGE_BYTES = 256 << 10
# What even an empty chunk takes while it is held.
_CHUNK_BYTES = 128

Ask = Callable[[Sequence[Output]], Fetcher]


def chunks_in_order(ask: Ask, outputs: list[Output], width: int) -> Generator[Chunk, None, None]:
    """`width` is the number of partitions. The first request is sent at once."""
    if len(outputs) <= _MOST_OUTPUTS:
        runs = [node for node, _ in itertools.groupby(output.location for output in outputs)]
        if len(runs) <= _MOST_SOURCES and len(set(runs)) == len(runs):
            return ask(outputs).chunks()
    return _Stretches(ask, outputs, width).chunks()


def chunks_as_they_come(ask: Ask, outputs: list[Output]) -> Generator[Chunk, None, None]:
    """Each node's outputs keep their order. The first request is sent at once."""
    by_node: dict[Location, list[Output]] = {}
    for output in outputs:
        by_node.setdefault(output.location, []).append(output)
    nodes, requests = list(by_node.values()), []
    for first in range(0, len(nodes), _MOST_SOURCES):
        some = list(itertools.chain.from_iterable(nodes[first : first + _MOST_SOURCES]))
        requests += [some[at : at + _MOST_OUTPUTS] for at in range(0, len(some), _MOST_OUTPUTS)]

    def read_all(fetcher: Fetcher) -> Generator[Chunk, None, None]:
        yield from fetcher.chunks()
        for request in requests[1:]:
            yield from ask(request).chunks()

    return read_all(ask(requests[0]))


class _Stretches:
    def __init__(self, ask: Ask, outputs: list[Output], width: int) -> None:
        self._ask = ask
        self._outputs = outputs
        self._width = width
        # All outputs before this position have been handed out.
        self._next = 0
        # How these partitions compared with an even share, in the last stretch.
        self._skew = 1.0
        # Positions of outputs that proved too much to hold. Each starts a stretch, and so streams.
        self._cuts: set[int] = set()
        self._start_stretch()

    def chunks(self) -> Generator[Chunk, None, None]:
        while True:
            with closing(self._fetcher.chunks()) as arriving:
                yield from self._put_in_order(arriving)
            if self._next == len(self._outputs):
                return
            self._start_stretch()

    def _start_stretch(self) -> None:
        self._order = self._plan()
        self._fetcher = self._ask([self._outputs[position] for position in self._order])

    def _plan(self) -> Sequence[int]:
        """The positions of the next outputs, in the order in which to ask for them."""
        by_node: dict[Location, list[int]] = {}
        count, total = 0, 0.0
        for position in range(self._next, min(len(self._outputs), self._next + _MOST_OUTPUTS)):
            grown = total + self._even_share(position) * self._skew
            are_large = count < _MOST_SOURCES and grown >= (count + 1) * _LARGE_BYTES
            fits = grown <= _STRETCH_BYTES or are_large
            if count and (not fits or position in self._cuts or len(by_node) == _MOST_SOURCES):
                break
            by_node.setdefault(self._outputs[position].location, []).append(position)
            count, total = count + 1, grown
        if total >= count * _LARGE_BYTES:
            return range(self._next, self._next + count)
        return list(itertools.chain.from_iterable(by_node.values()))

    def _even_share(self, position: int) -> float:
        output = self._outputs[position]
        return self._width * (output.size / max(output.partition_count, 1) + _CHUNK_BYTES)

    def _put_in_order(self, arriving: Generator[Chunk, None, None]) -> Generator[Chunk, None, None]:
        """Gives the stretch up, between two outputs, if the blocks are far larger than expected."""
        held: dict[int, list[Chunk]] = {}
        held_bytes = received_bytes = blocks = 0
        for chunk in arriving:
            position = self._order[blocks // self._width]
            size = len(chunk.data) + _CHUNK_BYTES
            received_bytes += size
            blocks += chunk.ends_block
            if position != self._next:
                held.setdefault(position, []).append(chunk)
                held_bytes += size
                if held_bytes > _MOST_HELD_BYTES:
                    self._cuts.add(position)
                    break
                continue
            yield chunk
            if chunk.ends_block and blocks % self._width == 0:
                self._next += 1
                while early := held.pop(self._next, None):
                    held_bytes -= sum(len(one.data) + _CHUNK_BYTES for one in early)
                    yield from early
                    self._next += 1
        begun = self._order[: blocks // self._width + 1]
        self._skew = received_bytes / sum(map(self._even_share, begun))
