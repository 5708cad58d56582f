"""Every wait ends: a daemon that is away gets `retry_for`, and one that is busy any time."""

import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import shuffled_client
from shuffled_client import DeadlineExceededError, Scope, UnavailableError

LARGE = bytes(range(256)) * 80_000


@pytest.fixture
def daemon(start):
    return start("--resource", "gpu=0")


def outcomes(calls):
    """Makes the calls side by side. Gives each one's failure, and how long it took."""

    def timed(call):
        started = time.monotonic()
        with pytest.raises(shuffled_client.ShuffledError) as caught:
            call()
        return caught.value, time.monotonic() - started

    with ThreadPoolExecutor(len(calls)) as pool:
        return dict(zip(calls, pool.map(timed, calls.values()), strict=True))


def every_call(daemon, connect, far, **options):
    """On clients that have a window, that have none yet, and that want none."""
    calls = {}
    for number, kind in enumerate(["used", "new", "inline"]):
        client = connect(daemon, window_size=0 if kind == "inline" else None, **options)
        shuffle = client.app("etl").shuffle(number)
        if kind != "new":
            shuffle.publish(0, [b"x"])
        for name, call in calls_on(client, shuffle, far).items():
            calls[kind, name] = call
    return calls


def calls_on(client, shuffle, far):
    return {
        "status": client.status,
        "small publish": lambda: shuffle.publish(1, [b"x"]),
        **{f"publish {n}": lambda n=n: shuffle.publish(n, [LARGE]) for n in range(2, 8)},
        "fetch": lambda: list(shuffle.fetch([far], 0)),
        "renew": lambda: shuffle.app.renew([far]),
        "remove": client.app("else").remove,
        "lease": lambda: client.lease(gpu=0.1),
    }


@pytest.mark.parametrize(
    ("options", "kind", "least", "most"),
    [({"retry_for": 4}, UnavailableError, 4, 7.5), ({"timeout": 1}, DeadlineExceededError, 1, 10)],
    ids=["retry_for", "timeout"],
)
def test_each_call_to_a_frozen_daemon_waits_once(
    daemon, connect, other, options, kind, least, most
):
    calls = every_call(daemon, connect, other.publish(0, [b"far"]), **options)
    with daemon.frozen():
        failed = outcomes(calls)
    for name, (failure, seconds) in failed.items():
        assert (type(failure), failure.scope) == (kind, Scope.LOCAL_DAEMON), name
        assert str(daemon.socket) in str(failure)
        assert least <= seconds < most, name
    for client in ("used", "new", "inline"):
        assert calls[client, "status"]().pid == daemon.pid


def test_a_freeze_within_the_retry_time_costs_nothing(daemon, connect, other):
    shuffles = [connect(daemon, window_size=size).app("etl").shuffle(0) for size in (0, None)]
    with ThreadPoolExecutor(8) as pool:
        with daemon.frozen():
            started = [pool.submit(shuffles[n % 2].publish, n, [LARGE[n:]]) for n in range(8)]
            time.sleep(2.5)
        outputs = [publish.result() for publish in started]
    is_same = [block.data for block in other.fetch(outputs, 0)] == [LARGE[n:] for n in range(8)]
    assert is_same


def test_neither_a_long_queue_nor_a_pause_of_the_client_is_silence(daemon, client, eventually):
    script = """
import sys, shuffled_client
print(shuffled_client.connect(sys.argv[1], retry_for=0).lease(gpu=1).devices[0].id)
"""
    command = [sys.executable, "-c", script, daemon.socket]
    held = client.lease(gpu=1)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as waiter:
        try:
            eventually(lambda: len(client.leases()) == 2)
            time.sleep(2.5)
            # The daemon stops first, so that no answer is there for the client when it wakes.
            with daemon.frozen():
                time.sleep(0.3)
                waiter.send_signal(signal.SIGSTOP)
                time.sleep(2.5)
                waiter.send_signal(signal.SIGCONT)
                time.sleep(0.1)
            held.release()
            assert waiter.communicate(timeout=30)[0] == b"0\n"
        finally:
            waiter.kill()


def test_a_source_that_is_away_is_waited_for_once_and_named(start, daemon, connect, shuffle):
    output, reader = shuffle.publish(0, [b"x"]), start()
    patient, hasty = (connect(reader, retry_for=4).app("etl").shuffle(n) for n in (0, 1))
    limited = connect(reader, timeout=1).app("etl").shuffle(0)
    with daemon.frozen():
        failed = outcomes(
            {
                "fetch": lambda: list(patient.fetch([output], 0)),
                "remove": lambda: hasty.remove([output.location]),
                "own timeout": lambda: list(patient.fetch([output], 0, timeout=1)),
                "client's timeout": lambda: list(limited.fetch([output], 0)),
            }
        )
    for name, (failure, seconds) in failed.items():
        kind, least = (DeadlineExceededError, 1) if "timeout" in name else (UnavailableError, 3.9)
        assert (type(failure), failure.scope) == (kind, Scope.LOCATION), name
        assert failure.location == output.location
        assert least <= seconds < 7.9, name


def test_an_unpickled_handle_waits_for_a_daemon_that_is_restarting(daemon, shuffle, other):
    pickled = pickle.dumps(shuffle)
    daemon.stop()
    restart = threading.Timer(0.5, daemon.start)
    restart.start()
    try:
        output = pickle.loads(pickled).publish(0, [b"late"])
    finally:
        restart.join()
    assert [block.data for block in other.fetch([output], 0)] == [b"late"]


def test_the_timeout_also_limits_retries(daemon, connect):
    client = connect(daemon, timeout=0.5, retry_for=3600)
    daemon.stop()
    with pytest.raises(UnavailableError, match="is shuffled running"):
        client.status()
    with pytest.raises(UnavailableError, match="is shuffled running"):
        shuffled_client.connect(daemon.socket, wait=3600, timeout=0.5)
