"""An app lasts while a program has a handle to it, and no longer."""

import gc
import multiprocessing
import pickle
import signal
import subprocess
import sys
import time
import weakref

import pytest

import shuffled_client
from shuffled_client import _api

IDLE_SECONDS = 2


def names_on(daemon):
    return sorted(app["name"] for app in daemon.json("apps")["apps"])


def data_of(blocks):
    return [block.data for block in blocks]


@pytest.fixture
def outlast_idle_time(put, eventually):
    """Waits until an app that nobody holds has expired on each node."""

    def wait(*daemons):
        time.sleep(1)
        for daemon in daemons:
            daemon.ctl(*put(b"x", app="unheld"))
        eventually(lambda: all("unheld" not in names_on(daemon) for daemon in daemons))

    return wait


@pytest.fixture
def nodes(start):
    return [start("--set", f"apps.idle_timeout={IDLE_SECONDS}s") for _ in range(2)]


def test_what_other_processes_wrote_lasts_through_restarts_and_beside_a_frozen_node(
    nodes, start, connect, outlast_idle_time, eventually
):
    here, there = nodes
    frozen = start()
    shuffle = connect(here).app("train").shuffle(0)
    clients = [connect(node) for node in (here, there, frozen)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        outputs = [
            pool.apply(client.app("train").shuffle(0).publish, (map_id, [b"%d" % map_id]))
            for map_id, client in enumerate(clients)
        ]
    with frozen.frozen():
        for node in nodes:
            node.stop(signal.SIGKILL)
            node.start()
        outlast_idle_time(*nodes)
    assert data_of(shuffle.fetch(outputs, 0)) == [b"0", b"1", b"2"]
    del shuffle
    eventually(lambda: names_on(here) == names_on(there) == [])


def test_writers_and_fetches_hold_an_app_and_any_number_may_be_held(
    nodes, connect, outlast_idle_time, eventually
):
    here, there = nodes
    client, far = connect(here), connect(there)
    shuffles = [client.app(f"job-{number}").shuffle(0) for number in range(100)]
    outputs = [one.publish(0, [one.app.name.encode()]) for one in shuffles]
    written = client.app("written").shuffle(0).publish(0, [b"written"])
    writer = client.app("written").shuffle(0).writer(1, 1)
    large = far.app("read").shuffle(0).publish(0, [bytes(range(256)) * 100_000])
    fetch = connect(here, window_size=1 << 20).app("read").shuffle(0).fetch([large], 0)
    client.app("dropped").shuffle(0).publish(0, [b"x"])
    outlast_idle_time(*nodes)

    assert "dropped" not in names_on(here)
    assert data_of(fetch) == [bytes(range(256)) * 100_000]
    assert data_of(client.app("written").shuffle(0).fetch([written], 0)) == [b"written"]
    assert [data_of(one.fetch([out], 0)) for one, out in zip(shuffles, outputs, strict=True)] == [
        [b"job-%d" % number] for number in range(100)
    ]
    del shuffles, writer
    eventually(lambda: names_on(here) == names_on(there) == [])


@pytest.mark.long
def test_thousands_of_apps_do_not_hold_up_one_with_little_time(daemon, client, other):
    hasty = client.app("etl", idle_timeout=IDLE_SECONDS).shuffle(0)
    with shuffled_client.connect(daemon.socket) as writer:
        output = writer.app("etl", idle_timeout=IDLE_SECONDS).shuffle(0).publish(0, [b"kept"])
    apps = [client.app(f"{number:05}") for number in range(5000)]
    for app in apps:
        app.shuffle(0).publish(0, [b"x"])
    assert data_of(other.fetch([output], 0)) == data_of(hasty.fetch([output], 0)) == [b"kept"]
    assert names_on(daemon) == [*(app.name for app in apps), "etl"]


def test_a_stopped_process_keeps_what_it_wrote_and_its_idle_children_do_not(
    nodes, connect, outlast_idle_time, eventually
):
    script = """
import os, pickle, signal, sys, shuffled_client
shuffle = shuffled_client.connect(sys.argv[1]).app("etl").shuffle(0)
print(pickle.dumps(shuffle.publish(0, [b"kept"])).hex(), flush=True)
if os.fork():
    os.kill(os.getpid(), signal.SIGSTOP)
sys.stdin.read()
"""
    here, there = nodes
    command = [sys.executable, "-W", "ignore", "-c", script, here.socket]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        try:
            output = pickle.loads(bytes.fromhex(program.stdout.readline().decode()))
            outlast_idle_time(here)
            assert data_of(connect(there).app("etl").shuffle(0).fetch([output], 0)) == [b"kept"]
        finally:
            program.kill()
        eventually(lambda: names_on(here) == [])


def test_the_classes_of_inner_messages_outlast_a_collection():
    inner = [_api.FETCH.response().batches.add().next, _api.FETCH.request().start.sources.add()]
    classes = [weakref.ref(type(message)) for message in inner]
    del inner
    gc.collect()
    assert all(kept() for kept in classes)
