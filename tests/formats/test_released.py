"""What a release stored opens whole.

`77a962d.tar.xz` is what that commit's daemon left when it was killed in mid-publish: two data
directories, and a lease table. `shuffle-ctl put` stored the blocks of `SIZES` as maps 0 to 3 of
shuffles 0 and 5, in the app `etl` with the secret `released`. `lease acquire` took the leases.
"""

import json
import subprocess
import tarfile
from pathlib import Path

import pytest

import shuffled_client
from shuffled_client import Location, Output

SIZES = [0, 1, 700, 65_536, 200_001]
OUTPUTS = [(shuffle, map_id) for shuffle in (0, 5) for map_id in range(4)]


def blocks_of(shuffle, map_id):
    lines = (b"%d/%d/%d line %%07d\n" % (shuffle, map_id, n) for n in range(len(SIZES)))
    return [
        b"".join(line % number for number in range(size // 10 + 1))[:size]
        for line, size in zip(lines, SIZES, strict=True)
    ]


@pytest.fixture
def released(work):
    """The directory of the first daemon that is started."""
    with tarfile.open(Path(__file__).with_name("77a962d.tar.xz")) as archive:
        archive.extractall(work / "node0", filter="data")
    return work / "node0"


def test_a_data_directory_serves_every_output_under_its_old_location(released, start, connect):
    before = json.loads((released / "data" / "node.json").read_text())
    daemon, reader = start("--data-dir", released / "second"), start()
    location = Location(daemon.address, before["node_id"], before["generation"])
    for _ in range(2):
        assert daemon.json("status")["stored"]["outputs"] == len(OUTPUTS)
        for node in (daemon, reader):
            app = connect(node).app("etl", secret="released")
            for shuffle, map_id in OUTPUTS:
                output = Output(location, map_id, len(SIZES), sum(SIZES))
                blocks = app.shuffle(shuffle).fetch([output], range(len(SIZES)))
                assert [block.data for block in blocks] == blocks_of(shuffle, map_id)
        with pytest.raises(shuffled_client.ShuffledError, match="map 9"):
            next(app.shuffle(0).fetch([Output(location, 9, 1, 0)], 0))
        daemon.stop()
        daemon.start()
    app.remove([output])
    assert daemon.json("status")["stored"]["outputs"] == 0


def test_a_lease_table_keeps_its_holders(released, start, stack):
    holder = stack.enter_context(subprocess.Popen(["sleep", "600"]))
    stack.callback(holder.kill)
    # A table counts only in its own boot, and a holder only while it lives.
    table = released / "socket.leases"
    text = table.read_text()
    header, *records = map(json.loads, text.splitlines())
    (process,) = (record["process"] for record in records if record.get("process"))
    ticks = Path(f"/proc/{holder.pid}/stat").read_text().rpartition(")")[2].split()[19]
    for old, new in {
        header["boot_id"]: Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        f'"pid":{process["pid"]},': f'"pid":{holder.pid},',
        f'"start_ticks":{process["start_ticks"]}': f'"start_ticks":{ticks}',
    }.items():
        text = text.replace(old, new)
    table.write_text(text)

    daemon = start("--resource", "gpu=0,1", "--permits", "slots=3")
    held = {
        lease["label"]: (
            lease.get("pid"),
            [(device["resource"], device["id"], device["amount"]) for device in lease["devices"]],
        )
        for lease in daemon.json("lease", "list")["leases"]
    }
    assert held == {
        "by process": (holder.pid, [("gpu", "0", "1")]),
        "by time": (None, [("gpu", "1", "0.25"), ("slots", "slots", "2")]),
    }
