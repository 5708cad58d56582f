"""shuffled_client.view() in JupyterLab, on a real daemon."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from playwright.sync_api import expect

import shuffled_client
from tools.cluster import ROOT

GREEN, AMBER, RED = "rgb(26, 127, 55)", "rgb(154, 103, 0)", "rgb(207, 34, 46)"
MARKUP = ["<script>alert(1)</script>", "<img src=x onerror=alert(2)>", r"$x^2$ and \(y\) &amp;"]
LAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Otherwise what is below the window's edge is not drawn.
    "notebook-extension/tracker": {"windowingMode": "none"},
}

pytestmark = pytest.mark.xdist_group("jupyter")
expect.set_options(timeout=30_000)


class Jupyter:
    """A server on loopback, which reads and writes nothing of the user's own."""

    def __init__(self, home):
        self.notebooks = home / "notebooks"
        self.notebooks.mkdir()
        self.token = secrets.token_hex(16)
        self._home = home
        for name, settings in LAB_SETTINGS.items():
            file = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
            file.parent.mkdir(parents=True)
            file.write_text(json.dumps(settings))
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "PYTHONPATH": str(ROOT / "client/python/src"),
            "JUPYTER_CONFIG_DIR": str(home / "config"),
            "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
            "JUPYTER_TOKEN": self.token,
        }
        flags = [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            f"--ServerApp.root_dir={self.notebooks}",
            "--LabApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
        ]
        with (home / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *flags],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_for_url(self):
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, ValueError):
                described = self._home / f"runtime/jpserver-{self.process.pid}.json"
                if port := json.loads(described.read_text())["port"]:
                    return f"http://127.0.0.1:{port}"
            time.sleep(0.1)
        pytest.fail(f"Jupyter did not start: {(self._home / 'log').read_text()}")

    def stop(self):
        # It ends its kernels first.
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory):
    server = Jupyter(tmp_path_factory.mktemp("jupyter"))
    try:
        server.url = server.wait_for_url()
        yield server
    finally:
        server.stop()


@pytest.fixture
def open_view(jupyter, page):
    """Runs view() in a new notebook, and returns what it shows."""

    def run_cell(daemon, **options):
        source = f"import shuffled_client\nshuffled_client.view('{daemon.socket}', **{options})"
        cell = {"cell_type": "code", "source": source, "outputs": [], "execution_count": None}
        notebook = {
            "nbformat": 4,
            "nbformat_minor": 4,
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
            "cells": [{**cell, "metadata": {}}],
        }
        name = secrets.token_hex(4)
        (jupyter.notebooks / f"{name}.ipynb").write_text(json.dumps(notebook))
        page.goto(f"{jupyter.url}/lab/workspaces/{name}/tree/{name}.ipynb?token={jupyter.token}")
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        page.wait_for_function(f"() => {kernel}?.status === 'idle'", timeout=120_000)
        page.evaluate("() => window.jupyterapp.commands.execute('notebook:run-all-cells')")
        view = page.locator(".shuffled-view")
        expect(view).to_be_visible()
        return view

    return run_cell


@pytest.fixture
def daemon(start):
    return start("--resource", "gpu=0,1", "--resource", "nic=lo")


@pytest.fixture
def client(daemon):
    with shuffled_client.connect(daemon.socket) as connected:
        yield connected


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def pick(view, kind, label):
    # A list shows each space as one that does not break.
    view.locator(f".{kind} select").select_option(label=label.replace(" ", "\xa0"))


def expect_state(view, text, colour):
    state = view.locator(".state").get_by_text(text, exact=True).first
    expect(state).to_have_css("background-color", colour)


def shuffle_cells(view):
    return view.locator("table", has_text="Outputs").locator("td")


