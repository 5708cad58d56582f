"""The daemons hold an app's data for as long as it can be read, and no longer."""

import base64
import time

import pytest

from tools.spark.distribution import NEWEST

pytestmark = pytest.mark.oldest_and_newest


def write_shuffle(site, app):
    app.run("keep_shuffle")
    result = app.run("read_shuffle")
    app.tally()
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


def test_a_killed_driver_leaves_nothing_once_the_app_expires(site, eventually):
    with site.app({"spark.shuffled.idleTimeout": "4s"}) as app:
        write_shuffle(site, app)
        app.kill()
    eventually(site.holds_nothing, 60)


@pytest.mark.parametrize("driver_has_daemon", [False, True])
def test_dynamic_allocation_gives_up_executors_but_not_their_outputs(
    site, eventually, driver_has_daemon
):
    """A driver with no daemon needs one executor, to renew the app on the other node."""
    remaining = 0 if driver_has_daemon else 1
    settings = {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.executorIdleTimeout": "8s",
        "spark.dynamicAllocation.initialExecutors": "2",
        "spark.dynamicAllocation.minExecutors": str(remaining),
        "spark.shuffled.idleTimeout": "6s",
    }
    socket = site.daemons[0].socket if driver_has_daemon else None
    with site.app(settings, driver_socket=socket) as app:
        app.run("keep_shuffle", 200)
        expected = app.run("read_shuffle")
        app.tally()
        assert all(daemon.json("status")["stored"]["bytes"] for daemon in site.daemons)
        app.run("await_executors", remaining)
        time.sleep(12)
        assert app.run("read_shuffle") == expected
        assert app.tally()["maps"] == 0
    eventually(site.holds_nothing, 30)


def test_two_apps_with_the_same_ids_keep_apart(site):
    with site.app() as first:
        first.run("keep_shuffle", 8, 100)
        with site.app() as second:
            second.run("keep_shuffle", 8, 200)
            first.submit("read_shuffle")
            second.submit("read_shuffle")
            expected = first.result()
            assert second.result() != expected
            assert second.tally()["records_read"] == 8 * 200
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
