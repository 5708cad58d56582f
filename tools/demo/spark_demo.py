"""Runs one Spark job on two workers, with Spark's own shuffle and through two daemons."""

import argparse
import sys
from pathlib import Path

from tools.cluster import CommandError, scratch_directory
from tools.spark.app import PLUGIN
from tools.spark.comparison import side_by_side, timed
from tools.spark.distribution import NEWEST, Spark

MAPS, PARTITIONS, MEGABYTES = 200, 200, 200


def compare(work: Path) -> int:
    print(f"Starting Spark {NEWEST}, with two workers and two daemons.", flush=True)
    variants = {"Spark's own shuffle": {}, "shuffled": PLUGIN}
    with side_by_side(work, Spark(NEWEST), variants) as (apps, daemons):
        print(
            f"Repartitioning {MEGABYTES} MB from {MAPS} maps into {PARTITIONS} partitions."
            " The second run of each counts.",
            flush=True,
        )
        results = []
        for name, app in apps.items():
            timed(app, "repartition", MAPS, PARTITIONS, MEGABYTES)
            seconds, digests = timed(app, "repartition", MAPS, PARTITIONS, MEGABYTES)
            print(f"  {name:<22}{seconds:>6.1f} s", flush=True)
            results.append((seconds, digests))
        crossed = sum(daemon.json("status")["traffic"]["served_bytes"] for daemon in daemons)
    (theirs, their_digests), (ours, our_digests) = results
    if our_digests != their_digests:
        print("demo: the two results differ", file=sys.stderr)
        return 1
    print(f"The rows are the same, and shuffled was {theirs / ours:.1f} times as fast.")
    print(f"{crossed / 1e6:.0f} MB crossed between the daemons in its two runs.")
    return 0


def main() -> int:
    argparse.ArgumentParser(prog="./dev demo spark", description=__doc__).parse_args()
    try:
        with scratch_directory() as work:
            return compare(work)
    except KeyboardInterrupt:
        return 130
    except CommandError as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
