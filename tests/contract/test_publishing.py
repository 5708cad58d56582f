import socket

import pytest

from tests.contract.driver import Code, Scope
from tests.contract.support import LARGE, fails, noise, restart, stored_outputs


def test_atomic_so_an_output_that_is_closed_leaves_nothing(connect, daemon, window, eventually):
    client = connect(daemon, window=window)
    writer = client.start(0)
    writer.write(0, LARGE)
    writer.close()
    eventually(lambda: daemon.json("status")["open"]["publishes"] == 0)
    assert client.fetch([client.publish(0, [b"second"])]).read() == [b"second"]


def test_winner_comes_with_the_error(client):
    late = client.start(0)
    late.write(0, b"late")
    first = client.publish(0, [b"first", b"attempt"])
    with fails(Code.ALREADY_EXISTS, Scope.REQUEST) as lost:
        late.commit()
    assert lost.value.winner == first


@pytest.mark.parametrize("block", [b"small", LARGE], ids=["small", "large"])
def test_token_repeats_a_commit_whose_answer_is_lost(
    connect, daemon, relay, background, eventually, block
):
    client = connect(relay)
    client.publish(0, [b"before"])
    writer = client.start(1)
    writer.write(0, block)
    relay.links[-1].lose_answers()
    commit = background(writer.commit)
    eventually(lambda: stored_outputs(daemon) == 2)
    relay.links[-1].cut()
    assert client.fetch([commit.result()]).read() == [block]


def test_token_knows_a_commit_that_lands_late(connect, daemon, relay, gate, background, eventually):
    client, block = connect(relay, window=0), noise(100_000)
    publish = background(client.publish, 0, [gate, block])
    with gate.reached_by(publish, stays=True):
        link = relay.links[-1]
        held = link.hold_requests()
    eventually(lambda: block[-8:] in held)
    link.lose_answers()
    link.client.shutdown(socket.SHUT_WR)
    with gate.reached_by(publish):
        link.daemon.sendall(up_to_any_reset(held))
        eventually(lambda: stored_outputs(daemon) == 1)
    assert client.fetch([publish.result()], range(1, 2)).read() == [block]


def up_to_any_reset(frames):
    """A client may cancel its calls as it leaves, with HTTP/2's RST_STREAM or GOAWAY."""
    end = 0
    while end < len(frames) and frames[end + 3] not in (3, 7):
        end += 9 + int.from_bytes(frames[end : end + 3])
    return frames[:end]


def test_restart_starts_a_whole_output_again(connect, daemon, window, gate, background):
    client = connect(daemon, window=window)
    publish = background(client.publish, 0, [LARGE, gate, noise(300_000)])
    with gate.reached_by(publish):
        restart(daemon)
    assert client.fetch([publish.result()], range(3)).read() == [LARGE, b"", noise(300_000)]


def test_restart_spares_a_small_output_in_a_kept_region(client, daemon):
    client.publish(0, [b"before"])
    writer = client.start(1)
    writer.write(0, noise(200_000))
    restart(daemon)
    assert client.fetch([writer.commit()]).read() == [noise(200_000)]


def test_restart_aborts_an_output_that_is_streamed(client, daemon):
    writing, committing = client.start(0), client.start(1)
    for writer in (writing, committing):
        writer.write(0, LARGE)
    restart(daemon)
    with fails(Code.ABORTED, Scope.LOCAL_DAEMON):
        writing.write(0, LARGE)
    with fails(Code.ABORTED, Scope.LOCAL_DAEMON):
        committing.commit()
    assert stored_outputs(daemon) == 0


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_removed_shuffle_stays_removed(client, daemon, gate, background, restarts):
    client.publish(0, [b"old"])
    empty, small = client.start(1), client.start(2)
    small.write(0, b"small")
    whole = background(client.publish, 3, [LARGE, gate, LARGE])
    with gate.reached_by(whole):
        client.remove()
        if restarts:
            restart(daemon)
    for finish in (whole.result, empty.commit, small.commit):
        with fails(Code.ABORTED, Scope.REQUEST):
            finish()
    assert stored_outputs(daemon) == 0
    assert client.fetch([client.publish(1, [b"new"])]).read() == [b"new"]