def test_picking_refreshing_removing_and_releasing(start, daemon, client, put, open_view):
    daemon.ctl(*put(b"x", app="audit"))
    daemon.ctl(*put(b"x" * 2048, app="etl", shuffle=4))
    training, serving = client.lease(gpu=1, nic=1, label="train"), client.lease(gpu=0.5)
    view = open_view(daemon, app="etl")
    expect_state(view, "ready", GREEN)
    expect_state(view, "held", GREEN)
    expect(view).to_contain_text("No status page")
    expect(shuffle_cells(view)).to_have_text(["4", "1", "2.0 KiB"])

    peer = start()
    with shuffled_client.connect(peer.socket) as there:
        far = there.app("etl").shuffle(4).publish(1, [b"far"])
    list(client.app("etl").shuffle(4).fetch([far], 0))
    daemon.ctl(*put(b"abc", app="etl", shuffle=5))
    button(view, "Refresh").click()
    expect(shuffle_cells(view)).to_have_text(["4", "1", "2.0 KiB", "5", "1", "3 B"])
    expect(view.locator("tr", has_text=peer.address)).to_contain_text("connected")

    question = view.locator(".question:visible")
    button(view, "Remove app").click()
    expect(question).to_contain_text("Remove “etl” from this node?")
    button(view, "Cancel").click()
    expect(question).to_have_count(0)
    # A question is about one app, so picking another withdraws it.
    button(view, "Remove app").click()
    expect(question).to_have_count(1)
    pick(view, "apps", "audit")
    expect(shuffle_cells(view)).to_have_text(["0", "1", "1 B"])
    expect(question).to_have_count(0)
    assert {app.name for app in client.apps()} == {"audit", "etl"}
    button(view, "Remove app").click()
    button(view, "Remove").click()
    expect(view).to_contain_text("Removed “audit” from this node.")
    expect(view.locator(".apps option")).to_have_text(["etl"])
    assert [app.name for app in client.apps()] == ["etl"]

    pick(view, "leases", f"{training.id} train")
    button(view, "Release lease").click()
    expect(question).to_contain_text(f"Release lease {training.id} “train”?")
    button(view, "Cancel").click()
    expect(question).to_have_count(0)
    assert len(client.leases()) == 2
    button(view, "Release lease").click()
    button(view, "Release").click()
    expect(view).to_contain_text(f"Released lease {training.id}")
    expect(view.locator("tr", has_text="train")).to_have_count(0)
    assert [lease.id for lease in client.leases()] == [serving.id]

    # Both can end while the question is open.
    button(view, "Release lease").click()
    serving.release()
    button(view, "Release").click()
    expect(view).to_contain_text("had ended already")
    button(view, "Remove app").click()
    client.app("etl").remove()
    button(view, "Remove").click()
    expect_state(view, "failed", RED)
    expect(view).to_contain_text("No apps.")


def test_names_stay_text(daemon, client, put, open_view):
    for name in MARKUP:
        daemon.ctl(*put(b"x", app=name))
    leases = [client.lease(gpu=0.25, label=name) for name in MARKUP]
    link = '/proxy/"><img/src=x/onerror=alert(3)>'
    view = open_view(daemon, status_url=link)
    expect(view.get_by_role("link", name="Status page")).to_have_attribute("href", link)
    markup = view.locator("script, img, mjx-container, .MathJax")
    for name, lease in zip(MARKUP, leases, strict=True):
        expect(view.get_by_role("cell", name=name, exact=True)).to_be_visible()
        pick(view, "apps", name)
        expect(view).to_contain_text(f"{name}: 1 B in 1 shuffle")
        pick(view, "leases", f"{lease.id} {name}")
        for opener, verb in [("Remove app", "Remove"), ("Release lease", "Release")]:
            button(view, opener).click()
            expect(view.locator(".question:visible")).to_contain_text(f"“{name}”")
            assert markup.count() == 0
            button(view, verb).click()
            expect(view.get_by_text(re.compile(f"{verb}d "))).to_contain_text(f"“{name}”")
            assert markup.count() == 0
    assert (client.apps(), client.leases()) == ([], [])


def test_waiting_for_a_daemon_that_is_down(daemon, put, open_view):
    daemon.ctl(*put(b"x"))
    daemon.stop()
    view = open_view(daemon)
    expect_state(view, "down", RED)
    expect(view).to_contain_text(f"cannot reach the daemon at {daemon.socket}")
    expect(button(view, "Remove app")).to_be_hidden()

    button(view, "Wait until ready").click()
    button(view, "Stop waiting").click()
    expect(view).to_contain_text("Stopped waiting.")
    button(view, "Wait until ready").click()
    expect(view).to_contain_text("Waiting until the daemon is ready")
    daemon.start()
    expect_state(view, "ready", GREEN)
    expect(shuffle_cells(view)).to_have_text(["0", "1", "1 B"])
    expect(button(view, "Wait until ready")).to_be_visible()

    daemon.stop()
    button(view, "Refresh").click()
    expect_state(view, "down", RED)


def test_a_draining_node_and_its_status_page(start, page, open_view):
    daemon = start("--http", "127.0.0.1:0")
    with shuffled_client.connect(daemon.socket) as client:
        status_url = client.status().status_url
    daemon.ctl("drain")
    view = open_view(daemon)
    expect_state(view, "draining", AMBER)
    button(view, "Wait until ready").click()
    with page.expect_popup() as opened:
        view.get_by_role("link", name="Status page").click()
    expect(opened.value).to_have_url(status_url)
    expect(opened.value.locator("body")).to_contain_text("shuffled")
    opened.value.close()
    expect(button(view, "Stop waiting")).to_be_visible()
    daemon.ctl("drain", "--undo")
    expect_state(view, "ready", GREEN)
    expect(view).to_contain_text("The daemon is ready.")
