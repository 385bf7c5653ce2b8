#!/bin/bash
# usage: install_python.sh FOLDER REQUIREMENTS [OVERRIDES]
# Makes FOLDER a virtual environment with these requirements, unless it already has just those.
set -euo pipefail

folder=$1
wanted=$(cat "${@:2}" | sha256sum)
[[ -x $folder/bin/python && $(cat "$folder/installed" 2>/dev/null) == "$wanted" ]] && exit 0

[[ -x $folder/bin/python ]] || /usr/bin/python3 -m venv "$folder"
"$folder/bin/python" -m pip --version >/dev/null 2>&1 || "$folder/bin/python" -m ensurepip >/dev/null
if (($# > 2)); then
  # pip cannot override a dependency's pins, but uv can.
  "$folder/bin/python" -m pip install --quiet uv
  "$folder/bin/uv" pip install --quiet --python "$folder/bin/python" --override "$3" --requirement "$2"
else
  "$folder/bin/python" -m pip install --quiet --requirement "$2"
fi
echo "$wanted" >"$folder/installed"
