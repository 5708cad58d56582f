import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.contract.client import Client, Gate, Session
from tests.contract.driver import Driver
from tests.contract.relay import Relay
from tools.cache import TOOLCHAIN
from tools.cluster import ROOT
from tools.spark.distribution import NEWEST, Spark

pytest.register_assert_rewrite("tests.contract.support")

DRIVERS = Path(__file__).parent / "drivers"
COMMANDS = {
    "cpp": [ROOT / "dist" / "test" / "contract_driver"],
    # The plugin's jar holds the client with all that it needs.
    "java": [
        *(TOOLCHAIN / "bin" / "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
        *("-cp", Spark(NEWEST).plugin_jar, DRIVERS / "Driver.java"),
    ],
    "python": [sys.executable, DRIVERS / "python_driver.py"],
}


@pytest.fixture(scope="session", params=COMMANDS)
def driver(request):
    with closing(Driver(COMMANDS[request.param])) as started:
        # So that no scenario's time includes the start of a JVM.
        started.ask("close", "nothing")
        yield started


@pytest.fixture
def daemon(start):
    return start("--permits", "slots=1")


@pytest.fixture
def session(driver, work, stack):
    return stack.enter_context(closing(Session(driver, work)))


@pytest.fixture
def connect(session):
    return lambda to, **options: Client(session, to.socket, **options)


@pytest.fixture
def client(connect, daemon):
    return connect(daemon)


@pytest.fixture(params=[4 << 20, 0], ids=["window", "inline"])
def window(request):
    return request.param


@pytest.fixture
def relay(daemon, session, stack):
    started = stack.enter_context(closing(Relay(daemon)))
    yield started
    session.close()


@pytest.fixture
def gate(session):
    return Gate(session.path())


@pytest.fixture
def background():
    """Starts a call, and returns its future."""
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)
