import subprocess

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_default = parameters.get("transport_flags", "ucx") == "ucx"
        if not is_default and not item.get_closest_marker("every_transport"):
            item.add_marker(pytest.mark.long)


@pytest.fixture(params=["ucx", "tls"])
def transport_flags(request):
    """What makes a daemon use each transport."""
    return ["--transport", request.param]


@pytest.fixture
def start_peer(start, transport_flags):
    return lambda *flags, **options: start(*transport_flags, *flags, **options)


@pytest.fixture
def spawn(stack):
    """Starts a command that runs until the test ends."""

    def spawn_command(command):
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    return spawn_command
