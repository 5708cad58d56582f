"""A node-wide limit on the Python workers that use a GPU, for PySpark's UDFs.

The limit is the daemon's: `--permits gpu-python=N` for the node, and `--permits gpu-python-I=N` for
the GPU that nvidia-smi numbers I. A count of 0 turns it off.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark import TaskContext

from shuffled_client import _api, errors
from shuffled_client._connector import Connector, Options
from shuffled_client.client import Client
from shuffled_client.lease import Lease

PERMITS = "gpu-python"

# PySpark calls nothing when a task ends, so the end is looked for.
_WATCH_SECONDS = 0.05


@dataclass
class _Held:
    task: int | None
    lease: Lease
    depth: int = 0


class _Worker:
    """What this process holds. It counts as one worker, however many threads or calls it has."""

    def __init__(self) -> None:
        # Reentrant, since the garbage collector may close an abandoned `with` block at any point.
        self._lock = threading.RLock()
        # Not `connect`, which fails at once while the daemon restarts.
        self._client = Client(Connector(Options()))
        self._held: dict[str, _Held] = {}
        self._is_watched = False

    def acquire(self, name: str, timeout: float | None) -> _Held:
        with self._lock:
            self._release_ended()
            if name not in self._held:
                task = _current_task()
                label = "" if task is None else f"Spark task {task}"
                wants = _wants(self._client._connector, name, timeout)
                lease = self._client.lease(wants, timeout=timeout, label=label)
                self._held[name] = _Held(task, lease)
            self._held[name].depth += 1
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="shuffled-permits", daemon=True).start()
            return self._held[name]

    def leave(self, name: str, held: _Held) -> None:
        with self._lock:
            held.depth -= 1
            # An abandoned generator may be closed during a later task, which has its own permit.
            if held.depth == 0 and self._held.get(name) is held:
                self._release(name)

    def release(self, name: str) -> None:
        with self._lock:
            if name in self._held:
                self._release(name)

    def _release(self, name: str) -> None:
        self._held[name].lease.release()
        self._held.pop(name, None)

    def _release_ended(self) -> None:
        for name in [name for name, held in self._held.items() if held.task != _current_task()]:
            self._release(name)

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                try:
                    self._release_ended()
                except errors.ShuffledError as failure:
                    logging.getLogger(__package__).warning("cannot return a permit: %s", failure)
                if not self._held:
                    self._is_watched = False
                    return


def _current_task() -> int | None:
    context = TaskContext.get()
    return context.taskAttemptId() if context else None


def _gpus_of_task() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them. Spark's addresses are positions in that list."""
    context = TaskContext.get()
    assigned = context.resources().get("gpu") if context else None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    entries = [entry.strip() for entry in (visible or "").split(",") if entry.strip()]
    if assigned is None:
        # CUDA's default device.
        return ["0"] if visible is None else entries[:1]
    return [
        entries[int(address)] if address.isdecimal() and int(address) < len(entries) else address
        for address in assigned.addresses
    ]


def _wants(connector: Connector, name: str, timeout: float | None) -> dict[str, int]:
    devices = connector.ask(_api.LIST_LEASES, connector.patience(timeout)).devices
    declared = {device.resource for device in devices}
    numbers = {
        device.id: str(device.index)
        for device in devices
        if device.resource == "gpu" and device.id.startswith("GPU-")
    }
    names = [name, *(f"{name}-{numbers.get(gpu, gpu)}" for gpu in _gpus_of_task())]
    if declared.isdisjoint(names):
        raise errors.NotFoundError(
            f"this node has no permits named {' or '.join(names)}; start its daemon with "
            f"--permits {name}=COUNT, where 0 means no limit"
        )
    return {wanted: 1 for wanted in names if wanted in declared}


@contextmanager
def gpu_permit(name: str = PERMITS, *, timeout: float | None = None) -> Iterator[None]:
    """Waits for this worker's turn, and holds it until the block or the task ends. It may nest."""
    worker = _worker
    held = worker.acquire(name, timeout)
    try:
        yield
    finally:
        worker.leave(name, held)


def acquire_gpu_permit(name: str = PERMITS, *, timeout: float | None = None) -> None:
    """Waits for this worker's turn, and holds it until `release_gpu_permit` or the task's end."""
    _worker.acquire(name, timeout)


def release_gpu_permit(name: str = PERMITS) -> None:
    """Undoes all of this task's calls of `acquire_gpu_permit`."""
    _worker.release(name)


def _start_afresh() -> None:
    global _worker  # noqa: PLW0603
    _worker = _Worker()


_worker = _Worker()
os.register_at_fork(after_in_child=_start_afresh)
