"""The jobs of the benchmark and the demo."""

import gc
import time
from pathlib import Path
from typing import Any

# With its null bits and its length, a row of this many longs takes 100 bytes in a block.
COLUMNS = 11
ROW_BYTES = 100


def digest_rows(session: Any, frame: Any) -> str:
    """Covers every byte of every row, and which partition it is in."""
    # Below the optimiser, which would drop a shuffle or columns that a query does not need.
    return str(session._jvm.Digests.ofRows(frame._jdf.queryExecution().toRdd()))


def group_by_key(session: Any, maps: int, megabytes: int) -> str:
    return str(session._jvm.GroupBy.run(session._jsc, maps, megabytes * 1000 // maps))


def repartition(session: Any, maps: int, partitions: int, megabytes: int) -> str:
    session.conf.set("spark.sql.adaptive.enabled", "false")
    hashes = [f"xxhash64(id, {column}) as c{column}" for column in range(COLUMNS)]
    rows = session.range(0, megabytes * 1_000_000 // ROW_BYTES, 1, maps).selectExpr(*hashes)
    return digest_rows(session, rows.repartition(partitions, "c0"))


def load_tables(session: Any, directory: Path) -> None:
    for table in directory.iterdir():
        if table.is_dir():
            session.read.parquet(str(table)).createOrReplaceTempView(table.name)


def answer_queries(session: Any, queries: list[str]) -> list[list[tuple[object, ...]]]:
    session.conf.set("spark.sql.adaptive.enabled", "true")
    return [[tuple(row) for row in session.sql(query).collect()] for query in queries]


def time_queries(session: Any, queries: list[str]) -> list[tuple[float, object]]:
    """Each one's seconds and rows."""
    timed: list[tuple[float, object]] = []
    for query in queries:
        started = time.perf_counter()
        (rows,) = answer_queries(session, [query])
        timed.append((time.perf_counter() - started, rows))
    return timed


def drop_unused_shuffles(session: Any) -> None:
    """Spark removes a shuffle once the driver has collected the objects that stand for it."""
    gc.collect()
    session._jvm.System.gc()
