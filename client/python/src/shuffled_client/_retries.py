"""Paces the attempts at one operation, and says when to give up."""

import time
from collections.abc import Callable
from typing import TypeVar

from shuffled_client.errors import ResourceExhaustedError, Scope, ShuffledError, UnavailableError

T = TypeVar("T")

PASSING = (UnavailableError, ResourceExhaustedError)


class Retries:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._failures = 0
        self._deadline = 0.0

    def run(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except PASSING as failure:
                self.pause(failure)

    def pause(self, failure: ShuffledError) -> None:
        """Raises the failure once the time for retries has run out."""
        # A disk quota, or a limit on outputs, does not pass by waiting.
        if isinstance(failure, ResourceExhaustedError) and failure.scope == Scope.REQUEST:
            raise failure
        if self._failures == 0:
            self._deadline = time.monotonic() + self._seconds
        self._failures += 1
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise failure
        time.sleep(min(left, 0.01 * 2 ** min(self._failures, 6)))

    def reset(self) -> None:
        self._failures = 0
