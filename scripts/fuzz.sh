#!/bin/bash
# Runs the named fuzz targets, or all, for FUZZ_SECONDS each. Their corpora, logs and findings stay in build-asan/runs.
set -euo pipefail
cd "$(dirname "$0")/.."
programs=build-asan/tests/fuzz
runs=build-asan/runs
export TMPDIR=/dev/shm # On a disk, the targets that read files spend most of their time waiting.

MUSTER_FUZZ_CORPUS=$runs/corpus $programs/fuzz_test '[seeds]' >/dev/null
failed=0
# Leaks are looked for once, at exit: doing so between inputs would take most of the time.
for target in ${*:-$(ls $runs/corpus)}; do
  log=$runs/$target.log
  if MUSTER_FUZZ_TARGET=$target $programs/fuzzer -max_total_time="${FUZZ_SECONDS:-300}" -max_len=32768 -timeout=20 \
    -detect_leaks=0 -artifact_prefix="$runs/$target-" "$runs/corpus/$target" 2>"$log"; then
    echo "$target: $(grep '^Done' "$log")"
  else
    echo "$target: FAILED; see $log"
    failed=1
  fi
done
exit $failed
