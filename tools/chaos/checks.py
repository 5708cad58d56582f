"""What must hold once the faults and the load have ended."""

import time
from collections.abc import Iterator, Sequence

import shuffled_client
from tools.chaos.contents import MIB, Contents
from tools.chaos.fleet import NODES, Fleet
from tools.chaos.ledger import Ledger
from tools.chaos.load import APP
from tools.chaos.reading import read_back
from tools.chaos.usage import Usage, usage_of

# For each second of the run. Two busy cores do over ten times as much.
_LEAST_RATES = {
    "outputs published": 2,
    "local fetches": 0.1,
    "remote fetches": 1,
    "fetches dropped halfway": 0.3,
    "leases granted": 0.2,
    "shuffles removed": 0.05,
}


def check_progress(ledger: Ledger, seconds: float) -> None:
    """A run in which everything fails would pass all other checks."""
    ledger.catch_up()
    for name, rate in _LEAST_RATES.items():
        if ledger.counts[name] < (least := int(rate * seconds)):
            ledger.violation("too little work", f"{ledger.counts[name]} {name}, not {least}")


def check_outputs(fleet: Fleet, contents: Contents) -> None:
    """Reads back all that was acknowledged and not removed. No fault excuses a failure now."""
    ledger = fleet.ledger
    ledger.catch_up()
    for shuffle, outputs in list(ledger.outputs.items()):
        with shuffled_client.connect(fleet.daemons[shuffle % NODES].socket) as client:
            try:
                if read_back(
                    ledger, contents, client.app(APP).shuffle(shuffle), outputs, timeout=30
                ):
                    ledger.count("outputs verified at the end", len(outputs))
            except shuffled_client.ShuffledError as error:
                ledger.violation("lost output", f"shuffle {shuffle}: {error!r}")


def check_return_to_idle(
    fleet: Fleet, idle: Sequence[Usage], rss_allowance: int, patience: float
) -> None:
    for daemon in fleet.daemons:
        with shuffled_client.connect(daemon.socket) as client:
            client.app(APP).remove()
    deadline = time.monotonic() + patience
    while True:
        time.sleep(0.2)
        pairs = list(zip(idle, map(usage_of, fleet.daemons), strict=True))
        leaks = [
            (kind, f"node {node}: {detail}")
            for node, (before, after) in enumerate(pairs)
            for kind, detail in _leaks(before, after, rss_allowance)
        ]
        if not leaks or time.monotonic() > deadline:
            break
    growth = max(after.resident_bytes - before.resident_bytes for before, after in pairs)
    fleet.ledger.count("most MiB resident above idle, at the end", growth // MIB)
    for leak in leaks:
        fleet.ledger.violation(*leak)


def _leaks(idle: Usage, now: Usage, rss_allowance: int) -> Iterator[tuple[str, str]]:
    for kind, before, after, allowance in [
        ("budget", idle.budget_bytes, now.budget_bytes, 0),
        ("resident memory", idle.resident_bytes, now.resident_bytes, rss_allowance),
        ("descriptors", idle.descriptors, now.descriptors, 0),
        ("leases", idle.leases, now.leases, 0),
    ]:
        if after > before + allowance:
            yield f"leaked {kind}", f"{after}, and {before} when idle"
    if left := now.files - idle.files:
        yield "leaked files", ", ".join(sorted(left))
