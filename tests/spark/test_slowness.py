"""Healthy outputs are kept, however slow their daemon or bad a reader's network."""

import socket
import time

import pytest

from tools.cluster import ROOT

pytestmark = pytest.mark.oldest_and_newest

FAULTY_DISK = ROOT / "dist" / "test" / "libfaulty_disk.so"
IMPATIENT = {"spark.shuffled.retryFor": "3s"}
OVERLOAD_SECONDS = 150


def losses(app):
    tally = app.tally()
    return tally["maps"], tally["failed_stages"]


def test_a_source_that_is_overloaded_for_minutes(site):
    """Its disk is so slow that pulls queue for five times the retry time."""
    source = site.daemons[1]
    hang = source.data.with_suffix(".hangs")
    with site.app() as app:
        expected = app.write_shuffle()
        source.stop()
        source.flags, source.wrapper = (
            ["--set", "disk_timeout=1h"],
            ["env", f"LD_PRELOAD={FAULTY_DISK}"],
        )
        source.start()
        hang.touch()
        try:
            app.submit("read_shuffle")
            assert not app.is_done(OVERLOAD_SECONDS), app.result()
        finally:
            hang.unlink()
        assert app.result() == expected
        tally = app.tally()
        assert (tally["maps"], tally["failed_stages"], tally["failed_tasks"]) == (0, 0, 0)


def test_a_pause_costs_nothing_even_while_another_daemon_is_lost(three_nodes):
    _, wiped, paused = three_nodes.daemons
    with three_nodes.app() as app:
        expected = app.write_shuffle(30)
        lost = wiped.json("status")["stored"]["outputs"]
        assert lost > 0
        assert paused.json("status")["stored"]["outputs"] > 0
        with paused.frozen():
            three_nodes.lose(wiped)
            app.submit("read_shuffle")
            time.sleep(15)
        assert app.result() == expected
        assert app.tally()["maps"] == lost
        assert not app.has_logged("replacing executor")


@pytest.mark.parametrize("fault", ["key", "allow"])
def test_one_reader_that_cannot_reach_the_others_is_set_aside(site, work, eventually, fault):
    reader = site.daemons[1]
    key = work / "key"
    key.write_text("not-the-key-of-the-cluster" * 2)
    key.chmod(0o600)
    reader.stop()
    with site.app(IMPATIENT) as app:
        expected = app.write_shuffle()

        def read():
            assert app.run("read_shuffle") == expected
            assert losses(app) == (0, 0)

        wrong = {"key": f"peers.key_file={key}", "allow": "peers.allow=127.9.9.9"}[fault]
        reader.flags = ["--set", wrong]
        reader.start()
        eventually(lambda: read() or app.has_logged("cannot reach a healthy one"), 120)
        eventually(lambda: read() or app.has_logged("giving no task to executor 2"), 120)

        reader.stop()
        reader.flags = []
        reader.start()
        eventually(lambda: read() or reader.json("status")["traffic"]["fetched_remote_bytes"], 120)


def test_a_node_that_no_other_reaches_loses_only_its_own_outputs(three_nodes):
    hidden = three_nodes.daemons[2]
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        hidden.stop()
        hidden.flags = ["--advertise", f"127.0.0.1:{closed_port.getsockname()[1]}"]
        hidden.start()
        with three_nodes.app(IMPATIENT) as app:
            assert app.run("keep_shuffle", 30) == app.run("read_shuffle")
            unreachable = hidden.json("status")["stored"]["outputs"]
            assert unreachable > 0
            assert losses(app) == (30 + unreachable, 1)
