#!/bin/bash
# Installs the C++ package and the wheel outside the checkout, and trains with each. It compiles nothing of
# Muster: run `make wheel` first.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset MUSTER PYTHONPATH
cd "$scratch"

mkdir cpp
"$root/tests/install/cpp/check.sh" "$root/build" "$scratch/cpp"

/usr/bin/python3 -m venv python
python/bin/pip install --quiet --disable-pip-version-check "$root"/dist/muster-*.whl
PATH=$scratch/python/bin:$PATH python "$root/tests/install/check_wheel.py"
