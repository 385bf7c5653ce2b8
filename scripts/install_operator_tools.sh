#!/bin/bash
# usage: install_operator_tools.sh FOLDER
# Puts promtool, kustomize and kubernetes-validate in FOLDER/bin.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1

scripts/install_python.sh "$folder" tests/system/operator_requirements.txt

# Installing Debian's package would also start a Prometheus server.
if [[ ! -x $folder/bin/promtool ]]; then
  download=$(mktemp -d)
  trap 'rm -r "$download"' EXIT
  (cd "$download" && apt-get download -qq prometheus)
  dpkg-deb --extract "$download"/prometheus_*.deb "$download/files"
  install "$download/files/usr/bin/promtool" "$folder/bin"
fi

if [[ ! -x $folder/bin/kustomize ]]; then
  if ! kustomize=$(command -v kustomize); then
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
      { echo "Install kustomize, or micromamba to fetch it from conda-forge." >&2 && exit 1; }
    "$conda" create --yes --quiet --prefix "$folder/conda" --override-channels --channel conda-forge kustomize=5.8
    kustomize=$folder/conda/bin/kustomize
  fi
  ln -sf "$kustomize" "$folder/bin/kustomize"
fi
