#!/usr/bin/env python3
"""Prints the share of each folder's lines that the last `scripts/sanitize.sh asan` ran."""

import json
import subprocess
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-asan"


def main() -> None:
    merged = BUILD / "merged.profdata"
    profiles = sorted((BUILD / "profiles").glob("*.profraw"))
    subprocess.run(["llvm-profdata-19", "merge", "--sparse", "--failure-mode=all", "-o", merged, *profiles], check=True)
    # llvm-cov cannot read the map of docs_test, which includes the manual's code as system headers.
    tests = [f"--object={program}" for program in BUILD.glob("tests/*/*_test") if program.name != "docs_test"]
    command = ["llvm-cov-19", "export", "--summary-only", f"--instr-profile={merged}", str(BUILD / "muster"), *tests]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    lines: Counter[str] = Counter()
    covered: Counter[str] = Counter()
    for file in report["data"][0]["files"]:
        path = (BUILD / file["filename"]).resolve()
        if path.is_relative_to(ROOT / "muster"):
            for folder in (path.relative_to(ROOT / "muster").parts[0], "all"):
                lines[folder] += file["summary"]["lines"]["count"]
                covered[folder] += file["summary"]["lines"]["covered"]
    for folder in sorted(lines, key=lambda name: (name == "all", name)):
        print(f"{folder:14} {covered[folder] / lines[folder]:6.1%} of {lines[folder]:,} lines")


if __name__ == "__main__":
    main()
