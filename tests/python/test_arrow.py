"""Tables are split by key, and come back whole."""

import datetime
import itertools
import math
import os
import pickle
import random
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shuffled_client
from shuffled_client import InvalidArgumentError, arrow
from tools.spark import tpch

FLOATS = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 1.5, -3.0, 1024.0]


def text(source):
    return source.choice(["", "a", "a\0", "é☃", "x" * 8, "x" * 9]) * source.randrange(1, 5)


def maybe(source, make):
    return None if source.random() < 0.15 else make(source)


def moment(source):
    return source.randrange(-20, 20) * 10**8


ORDERED = {
    pa.null(): lambda _: None,
    pa.bool_(): lambda source: source.random() < 0.5,
    pa.int8(): lambda source: source.randrange(-128, 128),
    pa.uint64(): lambda source: 2**64 - 1 - source.randrange(40),
    pa.float16(): lambda source: source.choice(FLOATS),
    pa.float32(): lambda source: source.choice(FLOATS),
    pa.float64(): lambda source: source.choice(FLOATS),
    pa.string(): text,
    pa.large_string(): text,
    pa.string_view(): text,
    pa.binary(): lambda source: text(source).encode(),
    pa.binary(3): lambda source: bytes(source.choices(b"\0\xff", k=3)),
    pa.uuid(): lambda source: bytes([source.randrange(40)]) * 16,
    pa.dictionary(pa.int16(), pa.string()): lambda source: str(source.randrange(900)) * 9,
    pa.decimal64(9, 1): lambda source: Decimal(source.randrange(-30, 30)) / 10,
    pa.decimal128(38, 2): lambda source: Decimal(source.randrange(-30, 30)).scaleb(33),
    pa.decimal256(70, 3): lambda source: Decimal(source.randrange(-30, 30)).scaleb(60),
    pa.date32(): lambda source: source.randrange(-30, 30),
    pa.time32("s"): lambda source: source.randrange(60),
    pa.duration("ms"): moment,
    pa.timestamp("us", "Asia/Kolkata"): moment,
    pa.timestamp("s"): moment,
}
NESTED = {
    pa.list_(pa.float64()): lambda source: source.choices([*FLOATS, None], k=source.randrange(3)),
    pa.list_(pa.int8(), 2): lambda source: source.choices([1, 2, None], k=2),
    pa.large_list(pa.string_view()): lambda source: [maybe(source, text)],
    pa.struct({"a": pa.string(), "b": pa.list_(pa.int32())}): lambda source: {
        "a": maybe(source, text),
        "b": maybe(source, lambda _: [1] * source.randrange(3)),
    },
}
CARGO = {pa.map_(pa.string(), pa.int32()): lambda source: [(text(source), 1)]}
EVERY = ORDERED | NESTED | CARGO
NAMES = {kind: f"c{number}" for number, kind in enumerate(EVERY)}


def random_table(source, rows):
    """It is a slice, in several chunks."""
    chunks = [
        pa.table(
            {
                NAMES[kind]: pa.array([maybe(source, make) for _ in range(count)], kind)
                for kind, make in EVERY.items()
            }
        )
        for count in (rows // 2 + 3, 0, rows - rows // 2)
    ]
    return pa.concat_tables(chunks).slice(3)


def canonical(value):
    """Equal where keys are equal."""
    if isinstance(value, dict):
        return canonical(list(value.values()))
    if isinstance(value, list):
        return tuple(map(canonical, value))
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def exchange(shuffle, other, tables, by):
    outputs = [
        arrow.publish(writer, map_id, table, pickle.loads(pickle.dumps(by)), buffer_bytes=40_000)
        for map_id, (writer, table) in enumerate(zip(itertools.cycle([shuffle, other]), tables))
    ]
    outputs = pickle.loads(pickle.dumps(outputs))
    parts = [arrow.read(other, outputs, number).read_all() for number in range(by.partitions)]
    for part in parts:
        part.validate(full=True)
    placed = [
        (partition, row)
        for table in tables
        for batch in table.to_batches()
        for partition, row in zip(by.partitions_of(batch), batch.to_pylist(), strict=True)
    ]
    for number, part in enumerate(parts):
        # As text, which tells -0.0 from 0.0, shows time zones, and makes NaN equal itself.
        expected = [repr(row) for partition, row in placed if partition == number]
        assert list(map(repr, part.to_pylist())) == expected
    shuffle.remove(outputs)
    return parts


@pytest.mark.parametrize("seed", range(3))
def test_equal_keys_of_every_type_meet(shuffle, other, seed):
    source = random.Random(seed)
    hashable = [NAMES[kind] for kind in ORDERED | NESTED]
    for keys in [[name] for name in hashable] + [source.sample(hashable, 2) for _ in range(5)]:
        tables = [random_table(source, rows) for rows in (source.randrange(150), 0, 100)]
        parts = exchange(shuffle, other, tables, arrow.HashPartitioner(keys, source.randint(4, 7)))
        found = [{canonical(row) for row in part.select(keys).to_pylist()} for part in parts]
        distinct = len(set().union(*found))
        assert sum(map(len, found)) == distinct, keys
        assert distinct < 12 or max(map(len, found)) < distinct * 0.8, keys


@pytest.mark.parametrize("seed", range(2))
def test_ranges_of_every_type_follow_one_another(shuffle, other, seed):
    source, descending = random.Random(seed), seed == 1

    def rank(value):
        if value is None or value == "NaN":
            return (2 if value is None else 1, 0)
        return (0, Backwards(value) if descending else value)

    ordered = [NAMES[kind] for kind in ORDERED]
    for keys in [[name] for name in ordered] + [source.sample(ordered, 2) for _ in range(5)]:
        tables = [random_table(source, rows) for rows in (120, 0, 60)]
        by = arrow.RangePartitioner.from_sample(tables[0], keys, 4, descending=descending)
        ranks = [
            [tuple(map(rank, canonical(row))) for row in part.select(keys).to_pylist()]
            for part in exchange(shuffle, other, tables, by)
            if part.num_rows
        ]
        assert all(max(low) < min(high) for low, high in itertools.pairwise(ranks)), keys
        assert len(ranks) > 1 or keys == ["c0"]


class Backwards:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __lt__(self, other):
        return other.value < self.value

    __hash__ = None


def partitions(column, count=1000):
    return arrow.HashPartitioner("key", count).partitions_of(pa.record_batch({"key": column}))


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ([-7, 0, 100, None], [pa.int8(), pa.int64(), pa.float32(), pa.decimal128(30, 4)]),
        (["", "some text", None], [pa.string(), pa.string_view(), pa.dictionary("int8", "string")]),
        ([Decimal("-1.5"), Decimal(20)], [pa.decimal32(5, 1), pa.decimal256(60, 30)]),
        (
            [datetime.datetime(1960, 5, 1, tzinfo=datetime.UTC)],
            [pa.timestamp("s", "UTC"), pa.timestamp("ns", "America/Lima")],
        ),
    ],
)
def test_the_physical_type_makes_no_difference(values, kinds):
    assert len({tuple(partitions(pa.array(values, kind))) for kind in kinds}) == 1


