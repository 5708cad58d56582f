"""Runs clang-tidy with Bazel's compile commands. A file that passed is not checked again until it,
a header that it includes, or the settings change."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.cluster import ROOT, run

PREFIX = (ROOT / ".env").resolve()
TRIPLE = "x86_64-conda-linux-gnu"
TOOLCHAIN = [
    f"--target={TRIPLE}",
    f"--sysroot={PREFIX / TRIPLE / 'sysroot'}",
    f"--gcc-toolchain={PREFIX}",
]


def portable_flags(arguments: Sequence[str]) -> list[str]:
    """Keeps what Clang needs to parse a file: the language, the macros and the search paths."""
    flags: list[str] = []
    for before, word in zip(arguments, arguments[1:], strict=False):
        if before in {"-isystem", "-iquote"}:
            flags += [before, word]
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
    # -MM leaves out the environment's headers, and the flags hold a hash of its pins.
    rule = run(["clang++", "-MM", *flags, source]).decode()
    inputs = [name for name in rule.split()[1:] if name != "\\"]
    digest = hashlib.sha256(json.dumps([flags, inputs]).encode())
    settings = [folder / ".clang-tidy" for folder in Path(source).parents]
    for path in [
        *map(Path, inputs),
        *sorted(Path("proto").rglob("*.proto")),
        *filter(Path.exists, settings),
    ]:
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
