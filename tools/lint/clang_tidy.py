"""Runs clang-tidy with Bazel's compile commands. A unit that passed is not checked again until a
file that it includes, or the settings, change."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from tools.cluster import ROOT, run

PREFIX = (ROOT / ".env").resolve()
# Bazel's name for it means nothing outside its sandbox.
EXTERNAL_PATHS = {"external/env/nvml": str(PREFIX / "targets" / "x86_64-linux" / "include")}
PRECOMPILED = [
    *("-Xclang", "-fno-validate-pch"),
    *("-include-pch", "bazel-bin/tools/bazel/precompiled.pch"),
]


def portable_flags(arguments: Sequence[str]) -> list[str]:
    """Keeps what Clang needs to parse a file: the language, the macros and the search paths."""
    flags: list[str] = []
    for before, word in pairwise(arguments):
        if before in {"-isystem", "-iquote"}:
            flags += [before, EXTERNAL_PATHS.get(word, word)]
        elif word.startswith(("-D", "-std=", "--", "-fPIC")):
            flags.append(word)
    return flags


def compile_flags() -> dict[str, list[str]]:
    query = run(["bazel", "aquery", "--output=jsonproto", 'mnemonic("CppCompile",//...)'])
    commands = [action["arguments"] for action in json.loads(query)["actions"]]
    return {words[words.index("-c") + 1]: portable_flags(words) for words in commands}


def sources_in(unit: str) -> set[str]:
    if not re.search(r"_unit\d+\.cc$", unit):
        return {unit}
    return set(re.findall(r'"(.*)"', Path(unit).read_text()))


def fingerprint(unit: str, flags: Sequence[str]) -> str:
    rule = run(["clang", "-MM", *flags, unit]).decode()
    # The environment's headers need no reading: its path holds a hash of its pins.
    inputs = [Path(name) for name in rule.split()[1:] if Path(name).is_file()]
    digest = hashlib.sha256(json.dumps([unit, flags]).encode())
    for path in [Path(".clang-tidy"), *inputs, *sorted(Path("proto").rglob("*.proto"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def check_unit(unit: str, flags: Sequence[str], passes: Path) -> bool:
    stamp = passes / fingerprint(unit, flags)
    if stamp.exists():
        return True
    command = [
        "clang-tidy",
        "--quiet",
        "--config-file=.clang-tidy",
        unit,
        "--",
        *flags,
        *PRECOMPILED,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, end="", flush=True)
    return done.returncode == 0


def check(sources: Sequence[str]) -> bool:
    generated = run(["bazel", "query", 'kind("_unit|genrule|precompiled_headers", //...)'])
    run(["bazel", "build", *generated.decode().split()])
    flags = compile_flags()
    units = [unit for unit in flags if not sources_in(unit).isdisjoint(sources)]
    if unbuilt := sorted(set(sources).difference(*map(sources_in, units))):
        print(f"no Bazel target compiles {', '.join(unbuilt)}", file=sys.stderr)
        return False
    passes = Path(os.environ["SHUFFLED_CACHE"]) / "clang-tidy"
    passes.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check_unit(unit, flags[unit], passes), units))
    return all(results)
