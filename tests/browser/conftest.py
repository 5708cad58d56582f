import ipaddress
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Covers what the browser itself asks for, which no page's route sees.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.*, EXCLUDE ::1",
]


def leaves_loopback(url):
    parts = urlsplit(url)
    if parts.scheme in ("about", "blob", "data") or parts.hostname == "localhost":
        return False
    try:
        return not ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return True


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.fail("the browser tests need chromium on the PATH", pytrace=False)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS) as launched,
    ):
        yield launched


@pytest.fixture
def page(browser):
    """A page with a fresh profile. A dialog, or a request that leaves loopback, fails the test."""
    dialogs, strays = [], []

    def dismiss(dialog):
        dialogs.append(f"{dialog.type}: {dialog.message}")
        dialog.dismiss()

    def block(route):
        strays.append(route.request.url)
        route.abort()

    # A service worker's requests would pass the routes by.
    with browser.new_context(
        viewport={"width": 1280, "height": 1000}, service_workers="block"
    ) as context:
        context.on("dialog", dismiss)
        context.route(leaves_loopback, block)
        # A routed socket connects to nothing unless its handler says so.
        context.route_web_socket(leaves_loopback, lambda socket: strays.append(socket.url))
        yield context.new_page()
    assert not dialogs, f"the page opened dialogs: {dialogs}"
    assert not strays, f"the page asked for more than loopback: {strays}"
