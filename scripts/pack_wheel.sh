#!/bin/bash
# usage: pack_wheel.sh FOLDER
# Leaves in FOLDER a wheel that holds build/muster and the native module. `make wheel` builds those, and installs the tools.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
tools=${XDG_CACHE_HOME:-$HOME/.cache}/muster/dev/bin
suffix=$("$tools/python" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')

rm -f "$1"/muster-*.whl
PATH=$tools:$PATH "$tools/python" -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation \
  --config-settings cmake.source-dir=cmake/prebuilt_wheel \
  --config-settings cmake.define.MUSTER_PROGRAM="$root/build/muster" \
  --config-settings cmake.define.MUSTER_MODULE="$root/python/muster/_core$suffix" \
  --wheel-dir "$1" "$root"
ls "$1"/muster-*.whl
