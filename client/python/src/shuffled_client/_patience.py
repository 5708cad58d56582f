"""How long one operation waits, and how often it tries again, as docs/client-contract.md says."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from shuffled_client import errors
from shuffled_client.errors import Scope, ShuffledError

T = TypeVar("T")

PASSING = (errors.UnavailableError, errors.ResourceExhaustedError)

# Waits are cut into slices, so that a pause of this process shows as one slice that overran.
_SLICE_SECONDS = 0.2
_LONGEST_SLICE_SECONDS = 0.5
# A daemon that has been silent for less than this is still answering.
_ANSWERING_SECONDS = 0.5
_LEAST_SILENCE_SECONDS = 2
_BACK_SECONDS = 1
_GRACE_SECONDS = 1


class Patience:
    """For one thread at a time. With `is_shared`, the daemon was given the timeout too."""

    def __init__(
        self, retry_for: float, timeout: float | None = None, is_shared: bool = False
    ) -> None:
        self._retry_for = retry_for
        self._timeout = math.inf if timeout is None else timeout
        self._grace = _GRACE_SECONDS if is_shared else 0
        # Since the last progress, since the daemon was heard, and in this absence before that.
        self._waited = self._silent = self._away = 0.0
        self._failures = 0
        self._attempted_at = 0.0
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
        earlier = self._away + min(self._present(), _BACK_SECONDS) if self._failures else 0
        self._away, self._silent = earlier + self._silent, 0
        self._failures += 1
        left = min(self._retry_for - self._away, self._timeout - self._waited)
        if left <= 0:
            raise failure
        seconds = min(left, 0.01 * 2 ** min(self._failures, 6))
        time.sleep(seconds)
        self._away += seconds
        self._waited += seconds
        self._attempted_at = time.monotonic()

    def wait(self, daemon: str, sleep: Callable[[float], T]) -> T:
        """Lets `sleep` wait for up to one slice, unless the time has run out."""
        if self._silent >= _LEAST_SILENCE_SECONDS:
            self.note_absence()
            if self._silent + (self._away if self._failures else 0) >= self._retry_for:
                self.has_given_up = True
                raise errors.UnavailableError(
                    f"{daemon} has been silent for {self._silent:.0f} s; is it frozen?",
                    Scope.LOCAL_DAEMON,
                )
        grace = self._grace if self._silent < _ANSWERING_SECONDS else 0
        left = self._timeout + grace - self._waited
        if left <= 0:
            raise errors.DeadlineExceededError(
                f"{daemon} did not answer for {self._timeout:g} s", Scope.LOCAL_DAEMON
            )
        started = time.monotonic()
        outcome = sleep(min(left, _SLICE_SECONDS))
        spent = min(time.monotonic() - started, _LONGEST_SLICE_SECONDS)
        self._waited += spent
        self._silent += spent
        return outcome

    def wants_sign_of_life(self) -> bool:
        is_nearly_due = self._waited + _GRACE_SECONDS > self._timeout
        return self._silent >= (_SLICE_SECONDS if is_nearly_due else _ANSWERING_SECONDS)

    def note_life(self) -> None:
        self._silent = 0

    def note_absence(self) -> None:
        """It is a new one, with time of its own, if the daemon had been back for a while."""
        if self._present() >= _BACK_SECONDS:
            self._failures = 0

    def note_progress(self, is_lasting: bool) -> None:
        """Progress that a failure would undo earns no new time for retries."""
        self._waited = self._silent = 0
        if is_lasting:
            self._failures = 0

    def _present(self) -> float:
        return time.monotonic() - self._attempted_at - self._silent
