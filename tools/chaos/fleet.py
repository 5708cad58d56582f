"""The processes of a run, and what can be done to them."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tools.chaos.contents import MIB
from tools.chaos.ledger import Ledger
from tools.chaos.schedule import PEER_TIMEOUT_SECONDS, Step
from tools.cluster import ROOT, Daemon, uninterrupted

NODES, CLIENTS, GPUS = 3, 6, 2
MEMORY_BYTES = 256 * MIB
_SETTINGS = [
    f"memory={MEMORY_BYTES}",
    f"peers.timeout={PEER_TIMEOUT_SECONDS}s",
    "peers.idle_timeout=1s",
    "stop_with_parent=true",
]
_LOG_TAIL_BYTES = 4000


class Fleet:
    """`stack` ends every process."""

    def __init__(self, stack: ExitStack, directory: Path, seed: int, flags: Sequence[str]) -> None:
        self.stack = stack
        self._seed = seed
        self._ledger_path = directory / "ledger"
        self.ledger = Ledger(self._ledger_path)
        self.daemons: list[Daemon] = []
        self.clients: dict[int, subprocess.Popen[bytes]] = {}
        self._numbers: dict[int, int] = {}
        self._down: set[int] = set()
        stack.callback(self._kill_all)
        common = [word for setting in _SETTINGS for word in ("--set", setting)]
        common += ["--resource", "gpu=" + ",".join(map(str, range(GPUS))), *flags]
        for node in range(NODES):
            with uninterrupted():
                self.daemons.append(Daemon(directory / f"node{node}", *common))

    def start_client(self, slot: int) -> None:
        number = self._numbers[slot] = max(self._numbers.values(), default=-1) + 1
        node = slot % NODES
        words = [self._ledger_path, os.getpid(), self._seed, number, node]
        words += [self.daemons[node].socket, *(daemon.address for daemon in self.daemons)]
        with uninterrupted():
            # In a session of its own, so that it does not take Ctrl-C for a failure.
            self.clients[slot] = subprocess.Popen(
                [sys.executable, "-m", "tools.chaos.load", *map(str, words)],
                cwd=ROOT,
                start_new_session=True,
            )

    def kill_client(self, slot: int) -> None:
        self.ledger.note("ending", client=self._numbers[slot])
        client = self.clients[slot]
        if client.poll() is not None:
            self.ledger.violation("unexpected error", f"a client exited with {client.returncode}")
        client.kill()
        client.wait()
        del self.clients[slot]

    def end_load(self) -> None:
        for slot in list(self.clients):
            self.kill_client(slot)

    def take(self, step: Step) -> None:
        if step.fault:
            self.ledger.count("daemon faults")
            self.ledger.count(f"daemon faults: {step.fault}")
        match step.action:
            case "kill":
                self.stop(step.target, signal.SIGKILL)
            case "stop":
                self.stop(step.target, signal.SIGTERM)
            case "start":
                self.start(step.target)
            case "freeze":
                self.daemons[step.target].process.send_signal(signal.SIGSTOP)
            case "thaw":
                self.daemons[step.target].process.send_signal(signal.SIGCONT)
            case "kill client":
                self.ledger.count("clients killed")
                self.kill_client(step.target)
                self.start_client(step.target)

    def stop(self, node: int, how: signal.Signals) -> None:
        had_ended = self.daemons[node].process.poll() is not None
        status = self.daemons[node].stop(how)
        self._down.add(node)
        if had_ended or status != (0 if how == signal.SIGTERM else -how):
            self._report_death(node, "by itself" if had_ended else f"after {how.name}")

    def start(self, node: int) -> None:
        self.daemons[node].start()
        self._down.remove(node)

    def restart_the_dead(self) -> None:
        for node, daemon in enumerate(self.daemons):
            if node not in self._down and daemon.process.poll() is not None:
                self._report_death(node, "by itself")
                daemon.start()

    def _report_death(self, node: int, when: str) -> None:
        daemon = self.daemons[node]
        said = daemon.log.read_text(errors="replace")[-_LOG_TAIL_BYTES:]
        status = daemon.process.returncode
        self.ledger.violation("daemon died", f"node {node} ended {when} with {status}:\n{said}")

    def _kill_all(self) -> None:
        for process in [*self.clients.values(), *(daemon.process for daemon in self.daemons)]:
            process.kill()
            process.wait()
