"""The apps that a worker keeps from expiring, as the scheduler tells it to."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from shuffled_client import App, Location, Output
from shuffled_dask import tasks
from shuffled_dask.tasks import Owner

# With each app, an output on every node that has no worker of its own.
Holdings = Mapping[Owner, Sequence[Output]]


class _Held:
    """An extension of the worker, which closes it even if the process lives on."""

    def __init__(self, apps: Sequence[App], holdings: Holdings) -> None:
        self._held: object = apps, holdings

    def close(self) -> None:
        self._held = None


async def hold(holdings: Holdings, dask_worker: Any) -> Location:
    """Lets go of all other apps. Returns where the worker's daemon is."""
    client = await asyncio.to_thread(tasks.client)
    dask_worker.extensions["shuffled"] = _Held([owner.app() for owner in holdings], holdings)
    return (await asyncio.to_thread(client.status)).location
