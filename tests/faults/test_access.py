"""Which peers are believed, and what stays secret."""

import re
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tools.certificates import Authority
from tools.cluster import BIN, run

KEY, OTHER_KEY = "1f" * 32, "2e" * 32


@pytest.fixture
def fetch(get):
    return lambda reader, source: reader.command(*get(), "--from", source.address)


@pytest.fixture
def holding(start, put):
    def start_with_data(*flags, **options):
        daemon = start(*flags, **options)
        daemon.ctl(*put(b"private"))
        return daemon

    return start_with_data


@pytest.fixture
def keyed(work):
    def flags_for(name, *keys):
        (work / name).touch(0o600)
        (work / name).write_text("".join(f"{key}\n" for key in keys))
        return ["--set", f"peers.key_file={work / name}"]

    return flags_for


@pytest.fixture
def authority(work):
    return Authority(work / "ours")


@pytest.mark.every_transport
def test_a_peer_outside_the_allowed_subnets_is_neither_served_nor_dialled(
    holding, fetch, refused, transport_flags
):
    wary = holding(*transport_flags, "--set", "peers.allow=127.0.0.2,10.0.0.0/8")
    other = holding(*transport_flags)
    for command in (fetch(other, wary), fetch(wary, other)):
        assert re.search(
            r"PERMISSION_DENIED.*127\.0\.0\.1 is outside.*peers\.allow", refused(command)
        )
    assert "refused a peer at 127.0.0.1" in wary.log.read_text()
    assert other.json("status")["traffic"]["served_bytes"] == 0


def test_the_default_is_the_listen_addresss_subnet():
    printed = run([BIN / "shuffled", "--check-config", "--listen", "127.0.0.1"]).decode()
    assert re.search(r'"allow": \[\s*"127.0.0.1/8"\s*\]', printed)


@pytest.mark.every_transport
def test_only_daemons_with_the_same_key_meet(holding, keyed, work, fetch, refused, transport_flags):
    ours, also_ours = (holding(*transport_flags, *keyed("ours", KEY)) for _ in range(2))
    theirs = holding(*transport_flags, *keyed("theirs", OTHER_KEY))
    assert run(fetch(ours, also_ours)) == b"private"
    remedy = "it does not have the cluster key in {}; give every node a copy of the same file"
    said = refused(fetch(theirs, ours))
    assert re.search("PERMISSION_DENIED.*" + remedy.format(work / "theirs"), said)
    refused(theirs.command("rm", "--app", "etl", "--from", ours.address))
    assert ours.json("status")["stored"]["outputs"] == 1
    assert remedy.format(work / "ours") in ours.log.read_text()
    assert remedy.format(work / "ours") in ours.ctl("doctor").decode()
    assert remedy.format(work / "theirs") in theirs.ctl("doctor").decode()


def test_with_no_settings_a_users_daemons_share_a_key_that_one_copy_passes_on(
    start, holding, work, fetch, refused, eventually
):
    def at_home(name):
        (work / name).mkdir(exist_ok=True)
        return {"wrapper": ["env", f"HOME={work / name}"]}

    here, there = (work / name / ".shuffled" / "cluster.key" for name in ("here", "there"))
    run([*at_home("here")["wrapper"], BIN / "shuffled", "--check-config", "--listen", "lo"])
    start(listen=None, **at_home("here"))
    assert not here.exists()
    source, neighbour, remote = (holding(**at_home(name)) for name in ("here", "here", "there"))
    assert (here.stat().st_mode & 0o777, here.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert run(fetch(neighbour, source)) == b"private"
    assert str(there) in refused(fetch(remote, source))
    shutil.copy(here, there)
    eventually(lambda: succeeds(fetch(remote, source)))


def test_the_port_says_nothing_to_a_client_that_does_not_speak_tls(holding, fetch):
    source = holding()
    with socket.create_connection(source.address.split(":"), 30) as plain:
        plain.sendall(bytes(40))
        with suppress(ConnectionResetError):
            # At most an alert.
            assert len(plain.makefile("rb").read()) <= 7
    assert run(fetch(holding(), source)) == b"private"


def test_a_relay_sees_neither_requests_nor_data(start, put, get):
    source, reader = start(), start()
    source.ctl(*put(b"private" * 100_000))
    seen = []

    def pass_on(origin, target):
        with suppress(OSError):
            while piece := origin.recv(1 << 16):
                seen.append(piece)
                target.sendall(piece)

    with socket.create_server(("127.0.0.1", 0)) as relay, ThreadPoolExecutor(3) as threads:
        relay.settimeout(30)
        fetched = threads.submit(reader.ctl, *get(), "--from", "{}:{}".format(*relay.getsockname()))
        with relay.accept()[0] as near, socket.create_connection(source.address.split(":")) as far:
            threads.submit(pass_on, near, far)
            threads.submit(pass_on, far, near)
            try:
                assert fetched.result() == b"private" * 100_000
            finally:
                near.shutdown(socket.SHUT_RDWR)
                far.shutdown(socket.SHUT_RDWR)
    assert len(b"".join(seen)) > 700_000
    assert not re.search(rb"private|\x0a\x03etl", b"".join(seen))


def succeeds(command):
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.stdout == (b"private" if done.returncode == 0 else b"")
    return done.returncode == 0


def test_a_key_is_changed_without_a_restart(holding, keyed, fetch, eventually):
    source, reader = (
        holding(*keyed("source", KEY)),
        holding(*keyed("reader", OTHER_KEY), "--workers", 1),
    )
    keyed("source", "short")
    eventually(lambda: "line 1 of" in source.log.read_text())
    assert not succeeds(fetch(reader, source))
    keyed("source", KEY, OTHER_KEY)
    eventually(lambda: succeeds(fetch(reader, source)))
    # The connection that is open must not outlast the key that it was made under.
    keyed("source", KEY)
    eventually(lambda: not succeeds(fetch(reader, source)))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "peers.allow=10.0.0.0/33"], "is not a subnet"),
        (["--set", "peers.key_file=/no/key"], "'peers.key_file'.*/no/key"),
        (["--set", "peers.key_file=/etc/passwd"], "is open to other users"),
        (["--set", "admin_group=no-such-group"], "there is no group"),
        (["--set", "tls.key=/some/key"], "needs all of 'tls.certificate'"),
        (["--set", "peers.direct=false"], "no setting 'peers.direct' any more.*remove it"),
        (["--ucx", "TCP_PORT_RANGE=7740-7759"], "the listen port is the only one; remove it"),
        (["--ucx", "TLS=tcp"], "set 'transport' to \"tcp\""),
        (["--transport", "rdma", "--listen", "127.0.0.1"], "loopback has no RDMA"),
    ],
)
def test_a_bad_setting_is_refused(refused, flags, cause):
    assert re.search(cause, refused([BIN / "shuffled", "--check-config", *flags], status=2))


