"""What follows when the client's own check of a checksum fails."""

import os
import pickle
from dataclasses import replace

import pytest

import shuffled_client
from shuffled_client import Scope

BLOCKS = [os.urandom(1000), b"", os.urandom(2000), os.urandom(9_000_000)]


def flip_stored_bit(daemon, block):
    """Returns a function that flips it back."""
    (segment,) = (daemon.data / "segments").iterdir()
    offset = segment.read_bytes().index(block[-32:])

    def flip():
        with segment.open("r+b", buffering=0) as file:
            (stored,) = os.pread(file.fileno(), 1, offset)
            os.pwrite(file.fileno(), bytes([stored ^ 1]), offset)

    flip()
    return flip


@pytest.mark.parametrize("window_size", [None, 0])
def test_both_daemons_log_damage_under_the_errors_id(
    start, daemon, shuffle, eventually, window_size
):
    output = shuffle.publish(3, BLOCKS)
    flip_stored_bit(daemon, BLOCKS[3])
    reader = start()
    with (
        shuffled_client.connect(reader.socket, window_size=window_size) as client,
        pytest.raises(shuffled_client.DataLossError) as caught,
    ):
        list(client.app("etl").shuffle(0).fetch([output], range(4)))
    lost = caught.value
    assert (lost.scope, lost.map_id, lost.location) == (Scope.OUTPUT, 3, output.location)
    assert lost.id
    assert pickle.loads(pickle.dumps(lost)).id == lost.id
    eventually(lambda: lost.id in reader.log.read_text())
    eventually(lambda: lost.id in daemon.log.read_text())


def test_a_mismatch_that_passes_costs_no_block_and_repeats_none(daemon, shuffle):
    output = shuffle.publish(0, BLOCKS)
    mend = flip_stored_bit(daemon, BLOCKS[2])
    fetch = shuffle.fetch([output], range(4))
    first = next(fetch)
    # The damaged copy is in the window by now, in the batch of the first block.
    mend()
    assert [block.data for block in (first, *fetch)] == BLOCKS


@pytest.mark.parametrize("names_commit", [True, False])
def test_a_mismatch_does_not_join_two_attempts(daemon, shuffle, names_commit):
    output = shuffle.publish(0, BLOCKS[:3])
    output = output if names_commit else replace(output, commit_id=0)
    flip_stored_bit(daemon, BLOCKS[2])
    fetch = shuffle.fetch([output], range(3))
    assert next(fetch).data == BLOCKS[0]
    shuffle.remove()
    shuffle.publish(0, [b"another", b"attempt's", b"blocks"])
    kind = shuffled_client.NotFoundError if names_commit else shuffled_client.DataLossError
    with pytest.raises(kind, match="map 0"):
        next(fetch)


def test_a_second_mismatch_is_raised(shuffle, monkeypatch):
    output = shuffle.publish(0, [b"good on disk"])
    checked = []
    monkeypatch.setattr("shuffled_client._fetcher.crc32c", checked.append)
    with pytest.raises(shuffled_client.DataLossError, match="does not match") as lost:
        list(shuffle.fetch([output], 0))
    assert checked == [b"good on disk"] * 2
    assert lost.value.id == ""
