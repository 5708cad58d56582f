"""Fetches outputs, and compares every byte with what was published."""

import itertools
from collections.abc import Sequence
from contextlib import closing

from shuffled_client import DataLossError, NotFoundError, Output, Shuffle
from tools.chaos.contents import Contents
from tools.chaos.ledger import Ledger

_FETCH_SECONDS = 3


def read_back(
    ledger: Ledger,
    contents: Contents,
    shuffle: Shuffle,
    outputs: Sequence[Output],
    partitions: range | None = None,
    *,
    most_blocks: int | None = None,
    timeout: float = _FETCH_SECONDS,
) -> bool:
    """Returns whether it got as far as asked. Errors that a fault can explain are raised."""
    partitions = partitions or range(contents.partitions(shuffle.id))
    expected = [
        (output.map_id, partition, sizes[partition])
        for output in outputs
        for sizes in [contents.sizes(shuffle.id, output.map_id)]
        for partition in partitions
    ][:most_blocks]
    try:
        with closing(shuffle.fetch(outputs, partitions, timeout=timeout)) as blocks:
            for due, got in itertools.zip_longest(expected, itertools.islice(blocks, most_blocks)):
                if due is None or got != (*due[:2], contents.block(shuffle.id, *due)):
                    came = got and (got.map_id, got.partition, len(got.data))
                    detail = f"(map, partition, size) {due} of shuffle {shuffle.id} came as {came}"
                    ledger.violation("wrong bytes", detail)
                    return False
    except (NotFoundError, DataLossError) as loss:
        ledger.catch_up()
        # A removal makes outputs absent, but never damaged.
        if shuffle.id in ledger.doomed and isinstance(loss, NotFoundError):
            ledger.count("fetches overtaken by a removal")
        else:
            ledger.violation("lost output", f"shuffle {shuffle.id}: {loss!r}")
        return False
    ledger.count("bytes verified", sum(size for _, _, size in expected))
    return True
