"""Sorts the lines of text files by shuffling them across three local daemons."""

import argparse
import hashlib
import random
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from tools.cluster import ROOT, CommandError, Daemon, cluster, run, scratch_directory, uninterrupted

NODES = 3
MAPS = 6
REDUCERS = 6
DEFAULT_BYTES = 100_000_000
CHUNK_BYTES = 256 * 1024
WORKER = ROOT / "bazel-bin" / "tools" / "demo" / "sort_worker"


def default_files() -> Iterator[Path]:
    total = 0
    for path in sorted((ROOT / ".env" / "include").rglob("*")):
        if total < DEFAULT_BYTES and path.suffix in {".h", ".hpp", ".ipp"} and path.is_file():
            total += path.stat().st_size
            yield path


def deal_lines(files: Iterable[Path], inputs: Sequence[Path]) -> list[bytes]:
    """Spreads the files' lines over the maps' inputs, and returns a sample of them."""
    sample: list[bytes] = []
    dice = random.Random(0)
    with ExitStack() as stack:
        outputs = [stack.enter_context(path.open("wb")) for path in inputs]
        for path in files:
            with path.open("rb") as file:
                while lines := file.readlines(CHUNK_BYTES):
                    # Like sort, end a last line that has no newline.
                    lines[-1] = lines[-1].removesuffix(b"\n") + b"\n"
                    min(outputs, key=lambda output: output.tell()).writelines(lines)
                    sample += dice.sample(lines, 1 + len(lines) // 500)
    return sorted(line[:-1] for line in sample)


def run_stage(commands: Sequence[Sequence[object]]) -> float:
    """Runs tasks side by side, and returns the seconds that they spent shuffling."""
    with ExitStack() as stack:
        tasks = []
        for command in commands:
            words = [str(word) for word in (WORKER, *command)]
            with uninterrupted():
                task = subprocess.Popen(
                    words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
                )
                tasks.append(stack.enter_context(task))
                stack.callback(task.kill)
        started = meet(tasks)
        seconds = meet(tasks) - started
        if any(task.wait() != 0 for task in tasks):
            raise CommandError("a worker failed")
    return seconds


def meet(tasks: Sequence[subprocess.Popen[bytes]]) -> float:
    """Waits for every task to report, and lets them all go on. Returns when that was."""
    if not all(task.stdout and task.stdout.readline() for task in tasks):
        raise CommandError("a worker failed")
    now = time.monotonic()
    for task in tasks:
        assert task.stdin
        task.stdin.write(b"go\n")
    return now


def digest(paths: Iterable[Path]) -> bytes:
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                total.update(chunk)
    return total.digest()


def describe_transport(daemons: Sequence[Daemon]) -> str:
    remote = sum(daemon.json("status")["traffic"]["fetched_remote_bytes"] for daemon in daemons)
    peers = [peer for daemon in daemons for peer in daemon.json("peers")["peers"]]
    used = [peer for peer in peers if peer["transport"]]
    routes = sorted({f"{peer['transport']} on {peer['device']}" for peer in used})
    return f"{', '.join(routes) or 'none'}; {remote / 1e6:.1f} MB crossed between daemons"


def sort_by_shuffle(files: Sequence[Path], work: Path) -> bool:
    inputs = [work / f"input{task}" for task in range(MAPS)]
    outputs = [work / f"output{task}" for task in range(REDUCERS)]
    sample = deal_lines(files, inputs) or [b""]
    splitters = work / "splitters"
    splitters.write_bytes(
        b"".join(sample[len(sample) * cut // REDUCERS] + b"\n" for cut in range(1, REDUCERS))
    )
    megabytes = sum(path.stat().st_size for path in inputs) / 1e6
    print(f"input      {megabytes:.1f} MB in {len(files)} file{'s' * (len(files) != 1)}")

    with cluster(work, NODES) as daemons:
        print(f"daemons    {', '.join(daemon.address for daemon in daemons)}")
        seconds = run_stage(
            [
                ("map", daemons[task % NODES].socket, task, inputs[task], splitters)
                for task in range(MAPS)
            ]
        )
        print(f"publish    {megabytes / seconds:.0f} MB/s from {MAPS} map processes")
        addresses = [daemons[task % NODES].address for task in range(MAPS)]
        seconds = run_stage(
            [
                ("reduce", daemons[task % NODES].socket, task, outputs[task], *addresses)
                for task in range(REDUCERS)
            ]
        )
        print(
            f"fetch      {megabytes / seconds:.0f} MB/s into {REDUCERS} reduce processes, from cold"
        )
        print(f"transport  {describe_transport(daemons)}")

    run(["env", "LC_ALL=C", "sort", "-T", work, "-o", work / "expected", *inputs])
    return digest(outputs) == digest([work / "expected"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--relative-to", type=Path, default=Path(), help=argparse.SUPPRESS)
    parser.add_argument("files", metavar="FILE", nargs="*", help="default: 100 MB of C++ headers")
    arguments = parser.parse_args()
    files = [arguments.relative_to / name for name in arguments.files] or list(default_files())
    try:
        with scratch_directory() as work:
            is_right = sort_by_shuffle(files, work)
    except KeyboardInterrupt:
        print("demo: interrupted", file=sys.stderr)
        return 130
    except (CommandError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    print(f"result     {'identical to' if is_right else 'DIFFERS FROM'} LC_ALL=C sort")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
