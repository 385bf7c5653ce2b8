#!/bin/bash
# usage: check.sh PREFIX SCRATCH
# Builds this project against the Muster that is installed in PREFIX, with each compiler, and runs it.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
"$here/../../../scripts/install_packages.sh" clang-19

(cd "$1/include" && protoc --descriptor_set_out=/dev/null muster/proto/*.proto)
cp -r "$here" "$2/host"
for compiler in g++ clang++-19; do
  build=$2/host/build-$compiler
  cmake -S "$2/host" -B "$build" -G Ninja -DCMAKE_CXX_COMPILER=$compiler -DCMAKE_PREFIX_PATH="$1" >/dev/null
  cmake --build "$build"
  "$build/plain_host"
  "$build/reflecting_host"
done