def test_keys_reach_the_same_partitions_in_every_process_and_release():
    script = """
import decimal, pyarrow
from shuffled_client.arrow import HashPartitioner
batch = pyarrow.record_batch(
    {"a": [1, None], "b": ["shuffled!", ""], "c": [0.5, -0.0], "d": [[decimal.Decimal(3)], []]})
print(*HashPartitioner(batch.schema.names, 10**6).partitions_of(batch))
"""
    for seed in "12":
        variables = os.environ | {"PYTHONHASHSEED": seed}
        assert (
            subprocess.check_output([sys.executable, "-c", script], env=variables)
            == b"116075 969761\n"
        )


@pytest.mark.parametrize("keys", [range(0, 2**30, 2**14), [f"user-{n}" for n in range(2**16)]])
def test_regular_keys_spread_evenly(keys):
    counts = Counter(partitions(pa.array(keys), 64).tolist())
    assert len(counts) == 64
    assert max(counts.values()) < 1024 * 1.15


def test_pandas_polars_and_duckdb_write_and_read(shuffle):
    rows = {"key": ["a", "b", "a"], "value": [1, 2, 3]}
    by = arrow.HashPartitioner("key", 1)
    sources = [
        pd.DataFrame(rows, index=[5, 9, 7]),
        pl.DataFrame(rows),
        duckdb.from_arrow(pa.table(rows)),
        pa.record_batch(rows),
        (pa.record_batch(rows).slice(number, 1) for number in range(3)),
        duckdb.from_arrow(pa.table(rows).to_reader()),
        [duckdb.from_arrow(pa.table(rows).slice(start, 2)) for start in (0, 2)],
    ]
    for map_id, source in enumerate(sources):
        outputs = [arrow.publish(shuffle, map_id, source, by)]
        readers = [arrow.read(shuffle, outputs, 0) for _ in range(3)]
        assert readers[0].read_pandas().to_dict("list") == rows
        assert pl.DataFrame(readers[1]).to_dict(as_series=False) == rows
        assert duckdb.from_arrow(readers[2]).fetchall() == list(zip(*rows.values(), strict=True))


def test_empty_inputs_keep_their_schema(shuffle):
    schema, by = pa.schema({"key": pa.int8()}), arrow.HashPartitioner("key", 2)
    nothing = arrow.publish(shuffle, 0, [], by)
    empty = arrow.publish(shuffle, 1, schema.empty_table(), by)
    assert arrow.read(shuffle, [nothing, empty], 1).read_all() == schema.empty_table()
    assert arrow.read(shuffle, [], 0, schema=schema).read_all() == schema.empty_table()
    assert arrow.RangePartitioner.from_sample(schema.empty_table(), "key", 3).partitions == 3
    with pytest.raises(InvalidArgumentError, match="pass one"):
        arrow.read(shuffle, [nothing], 0)


