"""How ./dev finds or downloads its package manager. The "releases" here are local files."""

import hashlib
import re
import shutil
import subprocess

import pytest

from tools.cluster import ROOT

SCRIPT = ROOT / "tools" / "environment.sh"
VERSION = re.search(r"MICROMAMBA_VERSION=(\S+)", SCRIPT.read_text())[1]
RECORDER = b'#!/bin/sh\necho "$0 $HOME $*" >"$RECORD"\n'


@pytest.fixture
def release(tmp_path):
    if not shutil.which("curl"):
        pytest.skip("downloading needs curl")
    file = tmp_path / "releases" / VERSION / "micromamba-linux-64"
    file.parent.mkdir(parents=True)
    file.write_bytes(RECORDER)
    file.with_suffix(".sha256").write_text(hashlib.sha256(RECORDER).hexdigest() + "\n")
    return file


@pytest.fixture
def create(tmp_path):
    """Creates an environment on a machine that has only the basic tools, and those named."""

    def create_environment(*installers):
        tools = tmp_path / "bin"
        tools.mkdir(exist_ok=True)
        for name in (
            "awk",
            "chmod",
            "curl",
            "cut",
            "dirname",
            "env",
            "mkdir",
            "mv",
            "rm",
            "sed",
            "sha256sum",
            "tail",
        ):
            if shutil.which(name) and not (tools / name).exists():
                (tools / name).symlink_to(shutil.which(name))
        for name in installers:
            (tools / name).write_bytes(RECORDER)
            (tools / name).chmod(0o755)
        variables = {
            "PATH": str(tools),
            "HOME": str(tmp_path / "home"),
            "RECORD": str(tmp_path / "record"),
            "SHUFFLED_MICROMAMBA_RELEASES": (tmp_path / "releases").as_uri(),
        }
        program = 'set -euo pipefail; source "$0"; create_environment "$CACHE/env" "$1"'
        words = [shutil.which("bash"), "-c", program, SCRIPT, ROOT / "environment.lock.yml"]
        return subprocess.run(words, env=variables, capture_output=True, text=True, check=False)

    return create_environment


def test_with_no_installer_the_pinned_micromamba_is_downloaded_once(create, release, tmp_path):
    assert create().returncode == 0
    release.unlink()
    assert create().returncode == 0
    cache = tmp_path / "home" / ".cache" / "shuffled"
    program, home, *arguments = (tmp_path / "record").read_text().split()
    assert (program, home) == (f"{cache}/micromamba-{VERSION}/micromamba", f"{cache}/home")
    assert (
        arguments[:7]
        == f"create --yes --prefix {cache}/env --override-channels --channel conda-forge".split()
    )
    assert arguments[7:] == re.findall(r"- (\S+=\S+)", (ROOT / "environment.lock.yml").read_text())
    assert [path.name for path in (tmp_path / "home").iterdir()] == [".cache"]


def test_a_download_that_fails_its_checksum_is_never_run(create, release, tmp_path):
    release.write_bytes(RECORDER + b"# changed\n")
    done = create()
    assert done.returncode == 1
    assert "does not match its published checksum" in done.stderr
    assert not (tmp_path / "record").exists()


def test_a_failed_download_says_what_to_do(create, release):
    release.unlink()
    done = create()
    assert done.returncode == 1
    assert "install micromamba, mamba or conda instead" in done.stderr


@pytest.mark.parametrize("name", ["micromamba", "mamba", "conda"])
def test_an_installer_that_is_there_is_used(create, tmp_path, name):
    assert create(name).returncode == 0
    assert (tmp_path / "record").read_text().startswith(f"{tmp_path}/bin/{name} ")
