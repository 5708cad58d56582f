"""Converts pandas frames a part at a time, and refuses values that Arrow would change."""

import datetime
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shuffled_client.errors import InvalidArgumentError

_SAMPLE_ROWS = 100
# Arrow keeps, or refuses, a column whose objects are all of one of these types.
_SAFE_TYPES = {str, bytes, bool, int, float, Decimal, datetime.date}


def schema_of(frame: pd.DataFrame) -> pa.Schema:
    with _refusing("the frame"):
        shape = pa.Table.from_pandas(frame.iloc[:0], preserve_index=_keeps_index(frame)).schema
    fields = []
    for field, values in zip(shape, _columns_of(frame), strict=True):
        with _refusing(f"column {field.name!r}"):
            if values.dtype == object and len(values):
                fields.append(field.with_type(pa.infer_type(values.to_numpy(), from_pandas=True)))
            else:
                fields.append(field)
    return pa.schema(fields, shape.metadata)


def batches_of(frame: pd.DataFrame, schema: pa.Schema, part_bytes: int) -> Iterator[pa.RecordBatch]:
    columns = _columns_of(frame)
    rows = max(1, int(part_bytes / max(sum(map(_bytes_in_row, columns)), 1)))
    for start in range(0, len(frame), rows):
        arrays = [
            array_of(values.iloc[start : start + rows], field.name, field.type)
            for field, values in zip(schema, columns, strict=True)
        ]
        yield from pa.Table.from_arrays(arrays, schema=schema).to_batches()


def array_of(values: pd.Series, name: object, kind: pa.DataType | None = None) -> Any:
    """Missing values, NaN among them, become nulls."""
    with _refusing(f"column {name!r}"):
        array = pa.array(values, kind if values.dtype == object else None, from_pandas=True)
    if isinstance(values.dtype, pd.CategoricalDtype):
        _require_same(values.dtype.categories, array.dictionary, name)
    else:
        _require_same(values, array, name)
    return array


def _keeps_index(frame: pd.DataFrame) -> bool:
    """Frames would otherwise differ in schema by whether their index is a plain range."""
    return any(name is not None for name in frame.index.names)


def _columns_of(frame: pd.DataFrame) -> list[pd.Series]:
    levels = map(frame.index.get_level_values, range(frame.index.nlevels * _keeps_index(frame)))
    columns = [values for _, values in frame.items()]
    return columns + [pd.Series(level, dtype=level.dtype, copy=False) for level in levels]


def _bytes_in_row(values: pd.Series) -> float:
    if values.dtype != object and getattr(values.dtype, "storage", None) != "python":
        return float(values.nbytes / max(len(values), 1))
    sample = values.iloc[:: len(values) // _SAMPLE_ROWS + 1]
    return sum(map(sys.getsizeof, sample)) / max(len(sample), 1)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as cause:
        if isinstance(cause, MemoryError):
            raise
        raise InvalidArgumentError(f"{what} does not fit Arrow: {cause}") from None


def _require_same(values: pd.Series | pd.Index, array: Any, name: object) -> None:
    """Arrow fits objects to one type, and so cuts a time to a date, or takes 5 for 5 µs."""
    if values.dtype != object or pd.api.types.infer_dtype(values) in ("string", "empty"):
        return
    types = set(map(type, values.dropna()))
    if len(types) <= 1 and types <= _SAFE_TYPES:
        return
    with _refusing(f"column {name!r}"):
        converted = array.to_pylist()
    for given, stored in zip(values, converted, strict=True):
        if not _is_same(given, stored):
            raise InvalidArgumentError(
                f"column {name!r} holds {given!r:.80}, which Arrow would store as {stored!r:.80}; "
                "give the column a dtype"
            )


def _is_same(given: Any, stored: Any) -> bool:
    if stored is None:
        return given is np.ma.masked or pd.isna(given) is True
    if isinstance(stored, list):
        is_list = not isinstance(given, str | bytes | dict) and len(given) == len(stored)
        return is_list and all(map(_is_same, given, stored))
    if isinstance(stored, dict):
        has_all = isinstance(given, dict) and given.keys() <= stored.keys()
        return has_all and all(_is_same(given.get(key), value) for key, value in stored.items())
    if isinstance(given, bool | np.bool_) != isinstance(stored, bool):
        return False
    # NaN stays NaN in a list that was a NumPy array.
    return bool(given == stored or (given != given and stored != stored))
