"""What runs on the workers."""

import functools
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

import shuffled_client
from shuffled_client import AlreadyExistsError, App, Client, Location, Output
from shuffled_client.arrow.blocks import fetch_buffers
from shuffled_dask.frames import Key, partitions_of, read_frame, write_frame

_DAEMON_RESTART_SECONDS = 30

_removed: deque[str] = deque(maxlen=1024)


@dataclass(frozen=True)
class Owner:
    """The app of one operation. Its secret stands in for a uid, which workers need not share."""

    name: str
    secret: bytes = field(repr=False)

    def app(self) -> App:
        return _client(os.environ.get("SHUFFLED_SOCKET")).app(self.name, secret=self.secret)


@dataclass(frozen=True)
class Side:
    """One frame's shuffle."""

    owner: Owner
    shuffle_id: int
    keys: Sequence[Key]
    partitions: int
    meta: pd.DataFrame
    keeps_index: bool


@functools.cache
def _client(socket_path: str | None) -> Client:
    patience = _DAEMON_RESTART_SECONDS
    return shuffled_client.connect(socket_path or None, wait=patience, retry_for=patience)


def publish_partition(frame: pd.DataFrame, side: Side, map_id: int) -> Output:
    partitions = partitions_of(frame, side.keys, side.partitions)
    rows = frame if side.keeps_index else frame.reset_index(drop=True)
    shuffle = side.owner.app().shuffle(side.shuffle_id)
    try:
        return shuffle.publish_with(
            map_id,
            side.partitions,
            lambda writer: write_frame(writer, rows, partitions, side.partitions, side.meta),
        )
    except AlreadyExistsError as lost:
        return lost.winner
    finally:
        # Dask lets a cancelled task run on.
        if side.owner.name in _removed:
            side.owner.app().remove()


def read_partition(side: Side, outputs: Sequence[Output], partition: int) -> pd.DataFrame:
    shuffle = side.owner.app().shuffle(side.shuffle_id)
    frame = read_frame(fetch_buffers(shuffle, outputs, partition, None), side.meta)
    if not side.keeps_index:
        frame.index = pd.RangeIndex(len(frame))
    return frame


def renew(owner: Owner, locations: Sequence[Location]) -> None:
    owner.app().renew(locations)


def remove(owner: Owner, locations: Sequence[Location]) -> None:
    _removed.append(owner.name)
    owner.app().remove(locations)
