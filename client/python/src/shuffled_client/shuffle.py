"""Apps and their shuffles. Both are light handles, safe to use from any thread and to pickle."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from shuffled_client import _api, errors
from shuffled_client._api import Method
from shuffled_client._connector import AppKey, Connector
from shuffled_client._fetcher import Fetcher
from shuffled_client.errors import whole_number
from shuffled_client.values import Block, Chunk, Location, Output
from shuffled_client.writer import Writer

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_MAX_UINT32 = 2**32 - 1


class App:
    """The owner of shuffles. It lasts on a node while a client that wrote there is open."""

    def __init__(self, connector: Connector, key: AppKey, idle_timeout: int) -> None:
        self._connector = connector
        self._key = key
        self._idle_timeout = idle_timeout

    @property
    def name(self) -> str:
        return self._key.name

    def shuffle(self, shuffle_id: int) -> "Shuffle":
        return Shuffle(self, whole_number("the shuffle's id", shuffle_id, 0, _MAX_UINT32))

    def renew(self, places: Iterable[Output | Location] = ()) -> None:
        """Restarts the idle clock on this node, and wherever `places` are."""
        self._ask_everywhere(_api.RENEW_APP, places)

    def remove(self, places: Iterable[Output | Location] = ()) -> None:
        """Removes all of its shuffles from this node, and from wherever `places` are."""
        self._connector.detach(self._key)
        self._ask_everywhere(_api.REMOVE, places)

    def _ask_everywhere(
        self, method: Method, places: Iterable[Output | Location], **fields: Any
    ) -> None:
        """Raises the failure of the first location that did not answer. The rest were handled."""
        unique = {place.location if isinstance(place, Output) else place for place in places}
        locations = [vars(location) for location in unique]
        response = self._connector.ask(method, app=vars(self._key), locations=locations, **fields)
        if response.failures:
            raise errors.error_of(response.failures[0])


class Shuffle:
    def __init__(self, app: App, shuffle_id: int) -> None:
        self.app = app
        self.id = shuffle_id
        self._connector = app._connector
        self._name = {"app": vars(app._key), "shuffle_id": shuffle_id}

    def publish(self, map_id: int, blocks: "Iterable[ReadableBuffer]") -> Output:
        """Stores one block for each partition, and starts again if the daemon restarts.

        Raises AlreadyExistsError, with the winner, if the map id has been committed.
        """
        if isinstance(blocks, str | bytes | bytearray | memoryview | dict):
            raise TypeError(f"blocks must be a list of bytes, not {type(blocks).__name__}")
        listed = blocks if isinstance(blocks, Sequence) else list(blocks)

        def write_all(writer: Writer) -> None:
            for partition, block in enumerate(listed):
                writer.write(partition, block)

        return self.publish_with(map_id, len(listed), write_all)

    def publish_with(
        self, map_id: int, partition_count: int, write: Callable[[Writer], None]
    ) -> Output:
        """Commits what `write` writes. It is called again, from the start, after a restart."""
        retries = self._connector.retries()
        while True:
            try:
                with self.writer(map_id, partition_count) as writer:
                    write(writer)
                    return writer.commit()
            except errors.AbortedError as dropped:
                # Otherwise the shuffle was removed, and writing again would bring it back.
                if dropped.scope != errors.Scope.LOCAL_DAEMON:
                    raise
                retries.pause(dropped)
            except errors.ResourceExhaustedError as refusal:
                retries.pause(refusal)

    def writer(self, map_id: int, partition_count: int) -> Writer:
        """For an output that is written bit by bit, and need not fit in memory."""
        begin = {
            **self._name,
            "map_id": whole_number("map_id", map_id, 0, 2**64 - 1),
            "partition_count": whole_number(
                "the number of blocks", partition_count, 1, _MAX_UINT32
            ),
        }
        self._connector.attach(self.app._key, self.app._idle_timeout)
        return Writer(self._connector, begin)

    def fetch(
        self, outputs: Iterable[Output], partition: int | range, *, timeout: float | None = None
    ) -> Generator[Block, None, None]:
        """Streams the blocks, empty ones too: output by output, and partitions rising.

        It is fastest with each node's outputs next to one another. `timeout` is how many seconds
        may pass without progress. Closing or dropping the generator ends the fetch.
        """
        fetcher = self._fetcher(outputs, partition, timeout)
        return fetcher.blocks() if fetcher else _nothing()

    def fetch_chunks(
        self, outputs: Iterable[Output], partition: int | range, *, timeout: float | None = None
    ) -> Generator[Chunk, None, None]:
        """Like `fetch`, for blocks that need not fit in memory: each is one or more chunks."""
        fetcher = self._fetcher(outputs, partition, timeout)
        return fetcher.chunks() if fetcher else _nothing()

    def remove(self, places: Iterable[Output | Location] = ()) -> None:
        """Removes it from this node, and from wherever `places` are."""
        self.app._ask_everywhere(_api.REMOVE, places, shuffle_id=self.id)

    def _fetcher(
        self,
        outputs: Iterable[Output],
        partition: int | range,
        timeout: float | None,
        copy: Callable[[memoryview], Any] = bytes,
    ) -> Fetcher | None:
        if not isinstance(partition, range):
            first = whole_number("the partition", partition, 0, _MAX_UINT32 - 1)
            partition = range(first, first + 1)
        if partition.step != 1 or partition.start < 0 or partition.stop > _MAX_UINT32:
            raise errors.InvalidArgumentError(f"{partition} is not a run of partitions")
        listed = list(outputs)
        for output in listed:
            if not isinstance(output, Output):
                raise TypeError(f"outputs must come from publish(), and not be {output!r:.80}")
        if not listed or not partition:
            return None
        return Fetcher(self._connector, self._name, listed, partition, timeout, copy)


def _nothing() -> Generator[Any, None, None]:
    yield from ()
