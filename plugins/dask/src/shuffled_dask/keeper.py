"""Ties each operation's outputs to a key of the scheduler, which knows when nothing needs them."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from distributed import Client, SchedulerPlugin

from shuffled_client import Location
from shuffled_dask import tasks
from shuffled_dask.tasks import Owner

# Open clients keep an app alive. This is for nodes whose workers have gone.
_RENEW_SECONDS = 60

logger = logging.getLogger(__name__)


class Keeper(SchedulerPlugin):
    """It goes through the workers, since the scheduler's host need not have a daemon."""

    name = "shuffled"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._kept: dict[object, tuple[Owner, set[Location]]] = {}
        self._client: Client | None = None
        self._chores: set[asyncio.Task[None]] = set()
        self._spawn(self._renew_forever())

    def keep(self, owner: Owner, locations: Sequence[Location]) -> None:
        """Until the key with the owner's name is forgotten."""
        self._kept.setdefault(owner.name, (owner, set()))[1].update(locations)

    def transition(self, key: Any, start: Any, finish: Any, *args: Any, **kwargs: Any) -> None:
        if finish == "forgotten" and key in self._kept:
            self._spawn(self._run_everywhere(tasks.remove, *self._kept.pop(key)))

    async def before_close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        if self._client:
            await self._client.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            for owner, locations in list(self._kept.values()):
                if owner.name in self._scheduler.tasks:
                    await self._run_everywhere(tasks.renew, owner, locations)

    async def _run_everywhere(
        self, action: Callable[[Owner, Sequence[Location]], None], owner: Owner, at: set[Location]
    ) -> None:
        """Each worker asks its own daemon, and then one of them reaches the nodes with none."""
        try:
            self._client = self._client or Client(
                self._scheduler.address,
                security=self._scheduler.security,
                asynchronous=True,
                set_as_default=False,
            )
            await self._client
            answered = await self._client.run(_in_thread, action, owner, [], on_error="ignore")
            if answered:
                await self._client.run(_in_thread, action, owner, list(at), workers=[min(answered)])
        except Exception as failure:
            logger.warning("cannot %s %s everywhere: %s", action.__name__, owner.name, failure)


async def _in_thread(action: Callable[..., None], *arguments: object) -> None:
    # `Client.run` would block the worker's event loop.
    await asyncio.to_thread(action, *arguments)


def keep(owner: Owner, locations: Sequence[Location], dask_scheduler: Any) -> None:
    dask_scheduler.plugins[Keeper.name].keep(owner, locations)
