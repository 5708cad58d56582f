"""Shuffles and merges on a real cluster, whose workers have a daemon each."""

import gc
import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shuffled_client
import shuffled_dask
from tools.cluster import cluster
from tools.dask_cluster import dask_cluster


@pytest.fixture(scope="module")
def site():
    with (
        tempfile.TemporaryDirectory("", "shuffled-test-", "/tmp") as work,
        cluster(Path(work), 2) as daemons,
        dask_cluster(Path(work), [daemon.socket for daemon in daemons]) as client,
    ):
        yield client, daemons


@pytest.fixture
def stored(site, eventually):
    """Counts the daemons' outputs, of which there are none when the test starts."""

    def count(what="outputs"):
        gc.collect()
        return sum(daemon.json("status")["stored"][what] for daemon in site[1])

    eventually(lambda: count("apps") == 0)
    return count


def make_frame(seed, rows=2000, odd_types=False):
    source = np.random.default_rng(seed)
    keys = source.integers(0, 300, rows)
    frame = pd.DataFrame(
        {
            "id": np.arange(rows) + seed * rows,
            "key": keys,
            "real": np.where(keys % 7 == 0, np.nan, np.where(keys % 5 == 0, -0.0, keys / 2)),
            "text": pd.array([None if key % 9 == 0 else f"k{key}" for key in keys], "string"),
            "maybe": pd.array([None if key % 4 == 0 else key for key in keys], "Int32"),
            "when": pd.to_datetime(keys * 10**13).tz_localize("Asia/Tokyo"),
            "naive": pd.to_datetime(keys, unit="s").where(keys % 3 != 0),
            "flag": keys % 2 == 0,
        },
        index=pd.Index(np.arange(rows) * 3, name="row"),
    )
    if odd_types:
        frame["kind"] = pd.Categorical(keys % 5, categories=range(6), ordered=True)
        frame[7] = [Decimal(int(key)) if key % 2 else {"key": int(key)} for key in keys]
    return frame


def from_pandas(frame, partitions):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=partitions).persist()


def assert_same(ours, theirs, order, **options):
    assert ours.dtypes.to_dict() == theirs.dtypes.to_dict()
    frames = [frame.compute().sort_values(order, **options) for frame in (ours, theirs)]
    pd.testing.assert_frame_equal(*frames)


@pytest.mark.parametrize("odd_types", [False, True])
@pytest.mark.parametrize("on", ["key", "real", ["text", "when"], "row"])
@pytest.mark.usefixtures("site")
def test_a_shuffle_equals_dasks(on, odd_types):
    frame = from_pandas(make_frame(0, odd_types=odd_types), 5)
    ours = shuffled_dask.shuffle(frame, on, npartitions=7)
    assert_same(ours, frame.shuffle(on, npartitions=7, shuffle_method="tasks"), "id")
    parts = dask.compute(*ours.to_delayed())
    distinct = [len(part.reset_index().drop_duplicates(on)) for part in parts]
    assert sum(distinct) == len(pd.concat(parts).reset_index().drop_duplicates(on))
    assert len(distinct) == 7
    assert min(distinct) > 0


@pytest.mark.parametrize(
    "options",
    [
        {"on": "key"},
        {"how": "outer", "on": ["text", "flag"], "indicator": True},
        {"how": "left", "left_on": "key", "right_on": "maybe", "suffixes": ("_x", "_y")},
        {"how": "right", "left_on": "key", "right_on": "real"},
    ],
)
@pytest.mark.filterwarnings("ignore:.*[Mm]erging")
@pytest.mark.usefixtures("site")
def test_a_merge_equals_dasks(options):
    left, right = from_pandas(make_frame(1, 400), 4), from_pandas(make_frame(2, 300), 3)
    ours = shuffled_dask.merge(left, right, **options).compute()
    theirs = left.merge(right, shuffle_method="p2p", broadcast=False, **options).compute()
    assert len(ours) > 100
    frames = [frame.sort_values(["id_x", "id_y"], ignore_index=True) for frame in (ours, theirs)]
    pd.testing.assert_frame_equal(*frames)


@pytest.mark.parametrize("other", [int, float])
@pytest.mark.usefixtures("site")
def test_decimal_keys_meet_the_numbers_that_they_equal(other):
    step = Decimal("0.5" if other is float else 1)
    decimals = pd.DataFrame({"key": [step * number for number in range(-10, 10)]})
    kinds = pd.ArrowDtype(pa.decimal128(10, 1)), other
    sides = [from_pandas(decimals.astype(kind), 3) for kind in kinds]
    assert len(shuffled_dask.merge(*sides, on="key", npartitions=8).compute()) == 20


