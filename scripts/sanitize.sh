#!/bin/bash
# usage: sanitize.sh asan|tsan
# Runs the tests of `make test` on that preset's build. A report from any process that they start fails it.
set -uo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build-$1
python=${XDG_CACHE_HOME:-$HOME/.cache}/muster/dev/bin/python

rm -rf "$build/reports" "$build/profiles"
mkdir "$build/reports"
export ASAN_OPTIONS=log_path=$build/reports/report:allocator_may_return_null=1
export LSAN_OPTIONS=suppressions=$PWD/tests/support/lsan.supp:print_suppressions=0
export UBSAN_OPTIONS=log_path=$build/reports/report:print_stacktrace=1
export TSAN_OPTIONS=log_path=$build/reports/report:allocator_may_return_null=1:suppressions=$PWD/tests/support/tsan.supp
export MUSTER_SANITIZER=$1 # Tests then leave out their checks of resident memory.
export LLVM_PROFILE_FILE=$build/profiles/%m.profraw

failed=0
ctest --preset "$1" --parallel "${JOBS:-$(nproc)}" || failed=1
PYTHONDONTWRITEBYTECODE=1 MUSTER=$build/muster "$python" -m pytest -q tests/python tests/conformance || failed=1
if grep --recursive --extended-regexp '^SUMMARY|runtime error' "$build/reports"; then failed=1; fi
exit $failed
