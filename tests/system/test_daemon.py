"""Starting, configuring and stopping shuffled."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tools.cluster import BIN, ROOT, CommandError, run

SHUFFLED = BIN / "shuffled"


def check_config(*flags):
    return json.loads(run([SHUFFLED, "--check-config", *flags]))


def listening_addresses(daemon):
    """As /proc spells them, such as 0100007F:1E35."""
    sockets = {os.readlink(link) for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        for line in Path("/proc/net", table).read_text().splitlines()
    ]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_check_config_prints_the_values_in_effect_and_starts_nothing(work):
    file = work / "fleet.json"
    file.write_bytes(
        b'\xef\xbb\xbf// all nodes\r\n{"listen": "127.0.0.0/8:7000", "advertise": "node7",\r\n'
        b'"memory": "512 MB", "data_dirs": ["disk"], "ucx": {"IB_GID_INDEX": 3}}\r\n'
    )
    config = check_config(
        "--config", file, "--memory", "4g", "--busy-poll", "--set", "peers.timeout=1min"
    )
    assert (config["listen"], config["advertise"]) == ("127.0.0.1:7000", "node7:7000")
    assert (config["memory"], config["busy_poll"], config["peers"]["timeout"]) == (
        "4GiB",
        True,
        "1min",
    )
    assert config["data_dirs"] == [str(work / "disk")]
    assert (config["ucx"]["IB_GID_INDEX"], config["ucx"]["RCACHE_ENABLE"]) == ("3", "n")
    assert list(work.iterdir()) == [file]


def test_the_manual_and_the_help_list_every_setting_alike_and_the_example_loads(work):
    manual = (ROOT / "docs" / "configuration.md").read_text()
    names = set()
    for key, value in check_config().items():
        names |= (
            {f"{key}.{inner}" for inner in value} if value and isinstance(value, dict) else {key}
        )
    tables = re.findall(r"^### (.*)\n((?:(?!#).*\n)*)", manual, re.MULTILINE)
    topics = [(title, re.findall(r"(?m)^\| `([a-z_.]+)`", rows)) for title, rows in tables]
    assert names == {name for _, listed in topics for name in listed}
    said = run([SHUFFLED, "--help"]).decode()
    listing = " ".join(f"{title}: {', '.join(listed)}" for title, listed in topics)
    assert " ".join(said.split()).endswith(listing)
    assert re.findall(r"(?m)^ +(--[a-z-]+)", said)[:10] == re.findall(r"`(--[a-z-]+)", tables[0][1])
    (work / "example.json").write_text(re.search(r"```jsonc\n(.*?)```", manual, re.DOTALL)[1])
    assert check_config("--config", work / "example.json", "--listen", "lo")["memory"] == "4GiB"


def test_the_limits_follow_the_descriptors_that_the_daemon_may_have():
    config = json.loads(run(["prlimit", "--nofile=100:1000", SHUFFLED, "--check-config"]))
    assert (config["limits"]["clients"], config["limits"]["user_clients"]) == (500, 250)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--memory lots", "--memory: 'memory': 'lots' is not a size"),
        ("--set wrokers=2", "did you mean 'workers'?"),
        ("--ucx NO_SUCH=1", "'ucx.NO_SUCH'"),
        ("--key-file /absent.key", "/absent.key"),
        ("--admin-group no-such", "'admin_group': there is no group"),
        ("--app-idle-timeout soon", "'apps.idle_timeout': 'soon' is not a duration"),
        ("--listen 203.0.113.0/24:1", "matches no address or interface"),
        ("--config /absent.json", "/absent.json"),
        ("--frobnicate", "--frobnicate"),
    ],
)
def test_a_bad_setting_is_refused_by_name(refused, flags, cause):
    assert cause in refused([SHUFFLED, "--check-config", *flags.split()], status=2)


def test_no_port_is_opened_without_a_listen_address(start, put, get):
    alone = start(listen=None)
    alone.ctl(*put(b"local"))
    assert alone.ctl(*get()) == b"local"
    assert listening_addresses(alone) == []


@pytest.mark.parametrize("transport", ["ucx", "tcp", "tls"])
def test_one_port_is_opened_whatever_the_environment_tells_ucx(start, put, get, transport):
    wrapper = ["env", "UCX_TLS=tcp"]
    source, reader = (start("--transport", transport, listen="lo:0", wrapper=wrapper) for _ in "ab")
    source.ctl(*put(b"remote"))
    assert reader.ctl(*get(), "--from", source.address) == b"remote"
    for daemon in (source, reader):
        assert listening_addresses(daemon) == [f"0100007F:{int(daemon.address.split(':')[1]):04X}"]


def test_peers_are_reached_by_their_advertised_name(start, put, get):
    source, reader = start("--advertise", "localhost"), start()
    address = source.json(*put(b"named"))["location"]["address"]
    assert address.startswith("localhost:")
    assert reader.ctl(*get(), "--from", address) == b"named"


def test_a_second_daemon_on_a_socket_directory_or_port_is_refused(daemon, put, get, refused, work):
    daemon.ctl(*put(b"kept"))
    socket, data = ["--socket", work / "other"], ["--data-dir", work / "other-data"]
    (work / "file").write_text("precious")
    cases = {
        f"socket {daemon.socket}: it is in use": ["--socket", daemon.socket, *data],
        f"data directory {daemon.data}: it is in use": [*socket, "--data-dir", daemon.data],
        f"cannot listen on {daemon.address}: the port is in use": [
            *socket,
            *data,
            "--listen",
            daemon.address,
        ],
        "is not a socket": ["--socket", work / "file", *data],
        "is not a directory": [*socket, "--data-dir", work / "file"],
    }
    for cause, flags in cases.items():
        assert cause in refused([SHUFFLED, *flags])
    assert (work / "file").read_text() == "precious"
    assert daemon.ctl(*get()) == b"kept"


def test_outputs_spread_over_directories_and_survive_a_restart(start, put, get, work):
    daemon = start("--data-dir", work / "second")
    for map_id in range(4):
        daemon.ctl(*put(b"%d" % map_id, map_id=map_id))
    before = daemon.json("status")
    assert [directory["stored_bytes"] for directory in before["data_directories"]] == [2, 2]
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.stop() == 0
    assert not daemon.socket.exists()
    daemon.start()
    assert daemon.json("status")["location"] == before["location"]
    assert daemon.ctl(*get(maps="0-3")) == b"0123"


def test_it_stops_cleanly_with_calls_open_and_a_peer_frozen(start, put, get):
    daemon, peer = start(), start()
    peer.ctl(*put(bytes(50 * 2**20)))
    fetch = daemon.command("--retry", 0, *get(), "--from", peer.address)
    with subprocess.Popen(fetch, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
        reader.stdout.read(1)
        with peer.frozen():
            reader.stdout.read(2 * 2**20)
            assert daemon.stop() == 0
        assert b"UNAVAILABLE" in reader.communicate()[1]


@pytest.mark.optimised
def test_real_memory_stays_within_the_budget_on_a_shuffle_ten_times_its_size(start):
    def resident(daemon):
        """File pages are left out: they are the page cache, which the kernel takes back."""
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        return sum(int(size) * 1024 for size in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))

    daemons = reader, source = start("--memory", "64m"), start("--memory", "64m")
    idle = [resident(daemon) for daemon in daemons]
    shape = ["--block-size", "16k", "--blocks", 40960, "--threads", 8, "--seconds", 0]
    growth = []
    with subprocess.Popen(
        reader.command("bench", *shape, "--source-socket", source.socket)
    ) as bench:
        while bench.poll() is None:
            growth += [resident(daemon) - base for daemon, base in zip(daemons, idle, strict=True)]
            time.sleep(0.005)
    assert bench.returncode == 0
    assert 0 < max(growth) < 64 * 2**20


def test_the_log_can_be_json_and_a_reload_says_what_it_did(start, work, eventually):
    settings = work / "settings.json"
    settings.write_text('{"log_format": "json"}')
    daemon = start("--config", settings)

    def reload(text):
        settings.write_text(text)
        before = daemon.log.read_text()
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in daemon.log.read_text().removeprefix(before))

    reload('{"log_format": "json", "\\"odd\\n": 1}')
    reload('{"log_format": "json", "log_level": "debug", "memory": "20m"}')
    with pytest.raises(CommandError):
        daemon.ctl("lease", "renew", "none")
    lines = [json.loads(line) for line in daemon.log.read_text().splitlines()]
    said = {(line["level"], line["message"].split(": ")[-1]) for line in lines}
    assert ("warning", "there is no setting '\"odd\\x0a'") in said
    assert ("warning", "the change to 'memory' needs a restart") in said
    assert "debug" in {level for level, _ in said}
