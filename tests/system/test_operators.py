"""The manifests and the metrics, before the tools that operators check them with."""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MUSTER = str(Path(os.environ["MUSTER"]).resolve())
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster" / "operator" / "bin"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    path = tmp_path_factory.mktemp("rendered") / "muster.yaml"
    path.write_text(output_of(TOOLS / "kustomize", "build", ROOT / "deploy"))
    return path


@pytest.mark.parametrize("version", ["1.32", "1.36"])
def test_the_manifests_fit_kubernetess_schemas(manifests, version, tmp_path):
    validate = [TOOLS / "kubernetes-validate", "--strict", f"--kubernetes-version={version}"]
    assert output_of(*validate, manifests).count(" passed ") == 4
    mistyped = tmp_path / "mistyped.yaml"
    mistyped.write_text(manifests.read_text().replace("readinessProbe", "readynessProbe"))
    assert run(*validate, mistyped).returncode != 0


def test_the_pods_run_this_version_as_the_images_user(manifests):
    version = output_of(MUSTER, "--version").split()[-1]
    user = re.search(r"^USER ([1-9]\d*):", (ROOT / "deploy" / "Dockerfile").read_text(), re.M)[1]
    objects = yaml.safe_load_all(manifests.read_text())
    pods = [item["spec"]["template"]["spec"] for item in objects if "template" in item["spec"]]
    found = [(pod["containers"][0]["image"], pod["securityContext"]["runAsUser"]) for pod in pods]
    assert found == [(f"muster:{version}", int(user))] * 2


def test_an_eviction_uses_up_none_of_the_jobs_tries(manifests):
    (job,) = (item for item in yaml.safe_load_all(manifests.read_text()) if item["kind"] == "Job")
    evicted = {"type": "DisruptionTarget", "status": "True"}
    assert job["spec"]["podFailurePolicy"]["rules"] == [{"action": "Ignore", "onPodConditions": [evicted]}]
    assert job["spec"]["template"]["spec"]["restartPolicy"] == "Never"  # Kubernetes refuses the policy otherwise.


def test_the_job_outlives_its_pods(manifests, tmp_path):
    output_of(ROOT / "deploy" / "make_certificates.sh", tmp_path / "secrets")
    # The process namespace ends everything that was started in it when the script ends.
    isolate = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    print(output_of(*isolate, sys.executable, HERE / "rolling_restart.py", manifests, MUSTER, tmp_path / "secrets"))


def test_promtool_accepts_the_metrics():
    with subprocess.Popen([MUSTER, "worker", "--port=0", "--metrics-port=0"], stderr=subprocess.PIPE) as worker:
        try:
            address, url = (worker.stderr.readline().split()[-1].decode() for _ in range(2))
            output_of(MUSTER, "train", "--model=softmax", "--rounds=2", f"--workers={address}")
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                metrics = page.read().decode()
        finally:
            worker.terminate()
    assert "muster_clients_total 20" in metrics
    output_of(TOOLS / "promtool", "check", "metrics", input=metrics)
