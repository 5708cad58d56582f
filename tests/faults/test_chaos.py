"""The fault-injection run passes, and each of its checks fails when its fault is planted."""

import re
import subprocess
import sys

import pytest

from tools.chaos import plants, schedule
from tools.cluster import ROOT

PLANTED = {
    "lost-segment": ["lost output"],
    "wrong-byte": ["wrong bytes"],
    "lost-leases": ["capacity"],
    "leaked-file": ["leaked files: node 0: .*planted"],
    "leaked-clients": [
        f"leaked {what}: node 0" for what in ("budget", "resident memory", "descriptors", "leases")
    ],
    "crash": ["daemon died"],
    "untyped-error": ["unexpected error: Traceback"],
    "no-work": ["too little work"],
}


def chaos(*words):
    command = [sys.executable, "-m", "tools.chaos", *map(str, words)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.optimised
def test_a_short_run_keeps_every_promise(transport_flags):
    status, said = chaos("--seconds", 15, *(f"--flag={flag}" for flag in transport_flags))
    assert status == 0, said
    assert re.match(r"seed \d+\n", said)
    assert " 7  daemon faults\n" in said


@pytest.mark.parametrize(
    "plant",
    [
        pytest.param(name, marks=[pytest.mark.long] * (name != "wrong-byte"))
        for name in (*plants.AT_THE_START, *plants.AT_THE_END)
    ],
)
def test_a_planted_fault_is_found(plant):
    words = ["--seed", 1, "--seconds", 1, "--faults", 0, "--plant", plant]
    # Idle connections must be gone before leaked ones can be told from them. So short a run leaves
    # most send buffers untouched, and they are half of the usual allowance.
    leaks = ["--patience", 2.5, "--rss-allowance", 40]
    status, said = chaos(*words, *(leaks if plant == "leaked-clients" else ["--patience", 0]))
    assert status == 1, said
    for violation in PLANTED[plant]:
        assert re.search(f"^VIOLATION {violation}", said, re.MULTILINE), said


def test_a_seed_fixes_the_schedule_and_ten_minutes_hold_its_faults():
    first, again, other = (schedule.plan(seed, 600, 300, 3, 6) for seed in (1, 1, 2))
    assert first == again != other
    assert sum(1 for step in first if step.fault and step.at <= 600) >= 290
