"""gRPC calls on one Unix socket, over the h2 library.

grpcio runs threads that a forked child cannot do without, and reconnects unseen, which would part a
connection from its window. This has no thread: whichever caller is waiting reads for all.
"""

import os
import select
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.settings import SettingCodes, Settings

from shuffled_client import errors
from shuffled_client._api import Method
from shuffled_client._dialling import dial
from shuffled_client._patience import Patience
from shuffled_client.errors import Scope, ShuffledError

MAX_MESSAGE_BYTES = 4 << 20
# Inline batches beyond this wait in the daemon, under its budget.
_READ_AHEAD_BYTES = 2 * MAX_MESSAGE_BYTES
_ACKNOWLEDGE_BYTES = 1 << 20
_READ_BYTES = 64 << 10
_PREFIX_BYTES = 5
_CANCEL = 8
# How long a full socket may hold up the other threads. After that its bytes wait in `_unsent`.
_FULL_SOCKET_MILLISECONDS = 50
_CONFIGURATION = h2.config.H2Configuration(
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
)


class Stream:
    """What has arrived for one call. The connection's lock guards it."""

    def __init__(self) -> None:
        self.id = 0
        self.received = bytearray()
        self.unacknowledged = 0
        self.headers: dict[bytes, bytes] = {}
        self.has_ended = False

    def whole_message_size(self) -> int:
        size = _PREFIX_BYTES + int.from_bytes(self.received[1:_PREFIX_BYTES], "big")
        return size if len(self.received) >= size else 0


