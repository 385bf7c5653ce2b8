#!/bin/bash
# usage: make_certificates.sh FOLDER
# Writes NAME.pem and NAME.key for each certificate that the tests of TLS use.
set -euo pipefail
cd "$1"

# usage: issue NAME SIGNER DAYS EXTENSION
issue() {
  local signer=(-CA "$2.pem" -CAkey "$2.key")
  [[ $1 == "$2" ]] && signer=(-signkey "$1.key")
  openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout "$1.key" -subj "/CN=$1" -out "$1.csr"
  openssl x509 -req -in "$1.csr" "${signer[@]}" -days "$3" -extfile <(echo "$4") -out "$1.pem"
} 2>/dev/null

authority=basicConstraints=critical,CA:true
names=subjectAltName=DNS:localhost,IP:127.0.0.1
issue ca ca 2 $authority
issue other_ca other_ca 2 $authority
issue expired_ca expired_ca -1 $authority
issue server ca 2 $names
issue client ca 2 $names
issue expired ca -1 $names
issue stranger other_ca 2 $names
issue under_expired_ca expired_ca 2 $names
