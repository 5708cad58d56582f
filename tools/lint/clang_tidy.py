"""Runs clang-tidy with Bazel's compile commands. A file that passed is not checked again until it,
a header that it includes, or the settings change."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from tools.cluster import ROOT, run

PREFIX = (ROOT / ".env").resolve()
TRIPLE = "x86_64-conda-linux-gnu"
TOOLCHAIN = [
    f"--target={TRIPLE}",
    f"--sysroot={PREFIX / TRIPLE / 'sysroot'}",
    f"--gcc-toolchain={PREFIX}",
]
# Bazel's name for it means nothing outside its sandbox.
EXTERNAL_PATHS = {"external/env/nvml": str(PREFIX / "targets" / "x86_64-linux" / "include")}


def portable_flags(arguments: Sequence[str]) -> list[str]:
    """Keeps what Clang needs to parse a file: the language, the macros and the search paths."""
    flags: list[str] = []
    for before, word in pairwise(arguments):
        if before in {"-isystem", "-iquote"}:
            flags += [before, EXTERNAL_PATHS.get(word, word)]
        elif word.startswith(("-D", "-std=")):
            flags.append(word)
    return flags


def compile_flags() -> dict[str, list[str]]:
    query = run(["bazel", "aquery", "--output=jsonproto", 'mnemonic("CppCompile",//...)'])
    commands = [action["arguments"] for action in json.loads(query)["actions"]]
    return {
        words[words.index("-c") + 1]: [*TOOLCHAIN, *portable_flags(words)] for words in commands
    }


def fingerprint(source: str, flags: Sequence[str]) -> str:
    rule = run(["clang", "-M", *flags, source]).decode()
    # The environment's headers need no reading: its path holds a hash of its pins.
    inputs = [
        Path(name) for name in rule.split()[1:] if name != "\\" and not name.startswith(str(PREFIX))
    ]
    digest = hashlib.sha256(json.dumps([source, flags]).encode())
    for path in [Path(".clang-tidy"), *inputs]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def check_file(source: str, flags: Sequence[str], passes: Path) -> bool:
    stamp = passes / fingerprint(source, flags)
    if stamp.exists():
        return True
    done = subprocess.run(
        ["clang-tidy", "--quiet", source, "--", *flags], capture_output=True, text=True, check=False
    )
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, end="", flush=True)
    return done.returncode == 0


def check(sources: Sequence[str]) -> bool:
    # For the generated headers.
    run(["bazel", "build", "//proto/..."])
    flags = compile_flags()
    if unbuilt := sorted(set(sources) - set(flags)):
        print(f"no Bazel target compiles {', '.join(unbuilt)}", file=sys.stderr)
        return False
    passes = Path(os.environ["SHUFFLED_CACHE"]) / "clang-tidy"
    passes.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: check_file(source, flags[source], passes), sources))
    return all(results)
