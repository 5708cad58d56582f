"""What takes a second user, or a file system of its own."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from tools.cluster import BIN, run

ALICE, BOB = 61001, 61002


@pytest.fixture(autouse=True)
def _needs_root():
    assert os.geteuid() == 0, "./dev test root must be run as root"


def as_user(uid, command):
    # The capability lets the user load the programs from root's own checkout and cache.
    capability = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *capability, *command]


def test_one_user_cannot_read_list_or_remove_anothers_app(start, put, get, refused):
    source, reader = start(), start()
    run(as_user(ALICE, source.command(*put(b"alice's"))))
    (app,) = source.json("apps")["apps"]
    assert app["owner_uid"] == ALICE
    remote = reader.command(*get(), "--from", source.address)

    for command in (source.command(*get()), remote, source.command("rm", "--id", app["id"])):
        assert "NOT_FOUND" in refused(as_user(BOB, command))
    assert "NOT_FOUND" in refused(source.command(*get()))
    assert json.loads(run(as_user(BOB, source.command("--json", "apps")))) == {"apps": []}
    run(as_user(BOB, reader.command("rm", "--app", "etl", "--from", source.address)))
    run(as_user(BOB, source.command(*put(b"bob's"))))
    assert run(as_user(ALICE, remote)) == b"alice's"
    assert run(as_user(BOB, remote)) == b"bob's"

    assert "2 apps are named 'etl'" in refused(source.command("rm", "--app", "etl"))
    assert source.json("rm", "--id", app["id"])["bytes_removed"] == len(b"alice's")
    assert source.json("rm", "--app", "etl")["bytes_removed"] == len(b"bob's")


def test_a_secret_replaces_the_uid(daemon, put, get):
    secret = ["env", "SHUFFLED_SECRET=hunter2"]
    run(as_user(ALICE, [*secret, *daemon.command(*put(b"shared"))]))
    assert run(as_user(BOB, [*secret, *daemon.command(*get())])) == b"shared"
    assert run(as_user(ALICE, daemon.command("rm", "--app", "etl"))) == b"found nothing to remove\n"


def test_only_its_owner_or_root_can_end_a_lease(start, refused):
    daemon = start("--permits", "slots=2")
    acquire = daemon.command("--json", "lease", "acquire", "--resource", "slots=1", "--ttl", 600)
    first, second = (json.loads(run(as_user(ALICE, acquire)))["lease_id"] for _ in range(2))
    for verb in ("release", "renew"):
        said = refused(as_user(BOB, daemon.command("lease", verb, first)))
        assert f"PERMISSION_DENIED: lease {first} belongs to uid {ALICE}" in said
    run(as_user(ALICE, daemon.command("lease", "release", first)))
    daemon.ctl("lease", "release", second)


def test_a_lease_follows_a_process_in_another_pid_namespace(start, work, eventually):
    """Two namespaces each have a pid 2, and the daemon's own pid 2 never exits."""
    daemon = start("--permits", "slots=2")
    script = """
        cat "$0" &
        "$@" lease acquire --resource slots=1 --pid $! --label "$0" && exec sleep 600
    """
    isolated = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]

    def labels():
        return sorted(lease["label"] for lease in daemon.json("lease", "list")["leases"])

    with ExitStack() as stack:
        for pipe in (work / "a", work / "b"):
            os.mkfifo(pipe)
            namespace = stack.enter_context(subprocess.Popen([*isolated, pipe, *daemon.command()]))
            stack.callback(namespace.kill)
        eventually(lambda: len(labels()) == 2)
        (work / "b").write_text("")
        eventually(lambda: labels() == [str(work / "a")])


def test_the_sockets_mode_keeps_other_users_out(start, refused):
    daemon = start("--set", "socket_mode=0600")
    assert "PERMISSION_DENIED" in refused(as_user(BOB, daemon.command("status")))


def test_with_no_settings_an_ordinary_user_gets_a_working_daemon():
    # Private /tmp and /var/tmp, so that the defaults touch nothing of the machine's own.
    private = 'cd "$0" && mount -t tmpfs tmp /tmp && mount -t tmpfs tmp /var/tmp && exec "$@"'
    session = """
        ./shuffled & trap 'kill $!' EXIT
        ./shuffle-ctl wait && echo hello | ./shuffle-ctl put --app a --shuffle 0 --map 0 - >&2 &&
            ./shuffle-ctl get --app a --shuffle 0 --partition 0 --maps 0
    """
    user = as_user(ALICE, ["env", "-i", "sh", "-c", session])
    assert run(["unshare", "--mount", "sh", "-c", private, BIN, *user]) == b"hello\n"


@pytest.fixture
def small_disk(work):
    disk = work / "node0" / "data"
    disk.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", disk], check=True)
    yield
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_fails_the_publish_and_nothing_else(small_disk, start, put, get, refused):
    daemon = start()
    daemon.ctl(*put(b"kept"))
    error = refused(daemon.command(*put(bytes(8 * 2**20), map_id=1)))
    assert "RESOURCE_EXHAUSTED" in error
    assert "No space left on device" in error
    daemon.ctl(*put(bytes(2**20), map_id=1))
    assert daemon.ctl(*get(maps="0-1")) == b"kept" + bytes(2**20)
