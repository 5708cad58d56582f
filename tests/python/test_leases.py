"""Leases as context managers."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import shuffled_client


@pytest.fixture
def daemon(start):
    return start("--resource", "gpu=0", "--resource", "nic=lo", "--permits", "my-permit=2")


def table(daemon):
    listed = daemon.json("lease", "list")
    return len(listed["leases"]), len(listed["waiters"])


def test_a_lease_lasts_for_its_block(daemon, client):
    with client.lease(gpu=0.5, nic=1) as lease, client.lease({"my-permit": 2}, gpu=0.5):
        assert [(device.id, device.amount) for device in lease.devices] == [
            ("0", "0.5"),
            ("lo", "1"),
        ]
        assert lease.environment["CUDA_VISIBLE_DEVICES"] == "0"
        with pytest.raises(shuffled_client.ResourceExhaustedError):
            client.lease(gpu=0.1, timeout=0)
        with pytest.raises(shuffled_client.DeadlineExceededError):
            client.lease(nic=1, timeout=0.1)
        client.close()
    assert table(daemon) == (0, 0)


def test_thirds_fill_a_device(client):
    with (
        client.lease(gpu=1 / 3),
        client.lease(gpu=1 / 3),
        client.lease(gpu=1 / 3, timeout=0) as last,
    ):
        assert last.devices[0].amount == "1/3"


@pytest.mark.parametrize(
    ("wants", "kind"),
    [
        ({"gpu": -1}, shuffled_client.InvalidArgumentError),
        ({"gpu": 2}, shuffled_client.FailedPreconditionError),
        ({"fpga": 1}, shuffled_client.NotFoundError),
    ],
)
def test_what_can_never_be_granted_is_refused(client, wants, kind):
    with pytest.raises(kind, match=next(iter(wants))):
        client.lease(wants)


def test_a_holder_and_a_waiter_outlast_a_restart(daemon, client, eventually):
    with ThreadPoolExecutor(1) as pool:
        with client.lease(gpu=1):
            waiter = pool.submit(client.lease, gpu=1)
            eventually(lambda: table(daemon) == (1, 1))
            daemon.stop(signal.SIGKILL)
            daemon.start()
            eventually(lambda: table(daemon) == (1, 1))
        waiter.result(30).release()
    assert table(daemon) == (0, 0)


def test_ctrl_c_gives_up_the_place_in_the_queue(daemon, client, eventually):
    with client.lease(gpu=1):
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            client.lease(gpu=1)
        eventually(lambda: table(daemon) == (1, 0))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_holds_its_own_leases_only(daemon, client, eventually):
    def child():
        lease.release()
        client.lease(nic=1)

    with client.lease(gpu=1) as lease:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0
        eventually(lambda: table(daemon) == (1, 0))
        assert daemon.json("lease", "list")["leases"][0]["pid"] == os.getpid()
