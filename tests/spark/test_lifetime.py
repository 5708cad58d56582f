"""The daemons hold an app's data for as long as it can be read, and no longer."""

import base64
import signal
import time

import pytest

from tools.cluster import CommandError
from tools.spark.distribution import NEWEST

pytestmark = pytest.mark.oldest_and_newest


def write_shuffle(site, app):
    result = app.write_shuffle()
    assert all(daemon.json("status")["stored"]["bytes"] for daemon in site.daemons)
    return result


@pytest.mark.parametrize(
    "driver_has_daemon", [pytest.param(False, marks=pytest.mark.quick(NEWEST)), True]
)
def test_a_dropped_shuffle_and_an_ended_app_leave_nothing(site, eventually, driver_has_daemon):
    with site.app(driver_socket=site.daemons[0].socket if driver_has_daemon else None) as app:
        write_shuffle(site, app)
        for daemon in site.daemons:
            (held,) = daemon.json("apps")["apps"]
            assert held["name"] == app.run("app_id")
            assert held.get("owner_uid") is None, "a secret owns it"
        app.run("forget_shuffle")
        eventually(lambda: app.run("drop_unused_shuffles") or site.total("stored", "bytes") == 0)
        write_shuffle(site, app)
    eventually(site.holds_nothing, 10)


def test_a_removed_shuffle_stays_removed_while_a_map_goes_on(site):
    settings = {"spark.shuffled.writeBuffer": "1m", "spark.task.maxFailures": "1"}
    with site.app(settings) as app:
        gate = site.work / "removal-gate"
        app.run("keep_shuffle", 1, 5000, 2, gate)
        app.run("remove_shuffle_at", gate)
        with pytest.raises(CommandError, match="removed"):
            app.run("read_shuffle")
        assert site.total("stored", "outputs") == 0


def test_a_paused_daemon_delays_no_removal_and_catches_up(site, eventually):
    def holds_bytes(daemon):
        return daemon.json("status")["stored"]["bytes"] > 0

    with site.app({"spark.shuffled.retryFor": "10min"}) as app:
        for _ in range(5):
            write_shuffle(site, app)
        app.run("forget_shuffle")
        with site.daemons[1].frozen():
            eventually(lambda: app.run("drop_unused_shuffles") or not holds_bytes(site.daemons[0]))
            # Whatever was sent to it goes with the process.
            time.sleep(5)
            site.daemons[1].stop(signal.SIGKILL)
        site.daemons[1].start()
        eventually(lambda: not holds_bytes(site.daemons[1]))


def test_a_killed_driver_leaves_nothing_once_the_app_expires(site, eventually):
    with site.app({"spark.shuffled.idleTimeout": "4s"}) as app:
        write_shuffle(site, app)
        app.kill()
    eventually(site.holds_nothing, 60)


@pytest.mark.parametrize("driver_has_daemon", [False, True])
def test_dynamic_allocation_gives_up_executors_but_not_their_outputs(
    site, eventually, driver_has_daemon
):
    idle_timeout = 6 if driver_has_daemon else 45
    settings = {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.executorIdleTimeout": "4s",
        "spark.dynamicAllocation.initialExecutors": "2",
        # A driver with no daemon starts an executor to renew the app, which takes its time.
        "spark.shuffled.idleTimeout": f"{idle_timeout}s",
    }
    socket = site.daemons[0].socket if driver_has_daemon else None
    with site.app(settings, driver_socket=socket) as app:
        expected = app.write_shuffle(200)
        assert all(daemon.json("status")["stored"]["bytes"] for daemon in site.daemons)
        app.run("await_executors", 0)
        time.sleep(idle_timeout + 10)
        assert app.run("read_shuffle") == expected
        assert app.tally()["maps"] == 0
    eventually(site.holds_nothing, 30)


def test_two_apps_with_the_same_ids_keep_apart(site):
    with site.app() as first:
        expected = first.run("keep_shuffle", 8, 100)
        with site.app() as second:
            others = second.run("keep_shuffle", 8, 200)
            first.submit("read_shuffle")
            second.submit("read_shuffle")
            assert (first.result(), second.result()) == (expected, others)
        first.tally()
        assert first.run("read_shuffle") == expected
        tally = first.tally()
        assert (tally["maps"], tally["records_read"]) == (0, 8 * 100)


def test_the_apps_secret_is_in_no_page_or_log(site):
    with site.app({"spark.ui.enabled": "true", "spark.ui.port": "0"}) as app:
        write_shuffle(site, app)
        secret, as_message, shown = app.run("secret_and_pages")
    assert b"ShuffledManager" in shown
    logs = [file for name in ("log", "stderr", "stdout") for file in site.work.rglob(name)]
    assert len(logs) > 4
    shown += b"".join(file.read_bytes() for file in logs)
    as_text = as_message.partition("secret: ")[2].strip().encode()
    for form in (secret, secret.hex().encode(), base64.b64encode(secret), as_text):
        assert form not in shown