@pytest.mark.usefixtures("site")
def test_empty_partitions_learn_categories_that_were_unknown():
    frame = from_pandas(make_frame(0, 6), 2).astype({"text": "category"})
    parts = dask.compute(*shuffled_dask.shuffle(frame, "key", npartitions=20).to_delayed())
    expected = make_frame(0, 6).text.dropna()
    assert {frozenset(part.text.cat.categories) for part in parts} == {frozenset(expected)}
    assert sorted(text for part in parts for text in part.text.dropna()) == sorted(expected)


@pytest.mark.usefixtures("site")
def test_empty_frames_and_partitions():
    frame = from_pandas(make_frame(0, 3), 2)
    assert_same(shuffled_dask.shuffle(frame, "key", npartitions=20), frame, "id")
    nothing = frame[frame.key < 0]
    assert_same(shuffled_dask.shuffle(nothing, "text"), nothing, "id")
    assert len(shuffled_dask.merge(frame, nothing, "left", "key").compute()) == 3
    assert shuffled_dask.shuffle(frame, "key", ignore_index=True).compute().index.name is None


def test_bad_requests_are_refused_by_name_and_leave_nothing(stored, eventually):
    frame = from_pandas(make_frame(0, odd_types=True), 4)
    with pytest.raises(KeyError, match="'nokey' is not among"):
        shuffled_dask.shuffle(frame, "nokey")
    with pytest.raises(ValueError, match="merge on int64 and string"):
        shuffled_dask.merge(frame, frame, left_on="key", right_on="text")
    with pytest.raises(shuffled_client.InvalidArgumentError, match="column 7 cannot be a key"):
        shuffled_dask.shuffle(frame, 7)

    def fail_one(part):
        if part.id.min() == 1000:
            raise ZeroDivisionError
        time.sleep(0.5)
        return part

    with pytest.raises(ZeroDivisionError):
        shuffled_dask.shuffle(frame.map_partitions(fail_one, meta=frame), "key")
    time.sleep(2)
    eventually(lambda: stored("apps") == 0)


def test_outputs_go_when_the_last_use_of_the_result_does(stored, eventually):
    result = shuffled_dask.shuffle(from_pandas(make_frame(0), 4), "key")
    derived = result[result.flag]
    del result
    time.sleep(1)
    assert stored() == 4
    kept = derived.persist()
    del derived
    assert len(kept) == make_frame(0).flag.sum()
    parts = shuffled_dask.shuffle(kept, "key").to_delayed()
    time.sleep(1)
    assert stored() == 8
    assert sum(map(len, dask.compute(*parts))) == len(kept)
    del kept, parts
    eventually(lambda: stored("apps") == 0)


def test_maps_of_a_killed_worker_do_not_run_again(site, stored, work, eventually):
    client, _ = site
    log, gate = work / "runs", work / "gate"

    def load(number):
        with log.open("a") as file:
            print(number, os.getpid(), file=file)
        # Whichever map starts last holds the shuffle open.
        while len(runs()) == 8 and runs()[-1][0] == number and not gate.exists():
            time.sleep(0.05)
        return make_frame(number)

    def runs():
        return [tuple(map(int, line.split())) for line in log.read_text().splitlines()]

    frame = dd.from_map(load, range(8), meta=make_frame(0).iloc[:0])
    with ThreadPoolExecutor(1) as pool:
        shuffling = pool.submit(shuffled_dask.shuffle, frame, "key", client=client)
        eventually(lambda: stored() == 7)
        # Until the client has the seven outputs, and holds no key but the one that keeps them.
        eventually(lambda: len(client.nbytes(summary=False)) == 1)
        (idle,) = {pid for _, pid in runs()} - {runs()[-1][1]}
        os.kill(idle, signal.SIGKILL)
        gate.touch()
        result = shuffling.result(60)

    os.kill(runs()[-1][1], signal.SIGKILL)
    expected = pd.concat(map(make_frame, range(8))).astype({"text": "string[pyarrow]"})
    pd.testing.assert_frame_equal(result.compute().sort_values("id"), expected)
    assert sorted(number for number, _ in runs()) == list(range(8))
    del result, shuffling
    eventually(lambda: stored("apps") == 0)
