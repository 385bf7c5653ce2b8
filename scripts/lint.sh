#!/bin/bash
# usage: lint.sh [FILE...]
# Checks these files, or every tracked one. C++ sources must have been built; `make lint` sees to that.
set -uo pipefail
cd "$(dirname "$0")/.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/muster/dev/bin

files=("$@")
((${#files[@]} > 0)) || mapfile -t files < <(git ls-files)
((${#files[@]} > 0)) || { echo "git lists no file to check" >&2 && exit 1; }

failed=0
# usage: check PATTERN COMMAND...   Runs the command on the files that match, if any do.
check() {
  printf '%s\n' "${files[@]}" | grep -P "$1" | xargs --no-run-if-empty "${@:2}"
  ((PIPESTATUS[2] == 0)) || failed=1
}

check '\.(cc|h)$' clang-format-19 --dry-run --Werror
check '\.py$' "$tools/ruff" check --quiet --no-cache
check '^(?!tests/).*\.py$' "$tools/mypy" --no-error-summary --cache-dir="$tools/../mypy-cache"
check '\.cc$' scripts/clang_tidy.py
exit $failed
