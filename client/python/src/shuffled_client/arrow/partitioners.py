"""Rules that give each row a partition. They are immutable, and can be pickled."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shuffled_client.arrow._hashing import hash_rows, is_hashable
from shuffled_client.arrow._schemas import key_field, plain_batch, plain_schema, require_same
from shuffled_client.errors import InvalidArgumentError, whole_number

Partitions = npt.NDArray[np.uint32]

# NumPy's temporary arrays then stay in the cache, and below the size that malloc maps afresh.
_ROWS_AT_ONCE = 15_000


class Partitioner(ABC):
    """`rule` names how rows are placed. Outputs with different rules cannot be read together."""

    def __init__(self, keys: str | Sequence[str], partitions: int) -> None:
        self.keys = (keys,) if isinstance(keys, str) else tuple(keys)
        if not self.keys:
            raise InvalidArgumentError("name at least one key column")
        self.partitions = whole_number("the number of partitions", partitions, 1, 2**32 - 1)
        self.rule = f"{type(self).__name__}({list(self.keys)}, {self.partitions})"

    @abstractmethod
    def check(self, schema: pa.Schema) -> None:
        """Raises InvalidArgumentError, naming the column, unless its keys will do."""

    @abstractmethod
    def partitions_of(self, batch: pa.RecordBatch) -> Partitions:
        """One for each row."""


class HashPartitioner(Partitioner):
    """Equal keys meet whatever their width, unit, scale or encoding. So do nulls and NaNs."""

    def check(self, schema: pa.Schema) -> None:
        for key in self.keys:
            if not is_hashable(kind := key_field(schema, key).type):
                raise InvalidArgumentError(f"column {key!r} of type {kind} cannot be a key")

    def partitions_of(self, batch: pa.RecordBatch) -> Partitions:
        self.check(batch.schema)
        keys = plain_batch(batch.select(list(self.keys)))
        partitions = np.empty(batch.num_rows, np.uint32)
        for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
            rows = keys.slice(start, _ROWS_AT_ONCE)
            # Scaling the top half is much faster than taking a remainder.
            tops = hash_rows(rows.columns, rows.num_rows) >> np.uint64(32)
            scaled = tops * np.uint64(self.partitions) >> np.uint64(32)
            partitions[start : start + rows.num_rows] = scaled
        return partitions


class RangePartitioner(Partitioner):
    """Partitions follow one another in the order of their keys, with NaNs and then nulls last.

    `boundaries` is a table of the key columns. Each of its rows is the first key of a partition.
    """

    def __init__(self, boundaries: Any, *, descending: bool = False) -> None:
        table = pa.table(boundaries)
        super().__init__(table.column_names, table.num_rows + 1)
        self._descending = descending
        self.boundaries = _sorted(_comparable(table, self.keys), descending)
        columns = [column.combine_chunks() for column in self.boundaries.columns]
        values = hash_rows(columns, table.num_rows).tobytes() + bytes([descending])
        self.rule += f" at {hashlib.sha256(values).hexdigest()[:12]}"

    @classmethod
    def from_sample(
        cls, sample: Any, keys: str | Sequence[str], partitions: int, *, descending: bool = False
    ) -> "RangePartitioner":
        """Splits the rows of a table evenly. Make it once, and give it to every map."""
        shape = HashPartitioner(keys, partitions)
        rows = _sorted(_comparable(pa.table(sample), shape.keys), descending)
        if rows.num_rows == 0:
            rows = pa.table([pa.nulls(1, field.type) for field in rows.schema], schema=rows.schema)
        cuts = np.arange(1, shape.partitions) * rows.num_rows // shape.partitions
        return cls(rows.take(cuts), descending=descending)

    def check(self, schema: pa.Schema) -> None:
        keys = _comparable_schema(schema, self.keys)
        require_same(keys, "the table", self.boundaries.schema, "the boundaries")

    def partitions_of(self, batch: pa.RecordBatch) -> Partitions:
        self.check(batch.schema)
        keys = _comparable(pa.Table.from_batches([batch]), self.keys)
        # The sort is stable, so a boundary comes before the rows that equal it.
        order = _order(pa.concat_tables([self.boundaries, keys]), self._descending).to_numpy()
        passed = np.empty(len(order), np.uint32)
        passed[order] = np.cumsum(order < self.boundaries.num_rows, dtype=np.uint32)
        return passed[self.boundaries.num_rows :]


def _comparable_schema(schema: pa.Schema, keys: Sequence[str]) -> pa.Schema:
    fields = []
    for field in plain_schema(pa.schema([key_field(schema, key) for key in keys])):
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        kind = getattr(kind, "storage_type", kind)
        if pa.types.is_nested(kind) or pa.types.is_interval(kind):
            raise InvalidArgumentError(f"column {field.name!r} of type {field.type} has no order")
        if pa.types.is_decimal(kind) and kind.byte_width < 16:
            kind = pa.decimal128(kind.precision, kind.scale)
        wider = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
        wider |= {pa.float16(): pa.float64(), pa.float32(): pa.float64()}
        fields.append((field.name, wider.get(kind, kind)))
    return pa.schema(fields)


def _comparable(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    schema = _comparable_schema(table.schema, keys)
    selected = table.select(list(keys))
    return selected.cast(plain_schema(selected.schema)).cast(schema)


def _order(keys: pa.Table, descending: bool) -> pa.Array:
    direction = "descending" if descending else "ascending"
    return pc.sort_indices(keys, [(pc.field(i), direction) for i in range(keys.num_columns)])


def _sorted(keys: pa.Table, descending: bool) -> pa.Table:
    return keys.take(_order(keys, descending))
