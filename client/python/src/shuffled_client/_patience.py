"""How long one operation waits, and how often it tries again."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from shuffled_client import errors
from shuffled_client.errors import Scope, ShuffledError

T = TypeVar("T")

PASSING = (errors.UnavailableError, errors.ResourceExhaustedError)
# A daemon that enforces a limit itself knows whom to blame, so it gets a little longer.
GRACE_SECONDS = 1

# Waits are cut into slices, so that a pause of this process shows as one slice that overran.
_SLICE_SECONDS = 0.25
_PROBE_SECONDS = 0.5
_LEAST_SILENCE_SECONDS = 2
# A daemon that still answers this long after it was lost has come back.
_BACK_SECONDS = 1


class Patience:
    """For one thread at a time.

    Each absence of the daemon gets `retry_for` seconds, whether it is down or silent. A daemon that
    answers is waited for without end, unless there is a `timeout` on the time without progress.
    """

    def __init__(self, retry_for: float, timeout: float | None = None, grace: float = 0) -> None:
        self._retry_for = retry_for
        self._timeout = math.inf if timeout is None else timeout
        self._grace = grace
        self._waited = self._silent = self._failing_since = 0.0
        self._failures = 0
        self._lost_at: float | None = None
        self.has_given_up = False

    def run(self, attempt: Callable[["Patience"], T]) -> T:
        while True:
            try:
                return attempt(self)
            except PASSING as failure:
                self.pause(failure)

    def pause(self, failure: ShuffledError) -> None:
        """Waits before the next attempt, or raises the failure if there is to be none."""
        # The first does not pass by waiting, and the daemon has waited for the second already.
        if self.has_given_up or failure.scope in (Scope.REQUEST, Scope.LOCATION):
            raise failure
        if self._failures == 0:
            self._failing_since = time.monotonic() - self._silent
        self._failures += 1
        self._silent = 0
        left = min(self._retry_for - self._away(), self._timeout - self._waited)
        if left <= 0:
            raise failure
        seconds = min(left, 0.01 * 2 ** min(self._failures, 6))
        time.sleep(seconds)
        self._waited += seconds

    def wait(self, daemon: str, sleep: Callable[[float], T]) -> T:
        """Lets `sleep` wait for up to one slice, unless the time has run out."""
        if self._silent >= _LEAST_SILENCE_SECONDS and self._away() >= self._retry_for:
            self.has_given_up = True
            raise errors.UnavailableError(
                f"{daemon} has been silent for {self._silent:.0f} s; is it frozen?",
                Scope.LOCAL_DAEMON,
            )
        left = self._timeout + self._grace - self._waited
        if left <= 0:
            raise errors.DeadlineExceededError(
                f"{daemon} did not answer for {self._timeout:g} s", Scope.LOCAL_DAEMON
            )
        started = time.monotonic()
        outcome = sleep(min(left, _SLICE_SECONDS))
        spent = min(time.monotonic() - started, 2 * _SLICE_SECONDS)
        self._waited += spent
        self._silent += spent
        return outcome

    def wants_sign_of_life(self) -> bool:
        return self._silent >= _PROBE_SECONDS

    def note_life(self) -> None:
        self._silent = 0
        if self._lost_at and time.monotonic() - self._lost_at > _BACK_SECONDS:
            self._lost_at, self._failures = None, 0

    def note_loss(self) -> None:
        if not self._lost_at:
            self._failures = 0
        self._lost_at = time.monotonic()

    def note_progress(self, is_lasting: bool) -> None:
        """Progress that a failure would undo earns no new time for retries."""
        self._waited = self._silent = 0
        if is_lasting:
            self._failures = 0

    def _away(self) -> float:
        return time.monotonic() - self._failing_since if self._failures else self._silent
