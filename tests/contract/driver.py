"""The scenarios' side of a driver: a program in drivers/ that makes one language's client calls.

A driver reads lines of `ID VERB WORD...`, runs each on a thread of its own, and keeps what it makes
under the ID. It answers `ID ok [OUTPUT]` or `ID error CODE SCOPE ADDRESS MAP ID WINNER MESSAGE`,
with `-` for what is unset. Bytes travel in files, and times are in milliseconds. All is in shuffle
0. A driver never waits, retries or checks by itself.
"""

import enum
import itertools
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

Code = enum.IntEnum(
    "Code",
    "CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS "
    "PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED "
    "INTERNAL UNAVAILABLE DATA_LOSS",
)
Scope = enum.IntEnum("Scope", "REQUEST LOCAL_DAEMON LOCATION OUTPUT")

LONGEST_CALL_SECONDS = 60


class Output(NamedTuple):
    address: str
    node_id: str
    generation: int
    map_id: int
    partition_count: int
    size: int
    commit_id: int

    @classmethod
    def parse(cls, text):
        address, node_id, *numbers = text.split(",")
        return cls(address, node_id, *map(int, numbers))

    def __str__(self):
        return ",".join(map(str, self))


class CallError(Exception):
    def __init__(self, text):
        super().__init__(text)
        code, scope, *words = (None if word == "-" else word for word in text.split(" ", 6))
        self.kind = (Code(int(code)), Scope(int(scope)))
        self.address, map_id, self.id, winner, self.message = words
        self.map_id = map_id and int(map_id)
        self.winner = winner and Output.parse(winner)


class Driver:
    def __init__(self, command):
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self._ids = itertools.count()
        self._answers = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, *words):
        """Returns the ID and the answer's text."""
        with self._lock:
            number = str(next(self._ids))
            answer = self._answers[number] = Future()
            self.process.stdin.write(" ".join(map(str, [number, *words])) + "\n")
        outcome, _, text = answer.result(LONGEST_CALL_SECONDS).partition(" ")
        assert outcome in ("ok", "error"), text
        if outcome == "error":
            raise CallError(text)
        return number, text

    def close(self):
        with self.process:
            self.process.kill()

    def _listen(self):
        with suppress(ValueError):
            for line in self.process.stdout:
                number, _, text = line.rstrip("\n").partition(" ")
                self._answers.pop(number).set_result(text)
        for answer in list(self._answers.values()):
            answer.set_result("died the driver has ended")
