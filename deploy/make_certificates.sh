#!/bin/bash
# usage: make_certificates.sh FOLDER
# Makes a CA, and in FOLDER a subfolder for each of the two secrets that the manifests mount.
set -euo pipefail
(($# == 1)) || { echo "usage: $0 FOLDER" >&2 && exit 2; }
umask 077
mkdir "$1"
cd "$1"

# usage: certify NAME FILE_STEM ARGUMENT...
certify() {
  local log
  log=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
    -subj "/CN=$1" -keyout "$2.key" -out "$2.crt" "${@:3}" 2>&1) || { echo "$log" >&2 && exit 1; }
}

# usage: issue SECRET NAME USAGE
issue() {
  mkdir "$1"
  cp ca.crt "$1"
  certify "$2" "$1/tls" -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:false \
    -addext "subjectAltName=DNS:$2" -addext "extendedKeyUsage=$3"
}

certify muster-ca ca
# A driver checks each worker's certificate against the name that it was given, not the pod's address.
issue muster-worker-tls muster-workers serverAuth
issue muster-driver-tls muster-driver clientAuth
