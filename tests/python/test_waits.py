"""The waits that only Python has. tests/contract has what all clients share."""

import pickle
import threading

import pytest

import shuffled_client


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


def test_the_timeout_limits_the_wait_for_a_daemon_to_listen(work):
    with pytest.raises(shuffled_client.UnavailableError, match="is shuffled running"):
        shuffled_client.connect(work / "none", wait=3600, timeout=0.5)
