"""Restarts, copies, unusable devices, and RDMA alone. variations.sh compares every byte."""

import operator
import re

import pytest

from tests.rdma.guest import peer_in, run_in_guest

RAILS = 2

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return run_in_guest("variations.sh", tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize(("how", "transport"), [("ucx", "rc_verbs"), ("tcp", "tcp")])
def test_a_restarted_peer_is_reached_by_what_it_now_has(out, how, transport):
    peer = peer_in(out / f"b.peers.{how}")
    assert (peer["transport"], peer["rdma"]) == (transport, how == "ucx")
    assert ("the peer has no RDMA port in use" in peer["rdma_problem"]) == (how == "tcp")


@pytest.mark.parametrize(("start", "end"), [("warm", "large"), ("large", "small")])
def test_a_byte_is_copied_once_and_only_the_window_is_registered(out, start, end):
    before, after = (map(int, (out / f"tally.{when}").read_text().split()) for when in (start, end))
    copied_out, registered_out, copied_in, registered_in = map(operator.sub, after, before)
    # The small blocks are fetched twice.
    size = int((out / "large.bytes").read_text()) if end == "large" else 2 * 4096 * 4096
    print(
        f"{end} blocks: copies {copied_out / size:.3f} at the source, {copied_in / size:.3f} here"
    )
    print(f"registrations: {registered_out} at the source, {registered_in} here")
    # The rest is piece tables and messages.
    assert size <= copied_out < 1.05 * size
    assert copied_in < 0.05 * size
    assert (registered_out, registered_in) == (0, RAILS)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("limited", "the memlock limit is 64.0 MiB, and RDMA pins"),
        ("barred", "RDMA port rxe1:1 cannot be used"),
    ],
)
def test_unusable_rdma_is_named_by_doctor_and_at_start(out, name, fault):
    assert re.search(f"FAULT .*{fault}.*\n +Remedy: ", (out / f"doctor.{name}").read_text())
    assert f"warning {fault}" in (out / f"{name}.log").read_text()


def test_a_rail_uses_the_gid_of_the_listen_address(out):
    peer = peer_in(out / "b.peers.only")
    assert (peer["transport"], peer["rdma"]) == ("rc_verbs", True)


def test_with_rdma_alone_a_cut_link_fails_the_fetch_in_time_and_blames_the_peer(out):
    """That it works again once the link is healed is checked in the guest."""
    said, seconds = (out / "cut.error").read_text(), int((out / "cut.seconds").read_text())
    print(f"after {seconds} s: {said}")
    assert "UNAVAILABLE: peer 10.66.0.1:7733" in said
    assert 0 < int((out / "cut.bytes").read_text()) < 6 * 17_000_000
    # The retry time is 10 s.
    assert seconds < 60
