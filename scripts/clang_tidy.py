#!/usr/bin/env python3
"""Runs clang-tidy on C++ sources that have been built, skipping those that passed before with the same content.

A source's key covers the checks, its flags, its own text, and that of each header of ours that it includes. The
cache is outside the checkout, and holds one empty file a pass; those unused for 30 days are removed.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "muster" / "lint"
TIDY = "clang-tidy-19"
KEPT_SECONDS = 30 * 24 * 3600


def parsing_flags(command: str) -> list[str]:
    """The flags that decide how a source reads. The rest are for GCC alone."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D", "-std="))]
    return flags + [f"-isystem{path}" for word, path in zip(words, words[1:], strict=False) if word == "-isystem"]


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


def check(source: Path, flags: list[str], inputs: list[Path], version: str) -> bool:
    parts = [version, *flags, *(digest_of(path) for path in [ROOT / ".clang-tidy", *inputs])]
    stamp = CACHE / hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()
    if not stamp.exists():
        run = subprocess.run([TIDY, "--quiet", source, "--", *flags], cwd=BUILD, capture_output=True, text=True)
        if run.returncode != 0:
            print(run.stdout or run.stderr, flush=True)
            return False
    stamp.touch()
    return True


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
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(lambda s: check(s, parsing_flags(commands[s]), dependencies[s], version), args.sources))
    print(f"clang-tidy: {passed.count(True)} of {len(passed)} sources are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
