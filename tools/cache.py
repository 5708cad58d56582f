"""Downloads and generated files, kept beside the toolchain for all checkouts."""

import fcntl
import hashlib
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from tools.cluster import ROOT, run

TOOLCHAIN = ROOT / ".env"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """A directory in the cache, which `make` fills the first time."""
    cache = TOOLCHAIN.resolve().parent
    directory = cache / name
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / ".complete").exists():
            print(f"preparing {name} (once)", file=sys.stderr)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            (directory / ".complete").touch()
    return directory


def conda_package(package: str) -> Path:
    """An environment of its own, for a package that conflicts with the toolchain's."""
    # One at a time, since the installers share their downloads and their log.
    script = """
        source "$0"
        once "$1/.complete" create_environment "$1" <(printf 'dependencies:\\n  - %s\\n' "$2")
    """
    create = ["bash", "-c", script, ROOT / "tools" / "environment.sh"]
    return cached(package.replace("=", "-"), lambda prefix: run([*create, prefix, package]))


def maven(*words: object) -> None:
    run([ROOT / "tools" / "mvn", "--quiet", "--non-recursive", *words])


def maven_artifacts(name: str, coordinates: Sequence[str]) -> Path:
    """A directory with these jars from Maven Central, and without what they depend on."""

    def download(directory: Path) -> None:
        for artifact in coordinates:
            maven("dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={directory}")

    return cached(f"{name}-{digest(' '.join(coordinates).encode())}", download)
