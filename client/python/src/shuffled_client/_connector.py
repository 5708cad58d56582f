"""Keeps one connection, its window and its attachments, and replaces them when they are lost."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shuffled_client import _api, errors
from shuffled_client._api import Message, Method
from shuffled_client._call import Call, ask
from shuffled_client._connection import Connection
from shuffled_client._retries import Retries
from shuffled_client._socket_paths import default_socket
from shuffled_client._window import Window

_WINDOW_RETRY_SECONDS = 5


@dataclass(frozen=True)
class Options:
    socket_path: str | None
    timeout: float
    retry_for: float
    window_size: int | None


@dataclass(frozen=True)
class AppKey:
    name: str
    secret: bytes = field(repr=False)


class Connector:
    """Safe to use from any thread, and in a forked child, which gets a connection of its own."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._is_closed = False
        self._forget()
        _living.add(self)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._path = ""
        self._wanted: dict[AppKey, int] = {}
        # Guards the rest, and is held while waiting for the daemon.
        self._session_lock = threading.Lock()
        self._furnished: Connection | None = None
        self._attachments: dict[AppKey, Call] = {}
        self._window: Window | None = None
        self._next_window_attempt = 0.0

    def __reduce__(self) -> tuple[Callable[[Options], "Connector"], tuple[Options]]:
        return Connector, (self.options,)

    def __del__(self) -> None:
        self.close()

    def connection(self) -> Connection:
        with self._lock:
            if self._is_closed:
                raise errors.CancelledError("the client is closed")
            if self._connection is None or self._connection.is_broken():
                self._path = self.options.socket_path or default_socket()
                self._connection = Connection(self._path, self.options.timeout)
            return self._connection

    def session(self) -> tuple[Connection, Window | None]:
        """A connection with the apps attached, and its window if it can have one."""
        started = time.monotonic()
        with self._session_lock:
            connection = self.connection()
            # Threads that queued behind a silent daemon do not each wait for it in turn.
            if time.monotonic() - started > self.options.timeout:
                return connection, None
            if self._furnished is not connection:
                self._furnished, self._window, self._next_window_attempt = connection, None, 0.0
                self._attachments = {}
            for app in self._wanted.keys() - self._attachments.keys():
                self._attachments[app] = _attach(connection, app, self._wanted.get(app, 0))
            if self._window is None and time.monotonic() >= self._next_window_attempt:
                self._window = self._try_window(connection)
            return connection, self._window

    def attach(self, app: AppKey, idle_timeout: int) -> None:
        """Takes effect with the next session."""
        self._wanted.setdefault(app, idle_timeout)

    def detach(self, app: AppKey) -> None:
        with self._session_lock:
            self._wanted.pop(app, None)
            if attachment := self._attachments.pop(app, None):
                attachment.close()

    def retries(self) -> Retries:
        return Retries(self.options.retry_for)

    def ask(self, method: Method, **fields: Any) -> Message:
        request = method.request(**fields)
        return self.retries().run(lambda: ask(self.connection(), method, request))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._connection:
                self._connection.close()
            self._window = None

    def after_fork(self) -> None:
        if self._connection:
            self._connection.disown()
        self._forget()

    def _try_window(self, connection: Connection) -> Window | None:
        if self.options.window_size == 0:
            return None
        try:
            return Window(connection, self._path, self.options.window_size or 0)
        except (errors.ResourceExhaustedError, errors.FailedPreconditionError) as refusal:
            if not self._next_window_attempt:
                logging.getLogger(__package__).warning("bytes will move slowly: %s", refusal)
            self._next_window_attempt = time.monotonic() + _WINDOW_RETRY_SECONDS
            return None


def _attach(connection: Connection, app: AppKey, idle_timeout: int) -> Call:
    call = Call(connection, _api.ATTACH_APP)
    call.send(_api.ATTACH_APP.request(app=vars(app), idle_timeout_seconds=idle_timeout))
    call.receive()
    return call


def _after_fork() -> None:
    for connector in list(_living):
        connector.after_fork()


_living: weakref.WeakSet[Connector] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
