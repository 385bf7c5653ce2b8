"""`muster site`, `muster certs` and `muster run --accept`, and the administrator's guide as it is written."""

import contextlib
import os
import re
import select
import signal
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
from manual import ROOT
from processes import BUILD, until

import muster as package

GUIDE = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guides/site-administration.md").read_text(), re.DOTALL)
TLS = "--tls-ca authority/ca.crt --tls-cert {0}.crt --tls-key {0}.key"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a shell command in a new folder. Gives its process, with `log()` for what it has written."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BUILD}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "default-state"))
    for variable in ("https_proxy", "HTTPS_PROXY", "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(variable, raising=False)
    started = []

    def run(command, program=True):
        log = tmp_path / f"{len(started)}.log"
        with log.open("w") as out:
            words = ["bash", "-ec", f"exec {command}" if program else command]
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True)
        process.log = log.read_text
        started.append(process)
        return process

    yield run
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finished(process):
    assert process.wait(timeout=180) == 0, process.log()
    return process.log()


def says(process, text):
    until(lambda: text in process.log() or process.poll() is not None, text)
    assert text in process.log(), process.log()


def write_doses(name, dose):
    Path(f"{name}.csv").write_text("dose,outcome\n" + f"{dose},a\n{dose + 0.5},b\n" * 50)


def save_scaled_total():
    """Saves a computation that gives a factor times the sum of all sites' doses."""

    @package.computation("{<dose=float32[?]>}@CLIENTS", "float32@SERVER")
    def total(tables, factor):
        own = package.federated_map(lambda table: table.dose.sum(), tables)
        return package.federated_map(lambda a, b: a * b, (package.federated_sum(own), factor))

    total.save("total.muster")
    return "muster run total.muster --arg '[2]'"


def certify(start, *sites):
    finished(start("muster certs authority"))
    for name in ("hub", *sites):
        finished(start(f"muster certs request {name}"))
        finished(start(f"muster certs sign {name}.csr" + (" --hosts localhost" if name == "hub" else "")))


def test_the_guides_trial(start, port):
    log = finished(start(GUIDE[0].replace(":7000", f":{port}"), program=False))
    for name in ("west", "east", "north"):
        assert f"site {name} joined, with 300 rows" in log
    assert Path("trial/west/audit.jsonl").read_text().count("\n") > 5


def test_the_guides_way_into_a_federation(start, port):
    request, join, pending, approve = (block.replace("fl.example.org:7000", f"localhost:{port}") for block in GUIDE[1:])
    certify(start)
    fingerprint = finished(start(request)).splitlines()[-1]
    assert fingerprint.startswith("Fingerprint: ")
    assert fingerprint in finished(start("muster certs sign west.csr"))
    Path("ca.crt").write_text(Path("authority/ca.crt").read_text())
    write_doses("west", 1)
    site = start(join)
    says(site, "cannot join")

    run = start(f"{save_scaled_total()} --accept localhost:{port} --sites 1 {TLS.format('hub')}")
    says(run, "site west waits for its owner")
    digest = re.search(r"--approve (\w+)", run.log())[1]
    assert digest in finished(start(pending))
    assert [c for c in psutil.Process(site.pid).net_connections("all") if c.status == psutil.CONN_LISTEN] == []
    finished(start(approve.replace("DIGEST", digest)))
    assert "250" in finished(run).splitlines()

    site.terminate()
    finished(site)


def test_a_killed_site_is_left_out_and_the_report_says_so(start, port):
    sites = {}
    for name, dose in (("east", 1), ("north", 10), ("west", 100)):
        write_doses(name, dose)
        approval = "" if name == "north" else "--approve-all"
        sites[name] = start(f"muster site --join localhost:{port} --name {name} --data {name}.csv {approval}")
    command = f"{save_scaled_total()} --accept localhost:{port} --sites 3 --site-patience 0.1"
    run = start(command)
    says(run, "site north waits")
    sites["north"].kill()
    log = finished(run)
    assert "20300" in log.splitlines()
    assert "going on without site north: its connection was lost" in log
    assert "site north took part in 0 of 1 passes" in log
    assert "site west took part in 1 of 1 passes" in log

    start(f"muster site --join localhost:{port} --name north --data north.csv --approve-all")
    assert "22350" in finished(start(command)).splitlines()


@contextlib.contextmanager
def proxy_to(port):
    """An HTTP proxy that leads only to this loopback port. Gives its URL, and the requests that it has had."""
    requests = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline().decode())
            while self.rfile.readline().strip():
                pass
            with contextlib.suppress(OSError), socket.create_connection(("localhost", port)) as far:
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", requests
        server.shutdown()


@pytest.mark.parametrize(("told", "exempt"), [(True, ""), (False, ""), (True, "localhost")])
def test_a_site_uses_the_proxy_only_if_it_is_told_to(start, port, told, exempt):
    certify(start, "west")
    write_doses("west", 1)
    with proxy_to(port) as (url, requests):
        flags = f"--data west.csv --approve-all --once {TLS.format('west')} {'--use-proxy' if told else ''}"
        site = start(f"env https_proxy={url} no_proxy={exempt} muster site --join localhost:{port} {flags}")
        run = start(f"{save_scaled_total()} --accept localhost:{port} --sites west {TLS.format('hub')}")
        assert "250" in finished(run).splitlines()
        finished(site)
    expected = {f"CONNECT localhost:{port}"} if told and not exempt else set()
    assert {line.split(" HTTP")[0] for line in requests} == expected


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("site --name west --data west.csv", "needs --join"),
        ("site --join localhost:{port} --data west.csv", "needs a name"),
        ("site --join localhost:{port} --name west --data west.csv --use-proxy", "https_proxy"),
        ("site --join localhost:{port} --name west --data west.csv --tls-ca ca.crt", "needs all of"),
        ("run total.muster --sites 2", "need --accept"),
        ("run total.muster --accept localhost:0", "needs --sites"),
        ("run total.muster --accept localhost:0 --sites 2", "needs an --arg of type <float32@SERVER>"),
        ("run total.muster --accept localhost:0 --sites 2 --arg [2] --timeout 0.01", "0 of 2 sites have joined"),
        ("certs renew west", "authority, request, sign or revoke"),
        ("certs revoke west", "has no authority"),
        ("certs request west --hosts localhost", "only for sign"),
    ],
)
def test_mistakes_are_named(start, port, command, complaint):
    write_doses("west", 1)
    save_scaled_total()
    process = start(f"muster {command.format(port=port)}")
    assert process.wait(timeout=60) == 1
    assert complaint in process.log()
