"""What calls take and return. All of it is immutable, and can be pickled."""

from dataclasses import dataclass
from typing import NamedTuple

from shuffled_client._api import Message


@dataclass(frozen=True)
class Location:
    """A daemon that holds outputs. An address alone is enough to name one."""

    address: str = ""
    node_id: str = ""
    generation: int = 0


@dataclass(frozen=True)
class Output:
    """A committed map output, which any node can fetch from."""

    location: Location
    map_id: int
    partition_count: int
    size: int


class Block(NamedTuple):
    """One partition of one output, checked against its checksums. The caller owns `data`."""

    map_id: int
    partition: int
    data: bytes


class Chunk(NamedTuple):
    """The next bytes of a block, checked against their checksums. The caller owns `data`."""

    map_id: int
    partition: int
    data: bytes
    ends_block: bool


@dataclass(frozen=True)
class NodeStatus:
    """The fields are those of GetStatusResponse in node.proto."""

    version: str
    location: Location
    pid: int
    interface: str
    devices: tuple[str, ...]
    data_directories: tuple[str, ...]
    scratch_directory: str
    status_url: str = ""
    draining: bool = False
    # "PATH: why", for each data directory that is set aside.
    directory_problems: tuple[str, ...] = ()


def location_of(message: Message) -> Location:
    return Location(message.address, message.node_id, message.generation)


def output_of(message: Message) -> Output:
    location = location_of(message.location)
    return Output(location, message.map_id, message.partition_count, message.size)
