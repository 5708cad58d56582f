"""What all processes of a run did, in one order.

It is a file of JSON lines, each appended by one write, so it outlives a killed client. A claim is
noted after it is granted and before it is given up, so the ledger never shows more than was true.
"""

import json
import os
from collections import Counter, defaultdict
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from shuffled_client import Lease, Location, Output
from tools.chaos.contents import MIB

_SHUFFLE_BYTES = 16 * MIB


class Claim(NamedTuple):
    client: int
    node: int
    device: str
    amount: Fraction


class Ledger:
    """The attributes reflect the file as of the last `catch_up`."""

    def __init__(self, path: Path) -> None:
        self._appender = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._reader = path.open("rb")
        self._unfinished = b""
        self.offered_bytes = 0
        self._claims: dict[str, list[Claim]] = {}
        self._ended: set[int] = set()
        self.counts: Counter[str] = Counter()
        self.violations: list[tuple[str, str]] = []
        # The acknowledged outputs of the shuffles that nobody has begun to remove.
        self.outputs: defaultdict[int, list[Output]] = defaultdict(list)
        self.doomed: set[int] = set()
        # The most that each shuffle can have on disk.
        self.stored: Counter[int] = Counter()

    def note(self, event: str, **fields: Any) -> None:
        # The leading line feed cuts off a line that a kill left half written.
        os.write(self._appender, f"\n{json.dumps([event, fields])}\n".encode())

    def count(self, name: str, amount: int = 1) -> None:
        self.note("count", name=name, amount=amount)

    def violation(self, kind: str, detail: str) -> None:
        self.note("violation", kind=kind, detail=detail)

    def granted(self, client: int, node: int, lease: Lease) -> None:
        devices = {device.id: device.amount for device in lease.devices}
        self.note("granted", client=client, node=node, lease=lease.id, devices=devices)

    def newest_shuffle(self) -> int:
        return self.offered_bytes // _SHUFFLE_BYTES

    def catch_up(self) -> None:
        *lines, self._unfinished = (self._unfinished + self._reader.read()).split(b"\n")
        for line in lines:
            if line.endswith(b"}]"):
                event, fields = json.loads(line)
                getattr(self, f"_on_{event}")(**fields)

    def _on_count(self, name: str, amount: int) -> None:
        self.counts[name] += amount

    def _on_violation(self, kind: str, detail: str) -> None:
        self.violations.append((kind, detail))

    def _on_publishing(self, shuffle: int, size: int) -> None:
        self.offered_bytes += size
        self.stored[shuffle] += size

    def _on_published(self, shuffle: int, location: dict[str, Any], **output: Any) -> None:
        self.counts["outputs published"] += 1
        self.counts["bytes published"] += output["size"]
        if shuffle not in self.doomed:
            self.outputs[shuffle].append(Output(Location(**location), **output))
        elif shuffle not in self.stored:
            # It began after the removal, and so brought the shuffle back.
            self.stored[shuffle] = output["size"]

    def _on_removing(self, shuffle: int) -> None:
        self.doomed.add(shuffle)
        self.outputs.pop(shuffle, None)

    def _on_removed(self, shuffle: int) -> None:
        self.counts["shuffles removed"] += 1
        self.stored.pop(shuffle, None)

    def _on_granted(self, client: int, node: int, lease: str, devices: dict[str, str]) -> None:
        self.counts["leases granted"] += 1
        if client in self._ended:
            return
        self._claims[lease] = [
            Claim(client, node, device, Fraction(amount)) for device, amount in devices.items()
        ]
        for device in devices:
            amounts = {
                holder: claim.amount
                for holder, claims in self._claims.items()
                for claim in claims
                if (claim.node, claim.device) == (node, device)
            }
            if sum(amounts.values()) > 1:
                held = ", ".join(f"{amount} by {holder}" for holder, amount in amounts.items())
                self._on_violation("capacity", f"GPU {device} of node {node} is held {held}")

    def _on_releasing(self, lease: str) -> None:
        self._claims.pop(lease, None)

    def _on_ending(self, client: int) -> None:
        self._ended.add(client)
        self._claims = {
            lease: claims for lease, claims in self._claims.items() if claims[0].client != client
        }
