"""Streams one map output to the daemon."""

from collections import deque
from dataclasses import replace
from mmap import mmap
from typing import TYPE_CHECKING, Any

from fastcrc.crc32 import iscsi as crc32c

from shuffled_client import _api, errors
from shuffled_client._api import Message
from shuffled_client._buffers import runs_of
from shuffled_client._call import Call
from shuffled_client._connection import Connection
from shuffled_client._connector import Connector
from shuffled_client._keeper import Attachment, Hold
from shuffled_client._patience import Patience
from shuffled_client._window import Window
from shuffled_client.values import Output, output_of

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# These keep an append within what the daemon reserves for each publish.
_MAX_PIECE_BYTES = 64 << 10
_MAX_PIECES_IN_REGION = 4096
_MAX_PIECES_INLINE = 1024


class Writer:
    """For one thread at a time. Closing it before `commit` discards the output, as failures do."""

    def __init__(
        self,
        connector: Connector,
        hold: Hold,
        begin: dict[str, Any],
        token: bytes,
        patience: Patience,
    ) -> None:
        self._connector = connector
        self._hold = hold
        self._attachment: Attachment | None = None
        self._patience = patience
        self._begin, self._token = begin, token
        self._owner = {"app_name": hold.app.name, "shuffle_id": begin["shuffle_id"]}
        self._partition_count: int = begin["partition_count"]
        self._call: Call | None = None
        self._window: Window | None = None
        self._unanswered = 0
        self._regions: deque[Message] = deque()
        self._is_open = True
        self._size = 0
        # The append that is being filled. The first is inline, so a small output takes one message.
        self._inline = bytearray(_MAX_PIECE_BYTES)
        self._start_append()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, partition: int, data: "ReadableBuffer") -> None:
        """Copies bytes to the end of a partition's block. Partitions may come in any order.

        An array's items are taken in C's order. Raises TypeError for what holds objects, pointers
        or masked items, and AbortedError if the daemon restarted or the shuffle was removed.
        """
        self._require_open()
        partition = errors.whole_number("the partition", partition, 0, self._partition_count - 1)
        runs = runs_of(data)
        try:
            for run in runs:
                for start in range(0, len(run), _MAX_PIECE_BYTES):
                    self._add(partition, run[start : start + _MAX_PIECE_BYTES])
        except BaseException:
            self.close()
            raise

    def commit(self) -> Output:
        """Makes the whole output visible.

        Raises AlreadyExistsError, with the winner, if another attempt was first, and AbortedError
        if the shuffle was removed, or the daemon restarted before the commit took effect.
        """
        self._require_open()
        try:
            return self._commit({"token": self._token, "size": self._size})
        except errors.AlreadyExistsError as lost:
            lost.winner = replace(lost.winner, **self._owner)
            raise
        finally:
            self.close()

    def close(self) -> None:
        self._is_open, self._attachment = False, None
        if self._call:
            self._call.close()

    def _require_open(self) -> None:
        if not self._is_open:
            raise errors.FailedPreconditionError("the output is committed or discarded already")
        # A forked child must not write to its parent's regions.
        if self._call and isinstance(self._call.connection.failure, errors.CancelledError):
            self._call.connection.check()

    def _add(self, partition: int, piece: memoryview) -> None:
        length = len(piece)
        if self._position + length > self._end or len(self._lengths) == self._most_pieces:
            self._send_append()
        self._buffer[self._position : self._position + length] = piece
        self._position += length
        self._size += length
        if self._partitions[-1:] == [partition] and self._lengths[-1] + length <= _MAX_PIECE_BYTES:
            self._lengths[-1] += length
            self._checksums[-1] = crc32c(piece, self._checksums[-1])
        else:
            self._partitions.append(partition)
            self._lengths.append(length)
            self._checksums.append(crc32c(piece))

    def _start_append(self) -> None:
        self._partitions: list[int] = []
        self._lengths: list[int] = []
        self._checksums: list[int] = []
        self._buffer: bytearray | mmap = self._inline
        self._start, self._end, self._most_pieces = 0, len(self._inline), _MAX_PIECES_INLINE
        if self._window and self._regions:
            region = self._regions.popleft()
            self._buffer, self._most_pieces = self._window.memory, _MAX_PIECES_IN_REGION
            self._start, self._end = region.offset, region.offset + region.length
        self._position = self._start

    def _append(self) -> dict[str, Any]:
        pieces = {
            "partitions": self._partitions,
            "lengths": self._lengths,
            "checksums": self._checksums,
        }
        if self._buffer is self._inline:
            return {**pieces, "data": bytes(self._inline[: self._position])}
        return {**pieces, "region_offset": self._start}

    def _send_append(self) -> None:
        if self._call is None:
            self._patience.run(self._open)
        else:
            self._go_on(self._call)
        self._start_append()

    def _go_on(self, call: Call) -> None:
        try:
            self._send(call, append=self._append())
            while call.has_ended() or (not self._regions and self._unanswered > 0):
                self._read_answer(call)
        except errors.UnavailableError as lost:
            if self._patience.has_given_up:
                raise
            # What was sent went with the daemon, so unlike other calls this one cannot be resumed.
            raise errors.AbortedError(str(lost), errors.Scope.LOCAL_DAEMON) from None

    def _open(self, patience: Patience) -> None:
        """The first append is inline, so it can be sent again."""
        connection, self._window = self._session(patience)
        self._call, self._unanswered = Call(connection, _api.PUBLISH, patience), 0
        begin = {**self._begin, "window_id": self._window.id if self._window else 0}
        self._send(self._call, begin=begin, append=self._append())
        self._read_answer(self._call)

    def _session(self, patience: Patience) -> tuple[Connection, Window | None]:
        connection, window = self._connector.session(patience)
        self._attachment = self._connector.keeper.attach(self._hold, connection, patience)
        self._owner["app_id"] = self._attachment.app_id
        return connection, window

    def _send(self, call: Call, **fields: Any) -> None:
        if self._window or fields.get("begin"):
            self._unanswered += 1
        call.send(_api.PUBLISH.request(**fields), is_last="commit" in fields)
        if not fields.get("begin"):
            self._patience.note_progress(is_lasting=False)

    def _read_answer(self, call: Call) -> Message:
        response = call.receive()
        if response.HasField("error"):
            raise errors.error_of(response.error)
        self._patience.note_progress(is_lasting=False)
        self._unanswered -= 1
        self._regions.extend(response.regions)
        return response

    def _read_output(self, call: Call) -> Output:
        while not (response := self._read_answer(call)).HasField("output"):
            pass
        return output_of(response.output, **self._owner)

    def _commit(self, commit: dict[str, Any]) -> Output:
        if self._call is None:
            return self._commit_on_new_call(append=self._append(), commit=commit)
        try:
            self._send(self._call, append=self._append(), commit=commit)
            return self._read_output(self._call)
        except errors.UnavailableError as lost:
            self._patience.pause(lost)
            # With the same token and no bytes, this succeeds if the commit took effect.
            return self._commit_on_new_call(commit=commit)

    def _commit_on_new_call(self, **fields: Any) -> Output:
        def attempt(patience: Patience) -> Output:
            self._call = Call(self._session(patience)[0], _api.PUBLISH, patience)
            self._send(self._call, begin=self._begin, **fields)
            return self._read_output(self._call)

        return self._patience.run(attempt)
