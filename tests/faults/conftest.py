import subprocess

import pytest

from tools.certificates import Authority


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Only the tests about peers run on all transports in the quick suite."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_default = parameters.get("transport_flags", "direct") == "direct"
        if not is_default and item.path.stem in {"test_chaos", "test_clients", "test_load"}:
            item.add_marker(pytest.mark.long)


@pytest.fixture(params=["ucx", "direct", "tls"])
def transport_flags(request, work):
    """What makes a daemon use each transport."""
    if request.param == "tls":
        return Authority(work / "issuer").issue(work / "issued")
    return ["--set", f"peers.direct={str(request.param == 'direct').lower()}"]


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
