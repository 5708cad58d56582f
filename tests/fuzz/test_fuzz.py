"""Runs every fuzz target under ASan, side by side, for SHUFFLED_FUZZ_SECONDS."""

import os
import re
import subprocess
from contextlib import ExitStack

import pytest

from tools.cluster import ROOT

SECONDS = int(os.environ.get("SHUFFLED_FUZZ_SECONDS", "20"))
TARGETS = ["peer_frames", "segment_files", "texts", "window_tables"]
# Each target's corpus and findings stay here, for the next run.
KEPT = ROOT / "dist" / "fuzz"

pytestmark = pytest.mark.timeout(SECONDS + 300)


@pytest.fixture(scope="module")
def runs():
    with ExitStack() as stack:
        processes = {}
        for target in TARGETS:
            corpus = KEPT / f"{target}.corpus"
            corpus.mkdir(exist_ok=True)
            limits = [f"-max_total_time={SECONDS}", "-timeout=30", "-max_len=4096"]
            processes[target] = stack.enter_context(
                subprocess.Popen(
                    [KEPT / target, *limits, f"-artifact_prefix={KEPT / target}.", corpus],
                    env=os.environ | {"SHUFFLED_FUZZ_CORPUS": str(corpus)},
                    stderr=stack.enter_context((KEPT / f"{target}.log").open("w")),
                )
            )
            stack.callback(processes[target].kill)
        yield processes


@pytest.mark.parametrize("target", TARGETS)
def test_there_is_no_finding(runs, target):
    status = runs[target].wait()
    log = (KEPT / f"{target}.log").read_text(errors="replace")
    assert status == 0, log[-6000:]
    inputs, features = map(int, re.search(r"#(\d+)\s+DONE.* ft: (\d+)", log).groups())
    print(f"{target}: {inputs} inputs reached {features} features in {SECONDS} s")
    assert features > 200, "it was built without coverage"
