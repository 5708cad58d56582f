"""Turns what a caller gives into batches, a part at a time."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shuffled_client.errors import InvalidArgumentError

# Unless it is told otherwise, DuckDB wraps the first around, and drops the offset of the second.
_LOSSY_DUCKDB_TYPE = re.compile(r"\bUHUGEINT\b|\bTIME WITH TIME ZONE\b")


@dataclass(frozen=True)
class Source:
    """`schema` is None for a list of no batches."""

    schema: pa.Schema | None
    batches: Callable[[], Iterable[pa.RecordBatch]]
    can_be_read_again: bool


def source_of(data: Any, part_bytes: int) -> Source:
    if hasattr(data, "__arrow_c_stream__"):
        return _table_source(data, part_bytes)
    if isinstance(data, str | bytes | dict) or not isinstance(data, Iterable):
        raise TypeError(f"data must be a table or a stream of batches, not {type(data).__name__}")
    sources = (_table_source(table, part_bytes) for table in data)
    first = next(sources, None)
    if first is None:
        return Source(None, tuple, False)
    every = itertools.chain(iter([first]), sources)

    def batches() -> Iterator[pa.RecordBatch]:
        for source in every:
            yield from source.batches()

    return Source(first.schema, batches, False)


def _table_source(data: Any, part_bytes: int) -> Source:
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(f"a stream must hold batches or tables, not {type(data).__name__}")
    if _is(data, "pandas", "DataFrame"):
        from shuffled_client.arrow import _pandas

        schema = _pandas.schema_of(data)
        return Source(schema, functools.partial(_pandas.batches_of, data, schema, part_bytes), True)
    if _is(data, "polars", "DataFrame"):
        _refuse_polars_objects(data)
        data = pa.table(data)
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    if isinstance(data, pa.Table):
        return Source(data.schema, data.to_batches, True)
    # Even a DuckDB relation is read only once, since it may itself draw on a stream.
    is_reader = isinstance(data, pa.RecordBatchReader)
    reader = data if is_reader else pa.RecordBatchReader.from_stream(data)
    if _is(data, "duckdb", "DuckDBPyRelation"):
        _refuse_lossy_exports(data, reader.schema)
    return Source(reader.schema, lambda: reader, False)


def _is(data: Any, library: str, name: str) -> bool:
    """Imports no library that the program does not use."""
    return any(
        kind.__name__ == name and kind.__module__.lstrip("_").startswith(library)
        for kind in type(data).__mro__
    )


def _refuse_polars_objects(frame: Any) -> None:
    for name, kind in frame.schema.items():
        if kind.is_object():
            raise InvalidArgumentError(
                f"column {name!r} holds Python objects, of which Arrow would get only the addresses"
            )


def _refuse_lossy_exports(relation: Any, schema: pa.Schema) -> None:
    for field, kind in zip(schema, relation.types, strict=True):
        if _LOSSY_DUCKDB_TYPE.search(str(kind)) and "arrow.opaque" not in str(field.type):
            raise InvalidArgumentError(
                f"column {field.name!r} is {kind}, which DuckDB changes on its way to Arrow; "
                "cast it, or SET arrow_lossless_conversion = true"
            )
