"""Rows as blocks. A block is any number of Arrow IPC streams, one after another."""

import io
from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shuffled_client.arrow.partitioners import Partitions
from shuffled_client.shuffle import Shuffle
from shuffled_client.values import Chunk, Output
from shuffled_client.writer import Writer


def group_rows(partitions: Partitions) -> tuple[npt.NDArray[np.intp], list[tuple[int, int, int]]]:
    """A stable order of the rows by partition, and each partition's number, start and length."""
    # NumPy sorts 16-bit numbers by radix, several times as fast.
    narrow = partitions.astype(np.uint16) if partitions.max(initial=0) < 2**16 else partitions
    order = np.argsort(narrow, kind="stable")
    ordered = narrow[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(order)])
    lengths = np.diff(starts, append=len(order))
    return order, list(
        zip(ordered[starts].tolist(), starts.tolist(), lengths.tolist(), strict=True)
    )


def write_rows(writer: Writer, batch: pa.RecordBatch, partitions: Partitions) -> None:
    order, runs = group_rows(partitions)
    indices = pa.array(order)
    unordered_dictionaries = [
        number
        for number, kind in enumerate(batch.schema.types)
        if pa.types.is_dictionary(kind) and not kind.ordered
    ]
    grouped = pc.take(batch, indices, boundscheck=False)
    for partition, start, length in runs:
        rows = grouped.slice(start, length)
        for number in unordered_dictionaries:
            rows = rows.set_column(number, rows.schema.field(number), _trimmed(rows.column(number)))
        writer.write(partition, encode(rows))


def encode(rows: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_batch(rows)
    return sink.getvalue()


def _trimmed(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """A large dictionary would otherwise be stored whole in every block."""
    if column.dictionary.nbytes <= 4096:
        return column
    used = column.indices.drop_null().unique()
    indices = pc.index_in(column.indices, used).cast(column.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, column.dictionary.take(used))


def fetch_buffers(
    shuffle: Shuffle, outputs: Iterable[Output], partition: int | range, timeout: float | None
) -> Iterator[Chunk]:
    """Chunks in Arrow's own memory, which is aligned, and is reused without new page faults."""
    fetcher = shuffle._fetcher(outputs, partition, timeout, _copy)
    return fetcher.chunks() if fetcher else iter(())


def _copy(source: memoryview) -> memoryview:
    target = memoryview(pa.allocate_buffer(len(source))).cast("B")
    target[:] = source
    return target


def read_rows(chunks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    file = _ChunkFile(chunks)
    while file.has_more():
        yield from pa.ipc.open_stream(file)


class _ChunkFile(io.RawIOBase):
    """Copies only what spans chunks."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def has_more(self) -> bool:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        return bool(self._rest)

    def read(self, size: int = -1) -> bytes | memoryview:
        parts = []
        while size > 0 and self.has_more():
            parts.append(self._rest[:size])
            self._rest = self._rest[size:]
            size -= len(parts[-1])
        return parts[0] if len(parts) == 1 else b"".join(parts)
