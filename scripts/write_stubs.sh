#!/bin/bash
# usage: write_stubs.sh [FILE]
# Writes the type stubs of the built module muster._core, by default to python/muster/_core.pyi.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
python=${XDG_CACHE_HOME:-$HOME/.cache}/muster/dev/bin/python
stubs=${1:-$root/python/muster/_core.pyi}

PYTHONPATH=$root/python "$python" -B -m nanobind.stubgen --quiet --include-private --module muster._core --output-file "$stubs"
# A function that gives an nb::object gives what its arguments decide, which callers may use as they see fit.
sed -i 's/) -> object:/) -> Any:/' "$stubs"
