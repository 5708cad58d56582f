"""Which peers are believed, and what stays secret."""

import os
import re
import socket
import ssl
import subprocess
from pathlib import Path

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


def test_only_daemons_with_the_same_key_meet(holding, keyed, fetch, refused, transport_flags):
    ours, also_ours = (holding(*transport_flags, *keyed("ours", KEY)) for _ in range(2))
    theirs, keyless = (
        holding(*transport_flags, *keyed("theirs", OTHER_KEY)),
        holding(*transport_flags),
    )
    assert run(fetch(ours, also_ours)) == b"private"
    for reader, source, cause in [
        (theirs, ours, "different cluster keys"),
        (ours, theirs, "different cluster keys"),
        (keyless, ours, "needs a cluster key"),
        (ours, keyless, "it has no cluster key"),
    ]:
        assert re.search(f"PERMISSION_DENIED.*{cause}", refused(fetch(reader, source)))
    refused(keyless.command("rm", "--app", "etl", "--from", ours.address))
    assert ours.json("status")["stored"]["outputs"] == 1


def succeeds(command):
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.stdout == (b"private" if done.returncode == 0 else b"")
    return done.returncode == 0


def test_a_key_is_changed_without_a_restart(holding, keyed, fetch, eventually):
    source, reader = holding(*keyed("source", KEY)), holding(*keyed("reader", OTHER_KEY))
    keyed("source", "short")
    eventually(lambda: "line 1 of" in source.log.read_text())
    assert not succeeds(fetch(reader, source))
    keyed("source", KEY, OTHER_KEY)
    eventually(lambda: succeeds(fetch(reader, source)))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "peers.allow=10.0.0.0/33"], "is not a subnet"),
        (["--set", "peers.key_file=/no/key"], "'peers.key_file'.*/no/key"),
        (["--set", "peers.key_file=/etc/passwd"], "is open to all users"),
        (["--set", "admin_group=no-such-group"], "there is no group"),
        (["--transport", "tls"], "'tls.certificate' and a 'transport'"),
        (["--set", "tls.key=/some/key"], "'tls.key' and a 'transport'"),
        (["--transport", "rdma", "--listen", "127.0.0.1"], "lo has no active RDMA port"),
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


def test_tls_opens_one_port_and_starts_nothing_of_ucx(holding, work, authority, fetch):
    source, reader = (holding(*authority.issue(work / name)) for name in "ab")
    assert run(fetch(reader, source)) == b"private"
    assert [peer["transport"] for peer in reader.json("peers")["peers"]] == ["tls"]
    process = Path(f"/proc/{source.process.pid}")
    own = {os.readlink(link) for link in (process / "fd").iterdir()}
    sockets = [line.split() for line in (process / "net" / "tcp").read_text().splitlines()[1:]]
    listening = [row[1] for row in sockets if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    assert listening == [f"0100007F:{int(source.address.split(':')[1]):04X}"]
    assert "async" not in [path.read_text().strip() for path in process.glob("task/*/comm")]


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


def test_daemons_with_different_transports_fail_and_live(holding, work, authority, get, refused):
    hasty = ("--set", "peers.timeout=2s")
    tls, ucx = holding(*hasty, *authority.issue(work / "node")), holding(*hasty)
    for reader, source in [(ucx, tls), (tls, ucx)]:
        command = reader.command("--retry", 0, *get(), "--from", source.address)
        assert f"UNAVAILABLE: peer {source.address}" in refused(command)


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
