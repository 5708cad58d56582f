"""Publishes a table by key, and reads a partition of many such tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shuffled_client import errors
from shuffled_client.arrow._schemas import (
    conformed,
    plain_batch,
    plain_schema,
    require_same,
    with_types_of,
)
from shuffled_client.arrow._sources import source_of
from shuffled_client.arrow.blocks import fetch_buffers, read_rows, write_rows
from shuffled_client.arrow.partitioners import Partitioner
from shuffled_client.shuffle import Shuffle
from shuffled_client.values import Output
from shuffled_client.writer import Writer

_SAMPLES, _SAMPLE_ROWS = 8, 16


@dataclass(frozen=True)
class TableOutput(Output):
    """`schema` is None for a list of no batches, which fits any."""

    schema: pa.Schema | None = field(repr=False, compare=False, kw_only=True)
    rule: str = field(kw_only=True)


def publish(
    shuffle: Shuffle, map_id: int, data: Any, by: Partitioner, *, buffer_bytes: int = 32 << 20
) -> TableOutput:
    """Splits `data` into partitions, and stores it as one map output.

    `data` is a table, a batch, a pandas or Polars frame, a DuckDB relation, a reader, or an
    iterable of those. It is handled `buffer_bytes` at a time. After a restart of the daemon a
    table, a batch or a frame is published again, and the others raise AbortedError.
    AlreadyExistsError.winner is a TableOutput too, on the understanding that attempts at one map
    have the same schema and partitioner.
    """
    errors.whole_number("buffer_bytes", buffer_bytes, 1, 2**31 - 1)
    source = source_of(data, buffer_bytes)
    schema = source.schema
    if schema is not None:
        schema = plain_schema(schema)
        by.check(schema)

    def write(writer: Writer) -> None:
        for batch in _gathered(
            _checked_parts(source.batches(), schema, buffer_bytes), buffer_bytes
        ):
            write_rows(writer, batch, by.partitions_of(batch))

    try:
        if source.can_be_read_again:
            output = shuffle.publish_with(map_id, by.partitions, write)
        else:
            with shuffle.writer(map_id, by.partitions) as writer:
                write(writer)
                output = writer.commit()
    except errors.AlreadyExistsError as lost:
        lost.winner = TableOutput(**vars(lost.winner), schema=schema, rule=by.rule)
        raise
    return TableOutput(**vars(output), schema=schema, rule=by.rule)


def read(
    shuffle: Shuffle,
    outputs: Iterable[TableOutput],
    partition: int | range,
    *,
    schema: pa.Schema | None = None,
    timeout: float | None = None,
) -> pa.RecordBatchReader:
    """Streams the rows of a partition: in the order of `outputs`, and then in each map's own.

    All outputs must have one schema, which `schema` gives if none of them knows it.
    """
    listed = list(outputs)
    expected, source = schema and plain_schema(schema), "the schema given"
    for output in listed:
        if not isinstance(output, TableOutput):
            raise TypeError(f"outputs must come from arrow.publish(), and not be {output!r:.80}")
        if output.rule != listed[0].rule:
            raise errors.InvalidArgumentError(
                f"map {output.map_id} was split by {output.rule}, but map {listed[0].map_id} by "
                f"{listed[0].rule}"
            )
        if expected is None:
            expected, source = output.schema, f"map {output.map_id}"
        elif output.schema is not None:
            expected = with_types_of(expected, output.schema)
            own = with_types_of(output.schema, expected)
            require_same(own, f"map {output.map_id}", expected, source)
    if expected is None:
        raise errors.InvalidArgumentError("no output has a schema, so pass one")
    chunks = fetch_buffers(shuffle, listed, partition, timeout)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in read_rows(chunk.data for chunk in chunks):
            fitted = conformed(batch, "a stored block", expected, source)
            yield fitted.replace_schema_metadata(expected.metadata)

    return pa.RecordBatchReader.from_batches(expected, batches())


def _checked_parts(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, size: int
) -> Iterator[pa.RecordBatch]:
    """A large batch is cut first, or it would be copied whole."""
    for number, batch in enumerate(batches):
        whole = sum(map(_plain_bytes, batch.columns, plain_schema(batch.schema).types))
        rows = max(1, batch.num_rows * size // max(whole, 1))
        for start in range(0, max(batch.num_rows, 1), rows):
            part = plain_batch(batch.slice(start, rows))
            fitted = conformed(part, f"batch {number}", schema, "the first")
            yield fitted.replace_schema_metadata(None)


def _gathered(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Small batches would make tiny blocks."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        batch_bytes = batch.nbytes
        if waiting and waiting_bytes + batch_bytes > size:
            yield from _joined(waiting)
            waiting, waiting_bytes = [], 0
        if batch.num_rows:
            waiting.append(batch)
            waiting_bytes += batch_bytes
    yield from _joined(waiting)


def _plain_bytes(column: pa.Array, kind: pa.DataType) -> int:
    """Views may share their bytes, so their size as plain strings is judged from a sample."""
    if column.type == kind:
        return int(column.nbytes)
    if pa.types.is_dictionary(kind):
        return int(column.indices.nbytes)
    starts = range(0, len(column), len(column) // _SAMPLES + 1)
    samples = [pa.concat_arrays([column.slice(start, _SAMPLE_ROWS)]) for start in starts]
    size = sum(sample.cast(kind).nbytes for sample in samples)
    return int(size * len(column) / max(sum(map(len, samples)), 1))


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(batches) < 2:
        return batches
    try:
        return [pa.concat_batches(batches)]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Their dictionaries do not fit one index type together, or cannot be united.
        return batches
