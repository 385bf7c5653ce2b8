"""The two kinds of server that the cluster tests run against: TensorFlow's own, and `muster worker`.

TensorFlow's servers listen on every interface, and those in this process stay until it ends.
"""

import contextlib
import functools
import os
import socket
import subprocess
import sys

import tensorflow as tf
from processes import MUSTER

CPUS = 2
v1 = tf.compat.v1
os.environ["no_grpc_proxy"] = "localhost,127.0.0.1"
# Otherwise TensorFlow's servers wait for ever for a task that has died.
os.environ["GRPC_FAIL_FAST"] = "true"

TENSORFLOW_PROCESS = """
import sys
import tensorflow as tf
server = tf.distribute.Server.create_local_server()
print("listening on", server.target, file=sys.stderr, flush=True)
sys.stdin.read()
"""


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{probe.getsockname()[1]}" for probe in probes]


def config(jobs=None, share=False, **fields):
    """A session's configuration. Grappler is off, so that TensorFlow runs the graph as it was written."""
    proto = v1.ConfigProto(cluster_def=tf.train.ClusterSpec(jobs).as_cluster_def() if jobs else None, **fields)
    proto.experimental.share_session_state_in_clusterspec_propagation = share
    proto.graph_options.rewrite_options.disable_meta_optimizer = True
    proto.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    return proto


def connect(address, jobs=None, graph=None, **fields):
    return v1.Session(f"grpc://{address}", graph=graph, config=config(jobs, **fields))


class Servers:
    """Starts servers when they are first needed. Each has two CPUs, and is given by its address."""

    def __init__(self):
        self.processes = {}

    def close(self):
        for address in list(self.processes):
            self.kill(address)

    def kill(self, address):
        with self.processes.pop(address) as process:
            process.kill()

    def spawn(self, *command):
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        line = next(line for line in process.stderr if "listening on" in line)
        address = f"localhost:{line.rsplit(':', 1)[1].strip()}"
        self.processes[address] = process
        return address

    @functools.cached_property
    def loose(self):
        """Three that know nothing of each other."""
        return [self.start() for _ in range(3)]

    @functools.cached_property
    def fixed(self):
        """The jobs of three that were started as a cluster."""
        ps, *workers = free_addresses(3)
        jobs = {"ps": [ps], "worker": workers}
        for job, addresses in jobs.items():
            for task in range(len(addresses)):
                self.start_member(jobs, job, task)
        return jobs

    def session(self, tasks=3, master=0, **fields):
        """A session on the default graph that brings the job "worker"."""
        return connect(self.loose[master], {"worker": self.loose[:tasks]}, **fields)


class TensorFlowServers(Servers):
    is_muster = False
    _running = []

    def start(self):
        return self.start_member({"localhost": ["localhost:0"]}, "localhost", 0)

    def start_member(self, jobs, job, task):
        # With only a thread for each core, its iterators can wait for each other for ever.
        options = config(device_count={"CPU": CPUS}, inter_op_parallelism_threads=16)
        server = tf.distribute.Server(jobs, job, task, config=options)
        self._running.append(server)
        return server.target.removeprefix("grpc://")

    def start_process(self):
        return self.spawn(sys.executable, "-c", TENSORFLOW_PROCESS)


class MusterServers(Servers):
    is_muster = True

    def start(self, *flags, port=0):
        return self.spawn(MUSTER, "worker", f"--port={port}", f"--cpu-devices={CPUS}", *flags)

    def start_member(self, jobs, job, task):
        cluster = ";".join(f"{name}={','.join(addresses)}" for name, addresses in jobs.items())
        port = jobs[job][task].rsplit(":", 1)[1]
        return self.start(f"--cluster={cluster}", f"--job={job}", f"--task={task}", port=port)

    start_process = start


def task(number, cpu=None):
    return tf.device(f"/job:worker/task:{number}" + ("" if cpu is None else f"/cpu:{cpu}"))


def full_name(number, cpu=0, job="worker"):
    return f"/job:{job}/replica:0/task:{number}/device:CPU:{cpu}"
