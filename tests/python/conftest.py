import pytest

import shuffled_client


@pytest.fixture
def client(daemon):
    with shuffled_client.connect(daemon.socket) as connected:
        yield connected


@pytest.fixture
def shuffle(client):
    return client.app("etl").shuffle(0)


@pytest.fixture
def other(start):
    """The same shuffle, through a second daemon."""
    with shuffled_client.connect(start().socket) as connected:
        yield connected.app("etl").shuffle(0)