def test_a_pandas_column_with_no_values_fits_the_others(shuffle):
    frame = pd.DataFrame({"key": [1, 2], "text": pd.Series(["a", None], dtype=object)})
    by = arrow.HashPartitioner("key", 1)
    parts = [frame.iloc[:0], frame.iloc[1:], frame, [frame, frame.iloc[1:]]]
    outputs = [arrow.publish(shuffle, map_id, part, by) for map_id, part in enumerate(parts)]
    read = arrow.read(shuffle, outputs, 0).read_all()["text"]
    assert read.to_pylist() == [None, "a", None, "a", None, None]


def test_a_large_dictionary_is_not_stored_in_every_block(shuffle):
    table = pa.table({"key": pa.array([f"{n:020}" for n in range(20_000)]).dictionary_encode()})
    by = arrow.HashPartitioner("key", 100)
    output = arrow.publish(shuffle, 0, table, by)
    assert output.size < 2 * table.nbytes
    order = np.argsort(by.partitions_of(table.to_batches()[0]), kind="stable")
    read = arrow.read(shuffle, [output], range(100)).read_all()
    assert read.to_pydict() == table.take(order).to_pydict()


@pytest.mark.parametrize(
    ("data", "by", "message"),
    [
        ({"k": [1]}, arrow.HashPartitioner("key", 2), r"'key' is not among \['k'\]"),
        (
            {"key": pa.array([[("a", 1)]], pa.map_("string", "int8"))},
            arrow.HashPartitioner("key", 2),
            "column 'key' of type map.* cannot be a key",
        ),
        ({"key": [[1]]}, arrow.RangePartitioner({"key": [1]}), "column 'key' .* has no order"),
        ({"key": ["a"]}, arrow.RangePartitioner({"key": [1]}), "column 'key' is large_string"),
    ],
)
def test_unfit_keys_are_refused_by_column(shuffle, data, by, message):
    with pytest.raises(InvalidArgumentError, match=message):
        arrow.publish(shuffle, 0, pa.table(data), by)


def test_mismatches_are_refused_by_column(shuffle, daemon):
    by = arrow.HashPartitioner("key", 2)
    first, wider = pa.table({"key": [1], "value": [1]}), pa.table({"key": [1], "value": [1.5]})
    with pytest.raises(InvalidArgumentError, match="'value' is double in batch 1, but int64 in"):
        arrow.publish(shuffle, 0, [first, wider], by)
    assert daemon.json("status")["stored"]["outputs"] == 0

    base = arrow.publish(shuffle, 0, first, by)
    for map_id, (table, rule, message) in enumerate(
        [
            (wider, by, "column 'value' is double in map 1, but int64 in map 0"),
            (first.select(["key"]), by, "column 'value' is in map 0, but not in map 2"),
            (first, arrow.HashPartitioner("value", 2), "map 3 was split by .*'value'"),
        ],
        start=1,
    ):
        with pytest.raises(InvalidArgumentError, match=message):
            arrow.read(shuffle, [base, arrow.publish(shuffle, map_id, table, rule)], 0)


@pytest.mark.parametrize("scale", [0.1, pytest.param(1, marks=pytest.mark.long)])
def test_lineitem_over_three_daemons_equals_duckdb(start, scale):
    files = sorted(map(str, (tpch.tables(scale) / "lineitem").glob("*.parquet")))
    query = """select l_suppkey, l_shipmode, count(*), sum(l_extendedprice * (1 - l_discount)),
               max(l_shipdate), min(l_comment) from rows group by all"""
    by = arrow.HashPartitioner(["l_suppkey", "l_shipmode"], 12)
    with ExitStack() as stack:
        clients = [stack.enter_context(shuffled_client.connect(start().socket)) for _ in range(3)]
        nodes = [client.app("tpch").shuffle(0) for client in clients]
        outputs = [
            arrow.publish(nodes[number % 3], number, pq.ParquetFile(file).iter_batches(), by)
            for number, file in enumerate(files)
        ]
        groups = [
            group
            for partition in range(12)
            for group in duckdb.from_arrow(arrow.read(nodes[partition % 3], outputs, partition))
            .query("rows", query)
            .fetchall()
        ]
    assert len({output.location for output in outputs}) == 3
    # SQL gives groups in no set order.
    assert sorted(groups) == sorted(duckdb.read_parquet(files).query("rows", query).fetchall())


@pytest.mark.parametrize("count", [1, 7, 4096, 4097, 70_000])
def test_rows_keep_their_order_and_values_however_they_are_grouped(shuffle, count):
    rows = np.arange(3000)
    columns = {kind: pa.array(rows.astype(kind)) for kind in ("i1", "u2", "f2", "f4", "i8")}
    columns["time"] = pa.array(rows, pa.timestamp("us", "UTC"))
    columns["gaps"] = pa.array(rows, mask=rows % 5 == 0)
    columns["text"] = pa.array(rows.astype(str))
    table = pa.table(columns).slice(11)
    by = arrow.HashPartitioner("i8", count)
    output = arrow.publish(shuffle, 0, table, by)
    order = np.argsort(by.partitions_of(table.to_batches()[0]), kind="stable")
    assert arrow.read(shuffle, [output], range(count)).read_all().equals(table.take(order))
