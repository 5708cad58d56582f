"""The demo, as ./dev starts it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tools.cluster import ROOT
from tools.demo import sort_demo


@pytest.fixture
def demo(work):
    def start_demo(*files):
        words = [sys.executable, "-u", "-m", "tools.demo.sort_demo", *files]
        variables = {**os.environ, "TMPDIR": str(work)}
        return subprocess.Popen(
            words,
            cwd=ROOT,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    return start_demo


@pytest.mark.parametrize("texts", [[b"b\r\n\na\xff\x00z\nno newline", b"", b"a\n" * 9], [b""]])
def test_it_sorts_awkward_text_and_cleans_up(demo, work, tmp_path, texts):
    files = [tmp_path / f"a file {number}" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text)
    with demo(*files) as process:
        said = process.stdout.read()
    assert process.returncode == 0, said
    assert f"transport  {'tcp on lo' if any(texts) else 'none'};" in said
    assert "identical to LC_ALL=C sort" in said
    assert list(work.iterdir()) == []


def test_it_notices_a_wrong_result(work, tmp_path, monkeypatch):
    run_stage = sort_demo.run_stage

    def lose_a_line(commands):
        seconds = run_stage(commands)
        if commands[0][0] == "reduce":
            output = max((command[3] for command in commands), key=lambda path: path.stat().st_size)
            output.write_bytes(output.read_bytes().partition(b"\n")[2])
        return seconds

    monkeypatch.setattr(sort_demo, "run_stage", lose_a_line)
    (tmp_path / "text").write_text("b\na\n")
    assert not sort_demo.sort_by_shuffle([tmp_path / "text"], work)


def test_a_missing_file_is_named(demo):
    with demo("absent.txt") as process:
        assert "absent.txt" in process.stdout.read()
    assert process.returncode == 1


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_ctrl_c_leaves_no_process_and_no_file(demo, work, send):
    with demo() as process:
        assert any(line.startswith("daemons") for line in process.stdout)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        send(process.pid, signal.SIGINT)
        process.stdout.read()
    assert process.returncode == 130
    assert len(children) >= 3
    assert not any(Path("/proc", child).exists() for child in children)
    assert list(work.iterdir()) == []
