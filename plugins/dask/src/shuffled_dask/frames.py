"""pandas frames as blocks: as Arrow where that gives back the same frame, and pickled otherwise."""

import itertools
import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import concat

from shuffled_client import Block, InvalidArgumentError, Writer
from shuffled_client.arrow import HashPartitioner
from shuffled_client.arrow._pandas import array_of
from shuffled_client.arrow.blocks import group_rows, write_rows
from shuffled_client.arrow.partitioners import Partitions
from shuffled_dask import layouts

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
            if pa.types.is_temporal(column.type) and values.dtype == object:
                # A time that is cut to a date here would miss its equal from another partition.
                array_of(pd.Series(values, dtype=object), key.label)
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


def write_frame(writer: Writer, frame: pd.DataFrame, partitions: Partitions) -> None:
    coded = layouts.with_codes(frame)
    table = _table_of(coded)
    if table is None:
        order, runs = group_rows(partitions)
        for partition, start, length in runs:
            rows = layouts.rows_of(coded, order[start : start + length])
            writer.write(partition, pickle.dumps(rows, 5))
        return
    done = 0
    for batch in table.combine_chunks().to_batches():
        write_rows(writer, batch, partitions[done : done + batch.num_rows])
        done += batch.num_rows


def read_frame(
    blocks: Iterable[Block], layout_by_map: Mapping[int, pd.DataFrame], meta: pd.DataFrame
) -> pd.DataFrame:
    """The rows keep the order of their blocks. Maps with no layout of their own have `meta`'s."""

    def layout_of(block: Block) -> pd.DataFrame:
        return layout_by_map.get(block.map_id, meta)

    frames, seen = [], {}
    for _, run in itertools.groupby(blocks, lambda block: id(layout_of(block))):
        alike = deque(run)
        layout = seen[id(layout_of(alike[0]))] = layout_of(alike[0])
        if parts := _coded_frames(filter(None, _drained(alike)), layout):
            frames.append(layouts.with_categories(_concatenated(parts), layout))
    # Every partition learns every map's categories, as in Dask's own shuffle. It learns nothing
    # else from a map that has no rows here: that one's floats would round these integers.
    frames = layouts.with_all_categories(frames or [meta.copy()], list(seen.values()))
    return _concatenated(frames)


def _drained(blocks: deque[Block]) -> Iterator[bytes]:
    """So that each pickle is freed once it has been loaded."""
    while blocks:
        yield blocks.popleft().data


def _coded_frames(blocks: Iterable[bytes], layout: pd.DataFrame) -> list[pd.DataFrame]:
    frames: list[pd.DataFrame] = []
    for is_pickled, run in itertools.groupby(blocks, lambda block: block[:1] == _PICKLE_OPCODE):
        if is_pickled:
            frames.extend(map(pickle.loads, run))
            continue
        batches = []
        for block in run:
            source = pa.BufferReader(block)
            while source.tell() < len(block):
                batches.extend(pa.ipc.open_stream(source))
        frames.append(_frame_of(pa.Table.from_batches(batches), layouts.with_codes(layout)))
    return frames


def _concatenated(frames: list[pd.DataFrame]) -> pd.DataFrame:
    # Dask unites categories, but only of columns that are categorical throughout.
    shapes = {(*frame.columns, *layouts.categorical_places(frame)) for frame in frames}
    return concat(frames, uniform=True) if len(shapes) == 1 else pd.concat(frames)


def _columns_of(frame: pd.DataFrame) -> list[Any]:
    """With the index last."""
    columns = [frame.iloc[:, number] for number in range(frame.shape[1])] + [frame.index]
    return [
        column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        for column in columns
    ]


def _table_of(frame: pd.DataFrame) -> pa.Table | None:
    """None unless Arrow gives back the same frame."""

    def is_faithful(dtype: Any) -> bool:
        if isinstance(dtype, np.dtype):
            return dtype.kind in "biufmM" and dtype.itemsize <= 8 and dtype.isnative
        return isinstance(dtype, pd.StringDtype | pd.DatetimeTZDtype) or (
            dtype.kind in "biuf" and (hasattr(dtype, "__from_arrow__"))
        )

    if isinstance(frame.index, pd.MultiIndex) or not all(map(is_faithful, layouts.types_of(frame))):
        return None
    try:
        arrays = [pa.array(values, from_pandas=False) for values in _columns_of(frame)]
    except UnicodeEncodeError:
        return None
    return pa.table(arrays, names=[str(number) for number in range(len(arrays))])


def _frame_of(table: pa.Table, layout: pd.DataFrame) -> pd.DataFrame:
    *columns, index = (
        _writable(column.to_numpy())
        if isinstance(dtype, np.dtype)
        else dtype.__from_arrow__(column)
        for column, dtype in zip(table.columns, layouts.types_of(layout), strict=True)
    )
    index = pd.Index(index, name=layout.index.name, copy=False)
    frame = pd.DataFrame(dict(enumerate(columns)), index, copy=False)
    frame.columns = layout.columns
    return frame


def _writable(values: Any) -> Any:
    return values if values.flags.writeable else values.copy()