class Connection:
    """Safe to use from any thread. It never reconnects, and its first failure is final.

    Silence fails only the call that runs out of patience, since the daemon may yet go on.
    """

    def __init__(self, path: str) -> None:
        """Never waits. BlockingIOError means that the daemon's queue of new clients is full."""
        self.path = path
        self.daemon = f"the daemon at {path}"
        self.failure: ShuffledError | None = None
        # Counts the times that the daemon was heard from.
        self.signs_of_life = 0
        self._is_probed = False
        self._socket = _reach(path)
        self._readable = self._poller(select.POLLIN)
        self._unsent = b""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._reader: object = None
        self._is_in_step = False
        self._streams: dict[int, Stream] = {}
        self._abandoned: deque[Stream] = deque()
        self._unacknowledged = 0
        self._http = h2.connection.H2Connection(_CONFIGURATION)
        with self._lock:
            self._change(self._greet)

    def is_broken(self) -> bool:
        with self._lock:
            while not self.failure and not self._reader and self._readable.poll(0):
                self._change(self._read)
            return self.failure is not None

    def check(self) -> None:
        if failure := self.failure:
            raise type(failure)(str(failure), failure.scope)

    def close(self) -> None:
        with self._lock:
            self._fail(errors.CancelledError("the client is closed"))

    def disown(self) -> None:
        """Leaves the connection to the parent, in a forked child."""
        self.failure = errors.CancelledError("it was started in the parent of this forked process")
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._socket.close()

    def send(
        self, stream: Stream, method: Method, message: bytes, is_last: bool, patience: Patience
    ) -> None:
        """If the call has ended, the next `receive` says how."""
        rest = memoryview(b"\0" + len(message).to_bytes(4, "big") + message)

        def room() -> int:
            window = self._http.local_flow_control_window(stream.id)
            return min(window, self._http.max_outbound_frame_size)

        def write() -> None:
            nonlocal rest
            if not stream.id and not self._open(stream, method):
                return
            while rest and not stream.has_ended and (size := room()) > 0:
                part, rest = rest[:size], rest[size:]
                self._http.send_data(stream.id, part.tobytes(), end_stream=is_last and not rest)

        while rest and not stream.has_ended:
            if stream.id or self.failure:
                self._wait(lambda: stream.has_ended or (not self.failure and room() > 0), patience)
            with self._lock:
                self._change(write)
                if not stream.id and not self.failure:
                    raise errors.ResourceExhaustedError(
                        f"{self.daemon} takes no more calls at once from this client",
                        Scope.LOCAL_DAEMON,
                    )

    def receive(self, stream: Stream, patience: Patience) -> bytes | None:
        """Returns None after the last message."""
        self._wait(lambda: stream.has_ended or stream.whole_message_size() > 0, patience)
        with self._lock:
            size = stream.whole_message_size()
            if not size:
                return None
            message = bytes(memoryview(stream.received)[_PREFIX_BYTES:size])
            del stream.received[:size]
            stream.unacknowledged += size
            if stream.unacknowledged >= _ACKNOWLEDGE_BYTES and not stream.has_ended:
                size, stream.unacknowledged = stream.unacknowledged, 0
                self._change(lambda: self._http.increment_flow_control_window(size, stream.id))
            return message

    def cancel(self, stream: Stream) -> None:
        """The garbage collector may call it at any point, even inside a step."""
        # In a forked child, the lock of an old connection may belong to a thread that is gone.
        if self.failure:
            return
        self._abandoned.append(stream)
        with self._lock:
            if not self._is_in_step:
                self._change(lambda: None)

    def _greet(self) -> None:
        self._http.local_settings = Settings(
            initial_values={
                SettingCodes.INITIAL_WINDOW_SIZE: _READ_AHEAD_BYTES,
                SettingCodes.MAX_FRAME_SIZE: _READ_BYTES,
                SettingCodes.ENABLE_PUSH: 0,
            }
        )
        self._http.max_inbound_frame_size = _READ_BYTES
        self._http.initiate_connection()
        # Each stream has its own limit, so one that is not read holds up no other.
        self._http.increment_flow_control_window(1 << 30)

    def _open(self, stream: Stream, method: Method) -> bool:
        stream_id = self._http.get_next_available_stream_id()
        headers = [
            (b":method", b"POST"),
            (b":scheme", b"http"),
            (b":path", method.path),
            (b":authority", b"shuffled"),
            (b"content-type", b"application/grpc"),
            (b"te", b"trailers"),
        ]
        try:
            self._http.send_headers(stream_id, headers)
        except h2.exceptions.TooManyStreamsError:
            return False
        stream.id, self._streams[stream_id] = stream_id, stream
        return True

    def _probe(self) -> None:
        """Empty settings must be acknowledged. They need no stream, and gRPC rations pings."""
        self._is_probed = True
        self._http.update_settings({})

    def _poller(self, events: int) -> select.poll:
        poller = select.poll()
        poller.register(self._socket, events)
        return poller

    def _wait(self, is_met: Callable[[], bool], patience: Patience) -> None:
        """Locks are taken by `with` alone, which Ctrl-C cannot leave half done."""
        me, is_ready, signs = object(), False, self.signs_of_life

        def poll(seconds: float) -> bool:
            return bool(poller.poll(seconds * 1000))

        try:
            while True:
                with self._lock:
                    if self._reader is me:
                        if is_ready:
                            self._change(self._read)
                        self._stop_reading()
                    if signs != self.signs_of_life:
                        signs = self.signs_of_life
                        patience.note_life()
                    if is_met():
                        return
                    if patience.wants_sign_of_life() and not self._is_probed:
                        self._change(self._probe)
                    if self.failure:
                        patience.note_absence()
                        self.check()
                    if self._reader:
                        patience.wait(self.daemon, self._changed.wait)
                        continue
                    self._reader, poller = me, self._readable
                    if self._unsent:
                        poller = self._poller(select.POLLIN | select.POLLOUT)
                is_ready = patience.wait(self.daemon, poll)
        finally:
            if self._reader is me:
                with self._lock:
                    self._stop_reading()

    def _stop_reading(self) -> None:
        self._reader = None
        self._changed.notify_all()
        if self.failure:
            self._socket.close()

    def _change(self, step: Callable[[], None]) -> None:
        """Runs a step of the protocol, which must not be left half done, and sends the result."""
        if self.failure:
            return
        try:
            self._is_in_step = True
            step()
            while self._abandoned:
                self._end(self._abandoned.popleft().id)
            self._flush()
        except (OSError, h2.exceptions.H2Error) as cause:
            self._fail(errors.UnavailableError(f"lost {self.daemon}: {cause}", Scope.LOCAL_DAEMON))
        except BaseException:
            self._fail(errors.UnavailableError("a call was interrupted", Scope.LOCAL_DAEMON))
            raise
        finally:
            self._is_in_step = False

    def _flush(self) -> None:
        was_full = bool(self._unsent)
        self._unsent += self._http.data_to_send()
        while self._unsent:
            try:
                self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                if was_full or not self._poller(select.POLLOUT).poll(_FULL_SOCKET_MILLISECONDS):
                    return

    def _read(self) -> None:
        try:
            incoming = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        if not incoming:
            raise ConnectionError("it closed the connection")
        self.signs_of_life += 1
        self._is_probed = False
        for event in self._http.receive_data(incoming):
            if isinstance(event, h2.events.ConnectionTerminated):
                raise ConnectionError("it is stopping")
            stream = self._streams.get(getattr(event, "stream_id", 0))
            if isinstance(event, h2.events.DataReceived):
                self._unacknowledged += event.flow_controlled_length
                if stream:
                    self._take(stream, event.data)
            elif isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                if stream:
                    stream.headers.update(event.headers)
            elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                self._end(event.stream_id)
        if self._unacknowledged >= _ACKNOWLEDGE_BYTES:
            self._http.increment_flow_control_window(self._unacknowledged)
            self._unacknowledged = 0

    def _take(self, stream: Stream, data: bytes) -> None:
        stream.received += data
        # A listing may be longer than the read-ahead, and cannot be handed out in part.
        if data and len(stream.received) > MAX_MESSAGE_BYTES and not stream.whole_message_size():
            stream.unacknowledged -= len(data)
            if (known := self._http.streams.get(stream.id)) and not known.closed:
                self._http.increment_flow_control_window(len(data), stream.id)

    def _end(self, stream_id: int) -> None:
        if stream := self._streams.pop(stream_id, None):
            stream.has_ended = True
            with suppress(h2.exceptions.StreamClosedError):
                self._http.reset_stream(stream_id, _CANCEL)

    def _fail(self, failure: ShuffledError) -> None:
        self.failure = self.failure or failure
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        # A thread that is about to poll must not find another file under this descriptor.
        if not self._reader:
            self._socket.close()
        self._changed.notify_all()


def _reach(path: str) -> socket.socket:
    if len(os.fsencode(path)) > 107:
        raise errors.InvalidArgumentError(f"the socket path {path!r} is longer than 107 bytes")
    try:
        return dial(path)
    except BlockingIOError:
        raise
    except PermissionError:
        raise errors.PermissionDeniedError(
            f"this user may not open {path}; check the daemon's socket_mode and the directories "
            "above the socket",
            Scope.LOCAL_DAEMON,
        ) from None
    except OSError as cause:
        raise errors.UnavailableError(
            f"cannot reach the daemon at {path}: {cause.strerror or cause}; is shuffled running?",
            Scope.LOCAL_DAEMON,
        ) from None
