#!/bin/bash
# usage: pack_wheel.sh FOLDER
# Leaves in FOLDER a wheel that holds build/muster. `make wheel` builds that, and installs the tools.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
tools=${XDG_CACHE_HOME:-$HOME/.cache}/muster/dev/bin

rm -f "$1"/muster-*.whl
PATH=$tools:$PATH "$tools/python" -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation \
  --config-settings cmake.source-dir=cmake/prebuilt_wheel \
  --config-settings cmake.define.MUSTER_PROGRAM="$root/build/muster" \
  --wheel-dir "$1" "$root"
ls "$1"/muster-*.whl
