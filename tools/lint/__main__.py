"""Runs every linter, and fails if any of them does."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tools.cluster import ROOT, run
from tools.lint import clang_tidy, java

NATIVE_RULES_ALLOWED = (
    "-warnings=-native-cc-binary,-native-cc-common,-native-cc-library,-native-cc-test,"
    "-native-sh-test"
)
PYTHON_PACKAGES = [
    "client/python/hatch_build.py",
    "client/python/src",
    "plugins/dask/src",
    "plugins/ray/src",
]


def files(*patterns: str) -> list[str]:
    listed = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns])
    return [name for name in listed.decode().split("\0") if (ROOT / name).is_file()]


def passes(command: Sequence[str]) -> bool:
    """Prints its output in one piece, since others run beside it."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    sys.stdout.buffer.write(done.stdout)
    sys.stdout.buffer.flush()
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat first")
    parser.add_argument("--quick", action="store_true", help="leave clang-tidy out")
    arguments = parser.parse_args()
    cpp = files("*.cc", "*.h")
    bazel = files("*.bazel", "*.bzl", "WORKSPACE")
    java_sources = files("*.java")
    if arguments.fix:
        run(["clang-format", "-i", *cpp])
        run(["buildifier", *bazel])
        run(["buf", "format", "--write", "proto"])
        run(java.formatter("--replace", *java_sources))
        run(["ruff", "check", "--fix-only"])
        run(["ruff", "format"])

    commands = {
        "clang-format": ["clang-format", "--dry-run", "--Werror", *cpp],
        # Bazel 7 has these rules built in, and loading them would need a download.
        "buildifier": ["buildifier", "-mode=check", "-lint=warn", NATIVE_RULES_ALLOWED, *bazel],
        "buf format": ["buf", "format", "--diff", "--exit-code", "proto"],
        "buf lint": ["buf", "lint", "proto"],
        "java format": java.formatter("--dry-run", "--set-exit-if-changed", *java_sources),
        "checkstyle": java.checkstyle(*java_sources),
        "ruff format": ["ruff", "format", "--quiet", "--diff"],
        "ruff check": ["ruff", "check", "--quiet"],
        "mypy": ["mypy", "--no-error-summary", "tools", "tests/bench", *PYTHON_PACKAGES],
        "shellcheck": [
            "shellcheck",
            "--external-sources",
            *files(
                "*.sh",
                "dev",
                ".ci/*",
                "tools/mvn",
                "*/shuffled-discover",
                "*.bash",
                "deploy/deb/p*",
            ),
        ],
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = dict(zip(commands, pool.map(passes, commands.values()), strict=True))
    if not arguments.quick:
        passed["clang-tidy"] = clang_tidy.check(files("*.cc"))
    for name, is_clean in passed.items():
        print(f"{name:<14}{'ok' if is_clean else 'FAILED'}")
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