def test_secrets_are_in_no_log_status_setting_or_file(start, keyed, put, get, refused, monkeypatch):
    flags = [*keyed("key", KEY), "--log-level", "debug"]
    source, reader, stranger = start(*flags), start(*flags), start(*keyed("other", OTHER_KEY))
    monkeypatch.setenv("SHUFFLED_SECRET", "hunter2-secret")
    shown = [source.ctl(*put(b"x")), reader.ctl(*get(), "--from", source.address)]
    shown.append(refused(stranger.command(*get(), "--from", source.address)).encode())
    monkeypatch.setenv("SHUFFLED_SECRET", "hunter2-wrong")
    shown.append(refused(reader.command(*get(), "--from", source.address)).encode())
    assert b"NOT_FOUND" in shown[-1]
    shown.append(run([BIN / "shuffled", "--check-config", *flags]))
    for daemon in (source, reader, stranger):
        shown += [daemon.ctl("--json", command) for command in ("status", "apps", "peers")]
        shown += [file.read_bytes() for file in daemon.log.parent.rglob("*") if file.is_file()]
    assert not re.search(f"hunter2|{KEY[:16]}|{OTHER_KEY[:16]}".encode(), b"".join(shown))


@pytest.mark.parametrize("transport", ["ucx", "tls"])
def test_certificates_serve_under_any_transport(holding, work, authority, fetch, transport):
    source, reader = (
        holding(*authority.issue(work / name), "--transport", transport) for name in "ab"
    )
    assert run(fetch(reader, source)) == b"private"
    (peer,) = reader.json("peers")["peers"]
    assert peer["transport"] == transport.replace("ucx", "tcp")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("expired", "expired"), ("foreign", "issuer|unknown ca"), ("misnamed", "mismatch|bad cert")],
)
def test_a_bad_certificate_is_refused_in_both_directions(
    holding, work, authority, fetch, refused, fault, cause
):
    good = holding(
        *authority.issue(work / "good", "node.cluster.test"),
        "--set",
        "tls.peer_name=node.cluster.test",
    )
    issuer = Authority(work / "theirs") if fault == "foreign" else authority
    name = "*.cluster.test" if fault == "misnamed" else "node.cluster.test"
    flags = issuer.issue(work / "bad", name, expired=fault == "expired")
    # It trusts the good one, so that the refusal can only come from there.
    bad = holding(*flags, "--set", f"tls.authority={authority.certificate}")
    for command in (fetch(bad, good), fetch(good, bad)):
        assert re.search(f"PERMISSION_DENIED.*certificate.*({cause})", refused(command))
    assert "its certificate is refused" in good.log.read_text()


def test_a_client_with_no_certificate_is_refused(holding, work, authority, eventually):
    daemon = holding(*authority.issue(work / "node"))
    context = ssl.create_default_context(cafile=authority.certificate)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with (
        socket.create_connection(daemon.address.split(":"), 30) as plain,
        context.wrap_socket(plain, server_hostname="node") as connection,
        pytest.raises(ssl.SSLError, match="certificate required"),
    ):
        connection.recv(1)
    eventually(lambda: "did not return a certificate" in daemon.log.read_text())


def test_a_key_and_a_certificate_do_not_meet(holding, work, authority, fetch, refused):
    certified, keyed = holding(*authority.issue(work / "node")), holding()
    assert re.search(
        "DENIED.*a certificate in place of the cluster key", refused(fetch(keyed, certified))
    )
    assert re.search("DENIED.*it refuses this node's certificate", refused(fetch(certified, keyed)))


def test_certificates_are_reloaded_without_a_restart(holding, work, authority, fetch, eventually):
    source = holding(*authority.issue(work / "source", expired=True))
    reader = holding(*authority.issue(work / "reader"), "--workers", 1)
    assert "has expired" in source.log.read_text()
    assert not succeeds(fetch(reader, source))
    authority.issue(work / "source")
    eventually(lambda: succeeds(fetch(reader, source)))

    (work / "source" / "key.pem").write_text("half written")
    eventually(lambda: "not an unencrypted PEM key; what was loaded" in source.log.read_text())
    reader.stop()
    reader.start()
    assert succeeds(fetch(reader, source))

    # The connection that is open must not outlast the trust that it was made under.
    successor = Authority(work / "successor")
    successor.issue(work / "source")
    eventually(lambda: not succeeds(fetch(reader, source)))
    successor.issue(work / "reader")
    eventually(lambda: succeeds(fetch(reader, source)))
