"""Runs rendered manifests as Kubernetes would, as far as namespaces can show it. Needs root.

A pod has its own network, processes and read-only root, and its manifest's user, arguments and volumes. A headless
service is a name in a DNS server, with the address of each pod whose readiness probe passes.
"""

import itertools
import json
import os
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

import grpc
import psutil
from processes import until

NODE, DOMAIN, STATE = "10.77.0.1", "default.svc.cluster.local", Path("/run/cluster")


def shell(script):
    subprocess.run(["bash", "-euc", script], check=True)


def passes_probe(address):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=10) == b"\x08\x01"
        except grpc.RpcError:
            return False


class Pod:
    def __init__(self, cluster, number, template, arguments):
        spec, name = template["spec"], f"pod{number}"
        (self.container,) = spec["containers"]
        self.labels, self.ip, self.ready = template["metadata"]["labels"], f"10.77.0.{number}", False
        self.out, self.log, root = (STATE / f"{name}.{part}" for part in ("out", "log", "root"))
        security = spec["securityContext"]
        shell(f"""
            ip netns add {name}
            ip link add {name} type veth peer name eth0 netns {name}
            ip link set {name} master pods up
            ip -n {name} address add {self.ip}/24 dev eth0
            ip -n {name} link set eth0 up
            ip -n {name} link set lo up
            mkdir {root} && mount -t tmpfs -o mode=755 none {root} && cd {root}
            mkdir usr dev proc etc && mount --bind -o ro /usr usr && mount --rbind /dev dev
            ln -s usr/lib usr/lib64 . && touch muster && mount --bind {shlex.quote(cluster.program)} muster
            printf 'nameserver {NODE}\\nsearch {DOMAIN}\\noptions ndots:5\\n' >etc/resolv.conf
        """)
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            source, target = cluster.provide(volumes[mount["name"]], security["fsGroup"]), f"{root}{mount['mountPath']}"
            shell(f"mkdir {target} && mount --bind -o {'ro' if mount.get('readOnly') else 'rw'} {source} {target}")
        shell(f"mount -o remount,ro {root}")
        user = [f"--setuid={security['runAsUser']}", f"--setgid={security['runAsGroup']}"]
        isolate = ["ip", "netns", "exec", name, "unshare", "--pid", "--fork", "--mount-proc", f"--root={root}", *user]
        with self.out.open("w") as out, self.log.open("w") as log:
            self.process = subprocess.Popen([*isolate, "/muster", *arguments], stdout=out, stderr=log)

    def probe(self, kind):
        return passes_probe(f"{self.ip}:{self.container[kind]['grpc']['port']}")

    def wait_until_ready(self):
        until(lambda: self.probe("readinessProbe"), "a ready pod")
        self.ready = True

    def terminate(self):
        """Returns the exit status."""
        self.ready = False
        psutil.Process(self.process.pid).children()[0].send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def printed(self):
        return [json.loads(line) for line in self.out.read_text().split("\n")[:-1]]

    def logged(self):
        return [json.loads(line)["message"] for line in self.log.read_text().split("\n")[:-1]]


class Cluster:
    """Make it only as the first process of new network, mount and process namespaces."""

    def __init__(self, objects, program, secrets):
        assert os.getpid() == 1, "this changes the network and the mounts"
        self.objects, self.program, self.secrets, self.pods = objects, program, Path(secrets), []
        self.numbers = itertools.count(2)
        shell(f"""
            mount -t tmpfs none /run && mkdir {STATE}
            ip link set lo up
            ip link add pods type bridge && ip address add {NODE}/24 dev pods && ip link set pods up
        """)
        names = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        names.bind((NODE, 53))
        threading.Thread(target=self.serve_names, args=[names], daemon=True).start()

    def find(self, kind):
        (found,) = (item for item in self.objects if item["kind"] == kind)
        return found

    def start(self, kind, *more_arguments, arguments=None):
        template = self.find(kind)["spec"]["template"]
        arguments = arguments or [*template["spec"]["containers"][0]["args"], *more_arguments]
        self.pods.append(Pod(self, next(self.numbers), template, arguments))
        return self.pods[-1]

    def provide(self, volume, group):
        if secret := volume.get("secret"):
            folder = STATE / secret["secretName"]
            if not folder.exists():
                shutil.copytree(self.secrets / secret["secretName"], folder)
                shell(f"chgrp {group} {folder}/* && chmod {secret['defaultMode']:o} {folder}/* && chmod 755 {folder}")
            return folder
        assert volume["persistentVolumeClaim"]["claimName"] == self.find("PersistentVolumeClaim")["metadata"]["name"]
        folder = STATE / "claim"
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(0o2775)
        return folder

    def addresses(self, name):
        service = self.find("Service")
        if name != f"{service['metadata']['name']}.{DOMAIN}" or service["spec"]["clusterIP"] != "None":
            return []
        return [pod.ip for pod in self.pods if pod.ready and service["spec"]["selector"].items() <= pod.labels.items()]

    def serve_names(self, server):
        while True:
            query, sender = server.recvfrom(512)
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            found = self.addresses(".".join(labels).lower())
            flags = 0x8580 if found else 0x8583  # An answer, or no such name.
            found = found if query[at + 1 : at + 3] == b"\0\1" else []  # Only IPv4.
            records = [struct.pack(">HHHIH", 0xC00C, 1, 1, 5, 4) + socket.inet_aton(ip) for ip in found]
            header = query[:2] + struct.pack(">5H", flags, 1, len(found), 0, 0)
            server.sendto(header + query[12 : at + 5] + b"".join(records), sender)
