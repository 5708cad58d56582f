"""One gRPC call, as blocking steps for one thread at a time."""

import base64
import urllib.parse

from shuffled_client import _api, errors
from shuffled_client._api import Message, Method
from shuffled_client._connection import MAX_MESSAGE_BYTES, Connection, Stream
from shuffled_client._patience import Patience
from shuffled_client.errors import Scope, ShuffledError

_UNIMPLEMENTED = b"12"


class Call:
    def __init__(self, connection: Connection, method: Method, patience: Patience) -> None:
        self.connection = connection
        self.patience = patience
        self._method = method
        self._stream = Stream()

    def send(self, request: Message, is_last: bool = False) -> None:
        encoded = request.SerializeToString()
        if len(encoded) > MAX_MESSAGE_BYTES:
            raise errors.InvalidArgumentError(
                f"the request has {len(encoded)} bytes, over 4 MiB; split it"
            )
        self.connection.send(self._stream, self._method, encoded, is_last, self.patience)

    def receive(self) -> Message:
        encoded = self.connection.receive(self._stream, self.patience)
        if encoded is None:
            raise self._failure()
        return self._method.response.FromString(encoded)

    def has_ended(self) -> bool:
        return self._stream.has_ended

    def close(self) -> None:
        if self._stream.id and not self._stream.has_ended:
            self.connection.cancel(self._stream)

    __del__ = close

    def _failure(self) -> ShuffledError:
        headers, daemon = self._stream.headers, self.connection.daemon
        if described := headers.get(b"shuffled-error-bin"):
            return errors.error_of(_api.Error.FromString(base64.b64decode(described + b"==")))
        if headers.get(b"grpc-status") == _UNIMPLEMENTED:
            message = f"{daemon} is too old for {self._method.path.decode()}"
            return errors.FailedPreconditionError(message, Scope.LOCAL_DAEMON)
        reason = urllib.parse.unquote(headers.get(b"grpc-message", b"the call ended early"))
        return errors.UnavailableError(f"lost {daemon}: {reason}", Scope.LOCAL_DAEMON)


def ask(connection: Connection, method: Method, request: Message, patience: Patience) -> Message:
    call = Call(connection, method, patience)
    try:
        call.send(request, is_last=True)
        return call.receive()
    finally:
        call.close()


def tell(connection: Connection, method: Method, request: Message) -> None:
    """Does not wait. The call is left open, so that even a frozen daemon finds it later."""
    connection.send(Stream(), method, request.SerializeToString(), True, Patience(0, 0))
