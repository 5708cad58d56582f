"""The client stores the values that it is given, or refuses them."""

import array
import ctypes
import datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from shuffled_client import InvalidArgumentError, arrow

GRID = np.arange(600_000, dtype=">i4").reshape(1000, 600)
NOON = datetime.datetime(2020, 1, 1, 12)
BY_KEY = arrow.HashPartitioner("key", 1)


class Named(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p),)


class Inheriting(Named):
    _fields_ = (("age", ctypes.c_int),)


class Either(ctypes.Union):
    _fields_ = (("number", ctypes.c_long), ("address", ctypes.c_void_p))


class Point(ctypes.Structure):
    _fields_ = (("Px", ctypes.c_int), ("z", ctypes.c_int))


def test_buffers_whose_bytes_are_not_their_values_are_refused(shuffle, daemon):
    objects = np.array(["cat", "dog"], object)
    for block in [
        objects,
        objects[::-1],
        memoryview(objects).cast("B"),
        np.zeros(2, [("number", "i4"), ("inner", [("label", "O")])]),
        np.array(["cat"], np.dtypes.StringDType()),
        np.zeros(2, "datetime64[s]"),
        np.ma.array([1, 2], "u1", mask=[False, True]),
        np.ma.array(np.zeros(1, "i4,i4"), mask=[(False, True)]),
        np.str_("text"),
        ctypes.c_char_p(b"cat"),
        ctypes.c_wchar_p("cat"),
        ctypes.py_object("cat"),
        ctypes.pointer(ctypes.c_int(1)),
        Inheriting(),
        (Either * 2)(),
        "text",
        7,
        None,
    ]:
        for blocks in ([b"fine", block], iter([block])):
            with pytest.raises(TypeError):
                shuffle.publish(0, blocks)
    with pytest.raises(TypeError, match="a list of bytes"):
        shuffle.publish(0, {b"no", b"order"})
    assert daemon.json("status")["stored"]["outputs"] == 0


def test_other_buffers_are_stored_in_the_order_of_their_items(shuffle, other):
    arrays = [
        np.asfortranarray(GRID),
        GRID.T,
        GRID[::-3, ::2],
        np.array([(1, 2.5)] * 3, [("O", "i2"), ("Pz", "f8")])[::2],
        np.array([1 + 2j]),
        np.ma.array([1, 2]),
        np.array(7),
        np.zeros((0, 3)),
        array.array("d", [1.5]),
    ]
    output = shuffle.publish(0, [*arrays, Point(1, 2)])
    expected = [*(one.tobytes() for one in arrays), b"\1\0\0\0\2\0\0\0"]
    is_same = [block.data for block in other.fetch([output], range(len(expected)))] == expected
    assert is_same


def test_a_generator_may_use_one_buffer_for_all_its_blocks(shuffle, other):
    def blocks():
        buffer = bytearray(1)
        for buffer[0] in b"abc":
            yield buffer

    output = shuffle.publish(0, blocks())
    assert [block.data for block in other.fetch([output], range(3))] == [b"a", b"b", b"c"]


def frame_of(values):
    return pd.DataFrame({"key": range(len(values)), "value": pd.Series(values, dtype=object)})


def test_columns_that_arrow_would_change_are_refused_by_name(shuffle, daemon):
    changed = [
        [NOON.date(), NOON],
        [NOON, 5],
        [NOON, NOON.replace(tzinfo=datetime.UTC)],
        [pd.Timestamp(1)],
        [datetime.time(1, tzinfo=datetime.UTC)],
        ["text", b"bytes"],
        [1.5, True],
        [[NOON.date(), NOON]],
        [{"at": NOON.date()}, {"at": NOON}],
        [2**53 + 1, 0.5],
        [2**70],
        [object()],
    ]
    for table in [
        *map(frame_of, changed),
        frame_of(changed[0]).set_index("value"),
        frame_of(changed[0]).astype({"value": "category"}),
        pl.DataFrame({"key": [1], "value": pl.Series([object()], dtype=pl.Object)}),
        duckdb.sql(f"select 1 as key, {2**128 - 1}::uhugeint as value"),
        duckdb.sql("select 1 as key, ['01:00:00+05'::timetz] as value"),
    ]:
        with pytest.raises(InvalidArgumentError, match="column 'value'"):
            arrow.publish(shuffle, 0, table, BY_KEY)
    assert daemon.json("status")["stored"]["outputs"] == 0


@pytest.mark.parametrize("buffer_bytes", [1, 1 << 20])
def test_columns_that_arrow_keeps_come_back(shuffle, other, buffer_bytes):
    columns = {
        "key": [1, 2, 3],
        "text": [None, "a", "é"],
        "bytes": [b"a", None, b""],
        "numbers": [1, None, 2.5],
        "money": [Decimal("1.5"), None, Decimal("1000.125")],
        "day": [NOON.date(), None, NOON.date()],
        "time": [None, NOON, NOON],
        "list": [[], None, [1, None]],
        "record": [{"a": None, "b": [NOON]}, None, {"a": "x", "b": []}],
    }
    frame = pd.DataFrame(columns, dtype=object).assign(kind=pd.Categorical(["x", "y", None]))
    output = arrow.publish(shuffle, 0, frame.set_index("text"), BY_KEY, buffer_bytes=buffer_bytes)
    table = arrow.read(other, [output], 0).read_all()
    assert table.to_pydict() == columns | {"kind": ["x", "y", None]}
    assert table.to_pandas().index.tolist() == columns["text"]


def test_duckdb_can_be_told_to_keep_its_own_types(shuffle, other):
    database = duckdb.connect(config={"arrow_lossless_conversion": True})
    query = f"select 1 as key, {2**128 - 1}::uhugeint as big, '01:00:00+05'::timetz as zoned"
    output = arrow.publish(shuffle, 0, database.sql(query), BY_KEY)
    read = database.from_arrow(arrow.read(other, [output], 0)).fetchall()
    assert read == database.sql(query).fetchall()
