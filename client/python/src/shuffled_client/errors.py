"""One exception for each of the daemon's error codes."""

import enum
import operator
from typing import ClassVar

from shuffled_client._api import Message
from shuffled_client.values import Location, Output, location_of, output_of


class Scope(enum.IntEnum):
    """What is at fault, which decides how to recover."""

    UNSPECIFIED = 0
    REQUEST = 1
    LOCAL_DAEMON = 2
    LOCATION = 3
    OUTPUT = 4


class ShuffledError(Exception):
    """A fetch's failure has its `location`, and its `map_id` if one output is to blame.

    If a daemon failed the fetch, `id` is what to look for in its log and in the location's.
    Otherwise it is empty.
    """

    code: ClassVar[int] = 2

    def __init__(
        self,
        message: str,
        scope: Scope = Scope.REQUEST,
        location: Location | None = None,
        map_id: int | None = None,
        id: str = "",
    ) -> None:
        super().__init__(message)
        self.scope = scope
        self.location = location
        self.map_id = map_id
        self.id = id


class CancelledError(ShuffledError):
    """The client is closed, or the call belongs to the process that this one was forked from."""

    code = 1


class InvalidArgumentError(ShuffledError, ValueError):
    """Repeating the request cannot help."""

    code = 3


class DeadlineExceededError(ShuffledError):
    """There was no progress for the whole timeout."""

    code = 4


class NotFoundError(ShuffledError):
    """It was never there, was removed, or has expired."""

    code = 5


class AlreadyExistsError(ShuffledError):
    """Another attempt committed this map id first. Its output is `winner`."""

    code = 6
    winner: Output


class PermissionDeniedError(ShuffledError):
    code = 7


class ResourceExhaustedError(ShuffledError):
    """Memory, disk or devices are used up. It may pass."""

    code = 8


class FailedPreconditionError(ShuffledError):
    """The set-up does not allow it."""

    code = 9


class AbortedError(ShuffledError):
    """The publish was dropped, and nothing of it is stored.

    With the scope LOCAL_DAEMON it may be started again. With REQUEST its shuffle was removed.
    """

    code = 10


class OutOfRangeError(ShuffledError):
    """An output has no such partition."""

    code = 11


class InternalError(ShuffledError):
    code = 13


class UnavailableError(ShuffledError):
    """A daemon was down or silent for the whole time for retries."""

    code = 14


class DataLossError(ShuffledError):
    """Committed bytes are damaged or gone, and must be computed again."""

    code = 15


_BY_CODE = {kind.code: kind for kind in ShuffledError.__subclasses__()}


def error_of(message: Message) -> ShuffledError:
    error = _BY_CODE.get(message.code, ShuffledError)(
        message.message,
        Scope(message.scope) if 0 < message.scope <= max(Scope) else Scope.LOCAL_DAEMON,
        location_of(message.location) if message.HasField("location") else None,
        message.map_id if message.HasField("map_id") else None,
        message.id,
    )
    if isinstance(error, AlreadyExistsError):
        error.winner = output_of(message.winner)
    return error


def whole_number(name: str, value: int, least: int, most: int) -> int:
    """Takes NumPy's integers too."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= number <= most:
        raise InvalidArgumentError(f"{name} must be from {least} to {most}, not {number}")
    return number


def retry_milliseconds(name: str, seconds: float) -> int:
    """The API's longest time, 49 days, stands for any that is longer."""
    if not seconds >= 0:
        raise InvalidArgumentError(f"{name} must be 0 seconds or more: {seconds}")
    return round(min(seconds * 1000, 2**32 - 1))


def milliseconds(name: str, seconds: float) -> int:
    """Rounds up, since the API takes 0 for no limit."""
    if not 0 < seconds < 2**32 / 1000:
        raise InvalidArgumentError(f"{name} must be above 0 seconds and below 49 days: {seconds}")
    return max(1, round(seconds * 1000))
