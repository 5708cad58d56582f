"""Runs a job in the emulated guest, and reads what it leaves."""

import json
import os
import subprocess
from pathlib import Path

from tools.cluster import ROOT

HERE = Path(__file__).parent


def run_in_guest(job, output):
    cache = Path(os.environ["SHUFFLED_CACHE"]) / "rdma-guest"
    done = subprocess.run(
        ["bash", HERE / "boot.sh", cache, output, HERE / job, ROOT, ROOT / ".env"], check=False
    )
    assert done.returncode == 0, "".join(log.read_text() for log in sorted(output.glob("?.log")))
    return output


def load(path):
    return json.loads(path.read_text())


def peer_in(path):
    (peer,) = load(path)["peers"]
    return peer
