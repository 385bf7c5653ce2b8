#!/usr/bin/env python3
"""Runs clang-tidy on C++ sources that have been built, skipping those that passed before with the same content.

A source's key covers the checks, its flags, its own text, and that of each header of ours that it includes. The
cache is outside the checkout, and holds one empty file a pass; those unused for 30 days are removed.

Most of the time for one source goes to its headers. So sources are checked in batches, each as one translation unit.
"""

import argparse
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "muster" / "lint"
TIDY = "clang-tidy-19"
KEPT_SECONDS = 30 * 24 * 3600
BATCH_SIZE = 16
# The name of a type, or of a function, constant or alias, that is defined at the start of a line.
DEFINITION = re.compile(
    r"^(?:struct|class|enum(?: class)?) (\w+)|^(?!namespace)[a-zA-Z][^=({\n]*[ *&](\w+)(?:\(| =|\{|\[)", re.MULTILINE
)


def parsing_flags(command: str) -> tuple[str, ...]:
    """The flags that decide how a source reads. The rest are for GCC alone."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D", "-std="))]
    return (*flags, *(f"-isystem{path}" for word, path in itertools.pairwise(words) if word == "-isystem"))


def read_dependencies() -> dict[Path, list[Path]]:
    """For each source, the files in the checkout that the compiler read for it."""
    listing = subprocess.run(["ninja", "-t", "deps"], cwd=BUILD, check=True, capture_output=True, text=True).stdout
    resolve = functools.cache(lambda name: (BUILD / name).resolve())
    found = {}
    for entry in listing.split("\n\n"):
        names = [line.strip() for line in entry.splitlines()[1:]]
        if files := [resolve(name) for name in names if not name.startswith("/usr/") and "cmake_pch" not in name]:
            found[files[0]] = sorted(set(files))
    return found


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else "missing"


class Source(NamedTuple):
    path: Path
    flags: tuple[str, ...]
    stamp: Path  # It exists if the source passed.


def stamp_for(flags: tuple[str, ...], inputs: list[Path], version: str) -> Path:
    parts = [version, *flags, *(digest_of(path) for path in [ROOT / ".clang-tidy", *inputs])]
    return CACHE / hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def make_batches(sources: list[Source]) -> list[list[Source]]:
    """Joins sources that have the same flags, unless they seem to define the same name."""
    batches: list[tuple[list[Source], set[str]]] = []
    for source in sorted(sources):
        names = {type_name or name for type_name, name in DEFINITION.findall(source.path.read_text(encoding="utf-8"))}
        for batch, taken in batches:
            if len(batch) < BATCH_SIZE and batch[0].flags == source.flags and not names & taken:
                batch.append(source)
                taken |= names
                break
        else:
            batches.append(([source], names))
    return sorted((batch for batch, _ in batches), key=len, reverse=True)


def check(batch: list[Source]) -> None:
    """Stamps the sources that pass, and prints what is wrong with the others."""
    *others, last = batch
    includes = [f"--include={source.path}" for source in others]
    command = [TIDY, "--quiet", str(last.path), "--", *last.flags, *includes]
    run = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
    if run.returncode == 0:
        for source in batch:
            source.stamp.touch()
    elif not others:
        print(run.stdout or run.stderr, flush=True)
    else:
        # Two sources may clash in a batch, so only a source that is checked alone can fail.
        suspects = [source for source in batch if re.search(rf"{re.escape(str(source.path))}:\S+ error", run.stdout)]
        rest = [source for source in batch if source not in suspects] if suspects else []
        for source in suspects or batch:
            check([source])
        if rest:
            check(rest)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--jobs", type=int, default=int(os.environ.get("JOBS", len(os.sched_getaffinity(0)))))
    args = parser.parse_args()

    commands = {Path(e["file"]): e["command"] for e in json.loads((BUILD / "compile_commands.json").read_text())}
    dependencies = read_dependencies()
    if unbuilt := [str(source) for source in args.sources if source not in commands or source not in dependencies]:
        sys.exit(f"build these before checking them: {' '.join(unbuilt)}")

    CACHE.mkdir(parents=True, exist_ok=True)
    for stamp in CACHE.iterdir():
        if stamp.stat().st_mtime < time.time() - KEPT_SECONDS:
            stamp.unlink(missing_ok=True)
    version = subprocess.run([TIDY, "--version"], check=True, capture_output=True, text=True).stdout.splitlines()[0]
    sources = []
    for path in args.sources:
        flags = parsing_flags(commands[path])
        sources.append(Source(path, flags, stamp_for(flags, dependencies[path], version)))
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(check, make_batches([source for source in sources if not source.stamp.exists()])))
    passed = [source for source in sources if source.stamp.exists()]
    for source in passed:
        source.stamp.touch()
    print(f"clang-tidy: {len(passed)} of {len(sources)} sources are clean")
    return 0 if len(passed) == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
