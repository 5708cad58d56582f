"""Runs three daemons under load and seeded faults, and checks that they keep their promises."""

import argparse
import random
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack

from shuffled_client import ShuffledError
from tools.chaos import checks, plants, schedule
from tools.chaos.contents import MIB, Contents
from tools.chaos.fleet import CLIENTS, MEMORY_BYTES, NODES, Fleet
from tools.chaos.ledger import Ledger
from tools.chaos.usage import usage_of
from tools.cluster import CommandError, scratch_directory

# The send buffers are set aside at the start, but become resident only when they are used. The rest
# is for thread stacks, UCX's pools, and what malloc keeps of freed batches.
_RSS_ALLOWANCE_MIB = MEMORY_BYTES // 8 // MIB + 32
_WARM_UP_SECONDS = 60
_SHOWN_OF_EACH_KIND = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.chaos", description=__doc__)
    option = parser.add_argument
    option("--seconds", type=float, default=60, help="how long the load lasts (60)")
    option("--seed", type=int, default=random.randrange(2**32), help="(random)")
    option("--faults", type=int, help="how many daemon faults (one for every two seconds)")
    option("--plant", choices=[*plants.AT_THE_START, *plants.AT_THE_END], help="to fail a check")
    option("--flag", action="append", default=[], help="a word for each daemon, as --flag=WORD")
    option("--patience", type=float, default=30, help="seconds to return to idle levels (30)")
    option(
        "--rss-allowance",
        type=int,
        default=_RSS_ALLOWANCE_MIB,
        metavar="MIB",
        help="memory that may stay resident (%(default)s); a sanitizer needs far more",
    )
    return parser.parse_args()


def apply_faults(fleet: Fleet, steps: list[schedule.Step], seconds: float) -> None:
    started = time.monotonic()

    def watch_until(at: float) -> None:
        while (left := started + at - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
            fleet.restart_the_dead()

    for step in steps:
        watch_until(step.at)
        fleet.take(step)
    watch_until(seconds)


def await_load(ledger: Ledger) -> None:
    """So that a slow start does not use up a short run."""
    deadline = time.monotonic() + _WARM_UP_SECONDS
    while not ledger.counts["outputs published"] and time.monotonic() < deadline:
        time.sleep(0.05)
        ledger.catch_up()


def run(fleet: Fleet, arguments: argparse.Namespace) -> None:
    seconds, seed = arguments.seconds, arguments.seed
    faults = int(seconds / 2) if arguments.faults is None else arguments.faults
    idle = [usage_of(daemon) for daemon in fleet.daemons]
    for slot in range(CLIENTS):
        fleet.start_client(slot)
    if plant := plants.AT_THE_START.get(arguments.plant):
        plant(fleet)
    else:
        await_load(fleet.ledger)
    apply_faults(fleet, schedule.plan(seed, seconds, faults, NODES, CLIENTS), seconds)
    if plant := plants.AT_THE_END.get(arguments.plant):
        plant(fleet)
    fleet.end_load()
    fleet.restart_the_dead()

    checks.check_progress(fleet.ledger, seconds)
    checks.check_outputs(fleet, Contents(seed))
    checks.check_return_to_idle(fleet, idle, arguments.rss_allowance * MIB, arguments.patience)
    for node in range(NODES):
        fleet.stop(node, signal.SIGTERM)


def report(ledger: Ledger) -> None:
    for name, count in sorted(ledger.counts.items()):
        print(f"{count:>16,}  {name}")
    seen: Counter[str] = Counter()
    for kind, detail in ledger.violations:
        seen[kind] += 1
        if seen[kind] <= _SHOWN_OF_EACH_KIND:
            print(f"VIOLATION {kind}: {detail}")
    print(f"FAILED: {dict(seen)}" if seen else "passed")


def main() -> int:
    arguments = parse_arguments()
    print(f"seed {arguments.seed}", flush=True)
    with scratch_directory() as directory, ExitStack() as stack:
        fleet = Fleet(stack, directory, arguments.seed, arguments.flag)
        try:
            run(fleet, arguments)
        except (CommandError, ShuffledError, OSError) as error:
            fleet.ledger.violation("run cut short", repr(error))
        finally:
            fleet.ledger.catch_up()
    report(fleet.ledger)
    return 1 if fleet.ledger.violations else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
