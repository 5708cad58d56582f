"""The printed view, and the calls behind it. tests/browser has the widgets."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import shuffled_client


@pytest.fixture
def daemon(start):
    return start("--resource", "gpu=0")


@pytest.fixture
def printed(daemon, capsys):
    def print_view(**options):
        shuffled_client.view(daemon.socket, **options)
        return capsys.readouterr().out

    return print_view


def rows(text):
    return [re.split(r"  +", line) for line in text.splitlines()]


def test_it_prints_shuffles_leases_and_peers(daemon, client, shuffle, other, printed):
    shuffle.publish(0, [b"x" * 1024])
    shuffle.publish(1, [b"x" * 2048])
    client.app("etl").shuffle(12).publish(0, [b"abc"])
    far = other.publish(2, [b"far"])
    list(shuffle.fetch([far], 0))
    with client.lease(gpu=0.5, label="train") as lease:
        head, apps, leases, peers = printed().split("\n\n")
    uid = f"uid {os.geteuid()}"
    assert head.startswith("ready: shuffled ")
    assert daemon.address in head
    assert rows(apps) == [
        ["APP", "OWNER", "STATE", "SHUFFLE", "OUTPUTS", "SIZE"],
        ["etl", uid, "attached", "0", "2", "3.0 KiB"],
        ["etl", uid, "attached", "12", "1", "3 B"],
    ]
    assert len(set(map(len, apps.splitlines()))) == 1
    holder = f"{uid}, pid {os.getpid()}"
    assert rows(leases)[1][:5] == [lease.id, "held", "train", "gpu[0]=0.5", holder]
    assert rows(peers)[1][:2] == [far.location.address, "connected"]


def test_it_prints_one_app(client, printed):
    client.app("first").shuffle(0).publish(0, [b"x"])
    client.app("second", secret="key").shuffle(0).publish(0, [b"x"])
    apps = printed(app="second", secret="key").split("\n\n")[1]
    assert [row[:2] for row in rows(apps)[1:]] == [["second", "a secret"]]
    assert "No app is named third." in printed(app="third")


def test_names_cannot_drive_the_terminal(client, printed):
    name = "a\x1b[2J\x9b\nb\u202e"
    client.app(name).shuffle(0).publish(0, [b"x"])
    with client.lease(gpu=1, label=name):
        text = printed()
    assert text.replace("\n", "").isprintable()
    assert text.count("[2J") == 2
    assert [len(part.splitlines()) for part in text.split("\n\n")] == [1, 2, 2, 1]


def test_a_daemon_that_is_down_is_named(daemon, printed):
    daemon.stop()
    assert printed().startswith(f"down: cannot reach the daemon at {daemon.socket}")


def test_a_frozen_daemon_is_down(daemon, printed):
    with daemon.frozen():
        assert printed().startswith(f"down: the daemon at {daemon.socket} has been silent")


def test_a_node_whose_run_directory_cannot_be_mended_is_not_ready(daemon, printed, eventually):
    lock = daemon.socket.with_suffix(".lock")
    with daemon.frozen():
        lock.unlink()
        lock.mkdir()
    eventually(lambda: printed().startswith("not ready: "))
    assert "the socket's directory: " in printed()
    lock.rmdir()
    eventually(lambda: printed().startswith("ready: "))


def test_the_link_is_the_daemons_own(start, printed, capsys):
    assert "Status page" not in printed()
    shuffled_client.view(start("--http", "127.0.0.1:0").socket)
    assert re.search(r"^Status page: http://127\.0\.0\.1:[1-9]\d*/$", capsys.readouterr().out, re.M)


@pytest.mark.parametrize("url", ["https://localhost/a?b=c:d", "/proxy/7734/", "../proxy/a:1/"])
def test_a_link_may_be_given(printed, url):
    assert f"\nStatus page: {url}\n" in printed(status_url=url)


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", " javascript:x", "java\tscript:x", "data:text/html,x", "/\x1b"]
)
def test_other_links_are_refused(printed, url):
    with pytest.raises(shuffled_client.InvalidArgumentError, match="status_url"):
        printed(status_url=url)


def test_a_notebook_without_widgets_is_told_what_to_install(printed, monkeypatch):
    plain = printed()
    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    hinted = printed()
    assert hinted.startswith(plain)
    assert "shuffled-client[notebook]" in hinted.removeprefix(plain)


def test_printing_imports_no_widgets(daemon):
    script = "import sys, shuffled_client; shuffled_client.view(sys.argv[1]); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script, daemon.socket], text=True)
    assert words.startswith("ready: ")
    assert not {"IPython", "ipywidgets"} & set(words.split())


def test_an_app_is_removed_by_its_id(daemon, client, put):
    daemon.ctl(*put(b"x"))
    (app,) = client.apps()
    assert (app.name, app.shuffles) == ("etl", (shuffled_client.ShuffleInfo(0, 1, 1),))
    client.remove_app(app.id)
    assert client.apps() == []
    with pytest.raises(shuffled_client.NotFoundError):
        client.remove_app(app.id)


def test_a_lease_is_released_by_its_id(client, printed, eventually):
    held = client.lease(gpu=1)
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(client.lease, gpu=0.5, timeout=60)
        eventually(lambda: [lease.is_waiting for lease in client.leases()] == [False, True])
        assert re.search(r"waiting +gpu=0\.5 ", printed())
        assert client.release_lease(held.id)
        granted = waiter.result()
    assert not client.release_lease(held.id)
    assert [lease.id for lease in client.leases()] == [granted.id]
