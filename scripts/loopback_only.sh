#!/bin/bash
# usage: loopback_only.sh COMMAND...
# Runs it in a network namespace that has only loopback. That needs root, or user namespaces.
# TensorFlow's servers and TFF's worker listen on every interface, and Ray probes cloud metadata addresses.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
as_user=()
((EUID == 0)) || as_user=(--map-current-user --keep-caps)
exec unshare --net "${as_user[@]}" sh -c 'ip link set lo up && exec "$@"' - "$@"
