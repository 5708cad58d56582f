"""pandas frames as blocks: as Arrow where that gives back the same frame, and pickled otherwise."""

import itertools
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import concat

from shuffled_client import Chunk, InvalidArgumentError, Writer
from shuffled_client.arrow import HashPartitioner
from shuffled_client.arrow.blocks import group_rows, write_rows
from shuffled_client.arrow.partitioners import Partitions

_PICKLE_OPCODE = b"\x80"


@dataclass(frozen=True)
class Key:
    """A column, or a level of the index. Both sides of a merge must hash equal keys alike."""

    label: Any
    as_float: bool = False

    def values_in(self, frame: pd.DataFrame) -> Any:
        if self.label in frame.columns:
            return frame[self.label]
        if self.label in frame.index.names:
            return frame.index.get_level_values(self.label)
        raise KeyError(f"the key {self.label!r} is not among the columns {list(frame.columns)}")


def partitions_of(frame: pd.DataFrame, keys: Sequence[Key], count: int) -> Partitions:
    columns: dict[str, pa.Array] = {}
    for key in keys:
        values = key.values_in(frame)
        try:
            column = pa.array(values, from_pandas=True)
            if key.as_float:
                column = column.cast(pa.float64(), safe=False)
        except (pa.ArrowException, TypeError, OverflowError) as cause:
            raise InvalidArgumentError(f"column {key.label!r} cannot be a key: {cause}") from None
        columns[
            f"{key.label} ({len(columns)})" if str(key.label) in columns else str(key.label)
        ] = column
    batches = pa.table(columns).to_batches()
    by = HashPartitioner(list(columns), count)
    return np.concatenate([np.empty(0, np.uint32), *map(by.partitions_of, batches)])


def write_frame(
    writer: Writer, frame: pd.DataFrame, partitions: Partitions, count: int, meta: Any
) -> None:
    """`meta` has the types that the reader will give to Arrow's columns."""
    if _suits_arrow(frame, meta):
        arrays = [pa.array(values, from_pandas=False) for values in _columns_of(frame)]
        table = pa.table(arrays, names=[str(number) for number in range(len(arrays))])
        done = 0
        for batch in table.combine_chunks().to_batches():
            write_rows(writer, batch, partitions[done : done + batch.num_rows])
            done += batch.num_rows
        return
    order, runs = group_rows(partitions)
    # `meta` may not know the categories, so every partition learns them from every map.
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in _types_of(frame)):
        runs += [(empty, 0, 0) for empty in set(range(count)) - {run[0] for run in runs}]
    for partition, start, length in runs:
        writer.write(partition, pickle.dumps(frame.take(order[start : start + length]), 5))


def read_frame(chunks: Iterable[Chunk], meta: pd.DataFrame) -> pd.DataFrame:
    frames, batches = [], []
    for _, group in itertools.groupby(chunks, lambda chunk: chunk.map_id):
        parts = [chunk.data for chunk in group]
        block = parts[0] if len(parts) == 1 else b"".join(parts)
        if block[:1] == _PICKLE_OPCODE:
            frames.append(pickle.loads(block))
            continue
        source = pa.BufferReader(block)
        while source.tell() < len(block):
            batches.extend(pa.ipc.open_stream(source))
    if batches:
        frames.append(_frame_of(pa.Table.from_batches(batches), meta))
    if len(frames) > 1:
        return concat(frames, uniform=True)
    return frames[0] if frames else meta.copy()


def _columns_of(frame: pd.DataFrame) -> list[Any]:
    """With the index last."""
    columns = [frame.iloc[:, number] for number in range(frame.shape[1])] + [frame.index]
    return [
        column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        for column in columns
    ]


def _types_of(frame: pd.DataFrame) -> list[Any]:
    return [*frame.dtypes, frame.index.dtype]


def _suits_arrow(frame: pd.DataFrame, meta: pd.DataFrame) -> bool:
    def is_faithful(dtype: Any) -> bool:
        if isinstance(dtype, np.dtype):
            return dtype.kind in "biufmM" and dtype.itemsize <= 8
        return isinstance(dtype, pd.StringDtype | pd.DatetimeTZDtype) or (
            dtype.kind in "biuf" and (hasattr(dtype, "__from_arrow__"))
        )

    return (
        all(map(is_faithful, _types_of(frame)))
        and frame.columns.equals(meta.columns)
        and frame.index.names == meta.index.names
        and _types_of(frame) == _types_of(meta)
    )


def _frame_of(table: pa.Table, meta: pd.DataFrame) -> pd.DataFrame:
    *columns, index = (
        _writable(column.to_numpy())
        if isinstance(dtype, np.dtype)
        else dtype.__from_arrow__(column)
        for column, dtype in zip(table.columns, _types_of(meta), strict=True)
    )
    index = pd.Index(index, name=meta.index.name, copy=False)
    frame = pd.DataFrame(dict(enumerate(columns)), index, copy=False)
    frame.columns = meta.columns
    return frame


def _writable(values: Any) -> Any:
    return values if values.flags.writeable else values.copy()
