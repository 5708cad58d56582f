"""Which columns can be shuffled, and as what."""

import pyarrow as pa

from shuffled_client.errors import InvalidArgumentError


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Has large strings in place of views, whose rows Arrow cannot select."""
    fields = [field.with_type(_plain_type(field.type, field.name)) for field in schema]
    return pa.schema(fields, schema.metadata)


def plain_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    schema = plain_schema(batch.schema)
    return batch if schema.equals(batch.schema) else batch.cast(schema)


def _plain_type(kind: pa.DataType, column: str) -> pa.DataType:
    def plain(field: pa.Field) -> pa.Field:
        return field.with_type(_plain_type(field.type, column))

    if isinstance(kind, pa.ListViewType | pa.LargeListViewType | pa.RunEndEncodedType):
        raise InvalidArgumentError(f"column {column!r} has the type {kind}; decode it first")
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type, column), kind.ordered)
    if pa.types.is_map(kind):
        return pa.map_(plain(kind.key_field), plain(kind.item_field), kind.keys_sorted)
    if pa.types.is_struct(kind):
        return pa.struct([plain(field) for field in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(plain(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def with_types_of(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """pandas gives the null type to a column with no values, which then fits any other."""
    if schema.names != other.names:
        return schema
    fields = [
        known if pa.types.is_null(field.type) and known.nullable else field
        for field, known in zip(schema, other, strict=True)
    ]
    return pa.schema(fields, schema.metadata)


def conformed(batch: pa.RecordBatch, name: str, expected: pa.Schema, source: str) -> pa.RecordBatch:
    if batch.schema.equals(expected):
        return batch
    require_same(with_types_of(batch.schema, expected), name, expected, source)
    columns = [
        column if column.type == kind else pa.nulls(len(column), kind)
        for column, kind in zip(batch.columns, expected.types, strict=True)
    ]
    return pa.record_batch(columns, schema=expected)


def require_same(schema: pa.Schema, name: str, expected: pa.Schema, expected_name: str) -> None:
    """Metadata may differ."""
    if schema.equals(expected):
        return
    for column in (*expected.names, *schema.names):
        if (column in schema.names) != (column in expected.names):
            has, lacks = (name, expected_name) if column in schema.names else (expected_name, name)
            raise InvalidArgumentError(f"column {column!r} is in {has}, but not in {lacks}")
    for field, wanted in zip(schema, expected, strict=False):
        if field.name != wanted.name:
            raise InvalidArgumentError(
                f"{name} has column {field.name!r} where {expected_name} has {wanted.name!r}"
            )
        if not field.equals(wanted):
            raise InvalidArgumentError(
                f"column {field.name!r} is {_describe(field)} in {name}, but {_describe(wanted)} "
                f"in {expected_name}"
            )
    raise InvalidArgumentError(f"{name} and {expected_name} repeat different columns")


def _describe(field: pa.Field) -> str:
    return f"{field.type}{'' if field.nullable else ' not null'}"


def key_field(schema: pa.Schema, key: str) -> pa.Field:
    count = len(schema.get_all_field_indices(key))
    if count != 1:
        problem = "is in the table twice" if count else f"is not among {schema.names}"
        raise InvalidArgumentError(f"the key column {key!r} {problem}")
    return schema.field(key)
