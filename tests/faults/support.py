"""Data that can be checked, and work that goes on beside a test."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tools.chaos.usage import resident_bytes

KIB, MIB = 2**10, 2**20


def noise(name, size):
    return random.Random(name).randbytes(size)


def read(shuffle, outputs, partition=0, **options):
    return [block.data for block in shuffle.fetch(outputs, partition, **options)]


def reads_as(shuffle, outputs, blocks, **options):
    """Keeps pytest from printing the difference of megabytes."""
    return read(shuffle, outputs, **options) == blocks


@contextmanager
def repeating(*steps):
    """Runs each step over and over in a thread, and once more at the end. Raises its failure."""
    has_ended = threading.Event()

    def repeat(step):
        while not has_ended.is_set():
            step()
        step()

    with ThreadPoolExecutor(len(steps)) as pool:
        runs = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            has_ended.set()
        for run in runs:
            run.result()


@contextmanager
def resident_growth(*daemons):
    """Yields a list that ends up with the most that each daemon's memory grew by."""
    idle = [resident_bytes(daemon) for daemon in daemons]
    growth = [0] * len(daemons)

    def sample():
        for node, daemon in enumerate(daemons):
            growth[node] = max(growth[node], resident_bytes(daemon) - idle[node])
        time.sleep(0.01)

    with repeating(sample):
        yield growth
