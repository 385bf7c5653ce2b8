"""TensorFlow's servers and TFF's worker listen on every interface, and Ray probes cloud metadata addresses."""

import socket

import psutil


def require_loopback_only() -> None:
    up = [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup]
    if up != ["lo"]:
        raise RuntimeError("this starts servers that reach beyond loopback: run it under scripts/loopback_only.sh")
