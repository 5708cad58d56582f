"""Publishes a table by key, and reads a partition of many such tables."""

import itertools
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
from shuffled_client.arrow.blocks import fetch_buffers, read_rows, write_rows
from shuffled_client.arrow.partitioners import Partitioner
from shuffled_client.shuffle import Shuffle
from shuffled_client.values import Output
from shuffled_client.writer import Writer


@dataclass(frozen=True)
class TableOutput(Output):
    """`schema` is None for a list of no batches, which fits any."""

    schema: pa.Schema | None = field(repr=False, compare=False)
    rule: str


def publish(
    shuffle: Shuffle, map_id: int, data: Any, by: Partitioner, *, buffer_bytes: int = 32 << 20
) -> TableOutput:
    """Splits `data` into partitions, and stores it as one map output.

    `data` is a table, a batch, a pandas or Polars frame, a reader, or an iterable of batches or
    tables. It is handled `buffer_bytes` at a time. After a restart of the daemon a table or a frame
    is published again, and a stream raises AbortedError. AlreadyExistsError.winner is a TableOutput
    too, on the understanding that attempts at one map have the same schema and partitioner.
    """
    errors.whole_number("buffer_bytes", buffer_bytes, 1, 2**31 - 1)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "shape"):
        data = _table_of(data)
    schema, batches = _stream_of(data)
    if schema is not None:
        schema = plain_schema(schema)
        by.check(schema)

    def write(writer: Writer) -> None:
        for batch in _resized(_checked(batches, schema), buffer_bytes):
            write_rows(writer, batch, by.partitions_of(batch))

    try:
        if isinstance(data, pa.Table):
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
    """Streams the rows of a partition. Each map's rows keep their order; maps are in no set order.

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
    listed.sort(key=lambda output: output.location.node_id)
    chunks = fetch_buffers(shuffle, listed, partition, timeout)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in read_rows(chunk.data for chunk in chunks):
            fitted = conformed(batch, "a stored block", expected, source)
            yield fitted.replace_schema_metadata(expected.metadata)

    return pa.RecordBatchReader.from_batches(expected, batches())


def _table_of(data: Any) -> pa.Table:
    if type(data).__module__.partition(".")[0] == "pandas":
        # Frames would otherwise differ in schema by whether their index is a plain range.
        has_named_index = any(name is not None for name in data.index.names)
        return pa.Table.from_pandas(data, preserve_index=has_named_index)
    return data if isinstance(data, pa.Table) else pa.table(data)


def _stream_of(data: Any) -> tuple[pa.Schema | None, Iterable[pa.RecordBatch]]:
    if isinstance(data, pa.Table):
        # A list, so that it can be published again.
        return data.schema, data.to_batches()
    if hasattr(data, "__arrow_c_stream__"):
        is_reader = isinstance(data, pa.RecordBatchReader)
        reader = data if is_reader else pa.RecordBatchReader.from_stream(data)
        return reader.schema, reader
    if isinstance(data, str | bytes | dict) or not isinstance(data, Iterable):
        raise TypeError(f"data must be a table or a stream of batches, not {type(data).__name__}")
    tables = map(_table_of, data)
    first = next(tables, None)
    if first is None:
        return None, ()
    every = itertools.chain([first], tables)
    return first.schema, (batch for table in every for batch in table.to_batches())


def _checked(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for number, batch in enumerate(batches):
        plain = conformed(plain_batch(batch), f"batch {number}", schema, "the first")
        yield plain.replace_schema_metadata(None)


def _resized(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Small batches would make tiny blocks, and large ones would be copied whole."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        batch_bytes = batch.nbytes
        if waiting and waiting_bytes + batch_bytes > size:
            yield from _joined(waiting)
            waiting, waiting_bytes = [], 0
        if batch_bytes > size:
            rows = max(1, batch.num_rows * size // batch_bytes)
            yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))
        elif batch.num_rows:
            waiting.append(batch)
            waiting_bytes += batch_bytes
    yield from _joined(waiting)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(batches) < 2:
        return batches
    try:
        return [pa.concat_batches(batches)]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Their dictionaries do not fit one index type together, or cannot be united.
        return batches
