"""Claims on the node's GPUs, NICs and permits."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

from shuffled_client import _api, errors
from shuffled_client._api import Message
from shuffled_client._call import ask, tell
from shuffled_client._connector import Connector
from shuffled_client._patience import Patience

Amount = int | float | Fraction | str

_CONFINING = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


@dataclass(frozen=True)
class Device:
    """`index` is nvidia-smi's number for a GPU, and `ordinal` is CUDA's in this process."""

    resource: str
    id: str
    amount: str
    index: int | None
    ordinal: int | None


class Lease:
    """Held until it is released, its `with` block ends, or the process that took it does."""

    def __init__(
        self, connector: Connector, wants: Mapping[str, Amount], timeout: float | None, label: str
    ) -> None:
        self._connector = connector
        self._token = os.urandom(16)
        self._holder: int | None = os.getpid()
        timeout = connector.options.timeout if timeout is None else timeout
        request = _api.ACQUIRE.request(
            token=self._token,
            wants=[
                {"resource": name, "amount": _text_of(amount)} for name, amount in wants.items()
            ],
            wait=timeout != 0,
            timeout_ms=errors.milliseconds("timeout", timeout) if timeout else 0,
            label=label,
            environment={name: os.environ[name] for name in _CONFINING if name in os.environ},
        )
        try:
            grant = self._await_grant(request, timeout)
        except BaseException as failure:
            # Unless the daemon refused, it may have granted the lease just as the wait ended.
            if getattr(failure, "scope", None) != errors.Scope.REQUEST:
                with suppress(errors.ShuffledError):
                    release = _api.RELEASE.request(token=self._token)
                    tell(connector.connection(Patience(0, 0)), _api.RELEASE, release)
            raise
        self.id: str = grant.lease_id
        self.devices = tuple(map(device_of, grant.devices))
        # What a process should add to its environment to use the devices.
        self.environment: dict[str, str] = dict(grant.environment)

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """May be repeated, even after the client is closed. In a forked child it does nothing."""
        if self._holder != os.getpid():
            return
        try:
            self._connector.ask(_api.RELEASE, token=self._token)
        except errors.CancelledError:
            Connector(self._connector.options).ask(_api.RELEASE, token=self._token)
        self._holder = None

    def _await_grant(self, request: Message, timeout: float | None) -> Message:
        started = time.monotonic()

        def attempt(patience: Patience) -> Message:
            if timeout:
                left = max(started + timeout - time.monotonic(), 0.001)
                request.timeout_ms = errors.milliseconds("timeout", left)
            return ask(self._connector.connection(patience), _api.ACQUIRE, request, patience)

        return self._connector.patience(timeout, is_shared=bool(timeout)).run(attempt)


def _text_of(amount: Amount) -> str:
    if not isinstance(amount, float) or not 0 < amount < 1:
        return str(amount)
    # So that three leases of 1 / 3 fill a device exactly.
    near = Fraction(amount).limit_denominator(16)
    return str(near) if float(near) == amount else f"{amount:.6f}"


def device_of(message: Message) -> Device:
    index = message.index if message.HasField("index") else None
    ordinal = message.ordinal if message.HasField("ordinal") else None
    return Device(message.resource, message.id, message.amount, index, ordinal)
