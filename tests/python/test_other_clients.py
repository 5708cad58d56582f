"""Blocks pass between the Python, Java and C++ clients, and between nodes."""

import os
from pathlib import Path

from shuffled_client import Location, Output
from tools.cache import TOOLCHAIN
from tools.cluster import run
from tools.spark.distribution import NEWEST, Spark

BLOCKS = [b"first", b"", os.urandom(70_000), os.urandom(20_000_000)]


def read_map(shuffle, daemon, map_id):
    output = Output(Location(daemon.address), map_id, len(BLOCKS), 0)
    return [block.data for block in shuffle.fetch([output], range(len(BLOCKS)))]


def test_cpp_reads_and_writes(shuffle, daemon, start, put, get):
    far = start()
    shuffle.publish(0, BLOCKS)
    assert [far.ctl(*get(number), "--from", daemon.address) for number in range(4)] == BLOCKS
    far.ctl(*put(*BLOCKS, map_id=1))
    assert read_map(shuffle, far, 1) == BLOCKS


def test_java_reads_and_writes(shuffle, daemon, start, monkeypatch):
    far = start()
    shuffle.publish(0, BLOCKS)
    monkeypatch.setenv("SHUFFLED_SOCKET", str(far.socket))
    # The plugin's jar holds the client with all that it needs.
    java = [TOOLCHAIN / "bin" / "java", "-cp", Spark(NEWEST).plugin_jar]
    run([*java, Path(__file__).parent / "java" / "Reverse.java", daemon.address, len(BLOCKS)])
    assert read_map(shuffle, far, 1) == BLOCKS[::-1]
