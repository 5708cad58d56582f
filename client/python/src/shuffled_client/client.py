"""The entry point: a connection to this node's daemon."""

import math
import os
from collections.abc import Mapping

from shuffled_client import _api, errors
from shuffled_client._connector import AppKey, Connector, Options
from shuffled_client._retries import Retries
from shuffled_client.lease import Amount, Lease
from shuffled_client.shuffle import App
from shuffled_client.values import NodeStatus, location_of


class Client:
    """Safe to use from any thread. A forked or unpickled copy connects by itself."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Fails the calls in progress with CancelledError. Outputs and leases stay."""
        self._connector.close()

    def app(
        self, name: str, *, secret: bytes | str = b"", idle_timeout: float | None = None
    ) -> App:
        """An app is known by its name and its secret or, with no secret, this process's uid.

        `idle_timeout` is how many seconds a node keeps it once no client that wrote there is open.
        """
        key = AppKey(name, secret.encode() if isinstance(secret, str) else secret)
        if not isinstance(name, str):
            raise TypeError(f"an app's name must be a str, not {type(name).__name__}")
        errors.whole_number("the length of an app's name in bytes", len(name.encode()), 1, 255)
        errors.whole_number("the length of an app's secret", len(key.secret), 0, 1024)
        chosen = 0 if idle_timeout is None else errors.milliseconds("idle_timeout", idle_timeout)
        return App(self._connector, key, math.ceil(chosen / 1000))

    def lease(
        self,
        wants: Mapping[str, Amount] | None = None,
        /,
        *,
        timeout: float | None = None,
        label: str = "",
        **amounts: Amount,
    ) -> Lease:
        """Waits until all is granted, as in `lease(gpu=0.5, nic=1)` or `lease({"my-permit": 1})`.

        Raises DeadlineExceededError after `timeout` seconds, or ResourceExhaustedError for 0.
        """
        return Lease(self._connector, {**(wants or {}), **amounts}, timeout, label)

    def status(self) -> NodeStatus:
        status = self._connector.ask(_api.GET_STATUS)
        return NodeStatus(
            status.version,
            location_of(status.location),
            status.pid,
            status.interface,
            tuple(status.devices),
            tuple(directory.path for directory in status.data_directories),
            status.scratch_directory,
        )


def connect(
    socket_path: str | os.PathLike[str] | None = None,
    *,
    wait: float = 0,
    timeout: float = 120,
    retry_for: float = 10,
    window_size: int | None = None,
) -> Client:
    """Connects to the daemon at `socket_path`, at SHUFFLED_SOCKET, or at the default path.

    It waits for `wait` seconds for a daemon that is not up. After that, a call waits for `timeout`
    seconds for the daemon's answer, and for `retry_for` seconds for any daemon that is restarting.
    `window_size` is the shared memory to ask for: 0 for none, or None for the daemon's default.
    """
    errors.milliseconds("timeout", timeout)
    errors.whole_number("window_size", window_size or 0, 0, 2**63)
    path = None if socket_path is None else os.fspath(socket_path)
    connector = Connector(Options(path, timeout, retry_for, window_size))
    Retries(wait).run(connector.connection)
    return Client(connector)
