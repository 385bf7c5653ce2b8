"""usage: rolling_restart.py MANIFESTS PROGRAM SECRETS

Starts the job before its workers, replaces every worker and then the driver, and expects the weights of a local run.
"""

import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import yaml
from processes import until
from toy_cluster import Cluster, passes_probe

TRAINING = ["--model=softmax", "--eval-every=0"]


def clients_run_by(pod):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{pod.ip}:9464/metrics") as page:
        return float(re.search(r"^muster_clients_total (.*)", page.read().decode(), re.M)[1])


def start_worker(cluster):
    pod = cluster.start("Deployment")
    pod.wait_until_ready()
    assert pod.probe("livenessProbe")
    assert not passes_probe(f"{pod.ip}:10000"), "the worker's own port answers without TLS"
    until(lambda: clients_run_by(pod) > 0, f"work on {pod.ip}")
    return pod


def run(cluster):
    driver = cluster.start("Job", *TRAINING, "--rounds=1000000")
    until(lambda: any("muster-workers" in line for line in driver.logged()), "the driver miss its workers")
    workers = [start_worker(cluster) for _ in range(cluster.find("Deployment")["spec"]["replicas"])]

    tls = [argument for argument in driver.container["args"] if argument.startswith("--tls-")]
    status = cluster.start("Job", arguments=["status", "muster-workers:10000", "--json", "--timeout=60", *tls])
    assert status.process.wait(120) == 0
    assert sorted(row["address"] for row in status.printed()) == sorted(f"{pod.ip}:10000" for pod in workers)

    # All at once, so that the driver has only workers that are stopping, and then none.
    assert [pod.terminate() for pod in workers] == [0] * len(workers)
    start_worker(cluster)

    assert driver.terminate() != 0
    stopped_at = driver.printed()[-1]["round"]
    rounds = f"--rounds={stopped_at + 5}"
    driver = cluster.start("Job", *TRAINING, rounds)
    assert driver.process.wait(120) == 0
    assert driver.printed()[0]["round"] > stopped_at

    local = subprocess.run([cluster.program, "train", "--json", *TRAINING, rounds], capture_output=True, check=True)
    assert json.loads(local.stdout.splitlines()[-1])["weights_hash"] == driver.printed()[-1]["weights_hash"]
    print(f"{stopped_at + 5} rounds on changing pods gave the local weights")


if __name__ == "__main__":
    manifests, program, secrets = sys.argv[1:]
    cluster = Cluster(list(yaml.safe_load_all(Path(manifests).read_text())), program, secrets)
    try:
        run(cluster)
    finally:
        for pod in cluster.pods:
            print(pod.ip, pod.log.read_text(), sep="\n", file=sys.stderr)
