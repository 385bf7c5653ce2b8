#!/usr/bin/env python3
"""Installs other simulators outside the checkout, and times them beside `muster train`."""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from peer_report import HELD, MUSTER, MUSTER_AVX2, Results, draw_chart, fastest_peer, figures_table, ratios_table
from tables import DOCS, publish
from training import WARM_UP, WORKLOADS, Figures, run_muster

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = ROOT / "benchmarks" / "peers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"
RESULTS = ROOT / "build" / "peers.json"
ROUNDS = {"many": 12, "mlp": 12, "cnn": 4}
TURNS = {"many": 3, "mlp": 7, "cnn": 2}
TIMEOUT_SECONDS = 1800
AVX2_ONLY = (
    "env",
    "ONEDNN_MAX_CPU_ISA=AVX2",
    "XLA_FLAGS=--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY=avx2",
    "MKL_ENABLE_INSTRUCTIONS=AVX2",
)
# Ray probes the metadata addresses of cloud providers, and TFF's worker listens on every interface.
LOOPBACK_ONLY = (str(ROOT / "scripts" / "loopback_only.sh"),)


@dataclasses.dataclass(frozen=True)
class Peer:
    name: str
    title: str
    variants: tuple[tuple[str, ...], ...] = ((),)  # Each starts the peer's command line. The fastest counts.
    slow_with_many_clients: bool = False
    python_flags: tuple[str, ...] = ()

    @property
    def environment(self) -> Path:
        return CACHE / "tff" if self.name == "tff" else CACHE / "peers" / self.name

    def install(self) -> None:
        lists = [SCRIPTS / "requirements" / f"{self.name}.txt", Path(os.devnull)]
        if self.name == "tff":
            lists = [ROOT / "tests" / "tff" / name for name in ("requirements.txt", "overrides.txt")]
        subprocess.run([ROOT / "scripts" / "install_python.sh", self.environment, *lists], check=True)
        # A first run compiles the modules that it imports, which must not count as the peer's time to start.
        compiled = self.environment / "compiled"
        if not compiled.exists() or compiled.stat().st_mtime < (self.environment / "installed").stat().st_mtime:
            self.run_variant(self.variants[0], "mlp", WARM_UP + 1)
            compiled.touch()

    def run(self, workload: str, rounds: int, prefix: tuple[str, ...] = ()) -> Figures:
        return min((self.run_variant(prefix + v, workload, rounds) for v in self.variants), key=lambda f: f.round_s)

    def run_variant(self, prefix: tuple[str, ...], workload: str, rounds: int) -> Figures:
        command = [*prefix, str(self.environment / "bin" / "python"), *self.python_flags]
        command += [str(SCRIPTS / f"run_{self.name}.py"), workload, f"--rounds={rounds}"]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        # To a file, and in a process group of its own, because a peer's workers can outlive it.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, process_group=0
            )
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(TIMEOUT_SECONDS)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            log.seek(0)
            lines = log.readlines()
        report = next((json.loads(line) for line in lines if line.startswith('{"peer"')), None)
        if report is None:
            raise SystemExit(f"{''.join(lines[-20:])}{self.title} failed on {workload}; --peers can leave it out")
        names = {field.name for field in dataclasses.fields(Figures)}
        return Figures(**{name: figure for name, figure in report.items() if name in names})


PEERS = {
    peer.name: peer
    for peer in (
        Peer("jax", "JAX by hand"),
        Peer("torch", "PyTorch by hand", variants=((), ("env", "TORCH_WORKERS=processes"))),
        Peer("fedjax", "FedJAX"),
        Peer("pfl", "pfl"),
        Peer("flower", "Flower", variants=(LOOPBACK_ONLY,), slow_with_many_clients=True),
        Peer("tff", "TFF", variants=(LOOPBACK_ONLY,), slow_with_many_clients=True),
    )
}


def race(peers: list[Peer], workload: str, rounds_given: int | None) -> dict[str, Figures]:
    """Each peer runs once. The fastest then takes turns with Muster, so that a slow spell falls on both."""
    rounds = rounds_given or ROUNDS[workload]
    best: dict[str, Figures] = {}

    def record(title: str, figures: Figures) -> None:
        print(f"{workload}, {title}: {figures}", file=sys.stderr)
        best[title] = min(best.get(title, figures), figures, key=lambda f: f.round_s)

    def run(peer: Peer, prefix: tuple[str, ...] = ()) -> Figures:
        cut_short = workload == "many" and peer.slow_with_many_clients and rounds_given is None
        return peer.run(workload, WARM_UP + 1 if cut_short else rounds, prefix)

    for peer in peers:
        record(peer.title, run(peer))
    rival = next(peer for peer in peers if peer.title == fastest_peer(best))
    for _ in range(TURNS[workload]):
        record(MUSTER, run_muster(workload, rounds))
        record(rival.title, run(rival))
        record(MUSTER_AVX2, run_muster(workload, rounds, avx2=True))
        record(rival.title + HELD, run(rival, AVX2_ONLY))
    return best


def measure(peers: list[Peer], workloads: list[str], rounds_given: int | None) -> Results:
    results: Results = {}
    for workload in workloads:
        results[workload] = race(peers, workload, rounds_given)
        RESULTS.write_text(json.dumps(results, default=dataclasses.asdict, indent=1))
    return results


def load(path: Path) -> Results:
    stored = json.loads(path.read_text())
    return {workload: {title: Figures(**f) for title, f in row.items()} for workload, row in stored.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, help=f"including {WARM_UP} to warm up; default: {ROUNDS}")
    parser.add_argument("--install-only", action="store_true", help="set the peers up, and time nothing")
    parser.add_argument("--last", action="store_true", help="report the last run, in build/peers.json, again")
    parser.add_argument("--update-docs", action="store_true", help="write the tables and the chart to docs/")
    args = parser.parse_args()
    if args.rounds is not None and args.rounds <= WARM_UP:
        parser.error(f"--rounds must be more than {WARM_UP}")
    if args.last and not RESULTS.exists():
        parser.error(f"there is no {RESULTS} yet")
    peers = [PEERS[name] for name in args.peers]
    for peer in [] if args.last else peers:
        print(f"Setting up {peer.title} in {peer.environment}", file=sys.stderr)
        peer.install()
    if args.install_only:
        return
    results = load(RESULTS) if args.last else measure(peers, args.workloads, args.rounds)
    publish("peers", f"{ratios_table(results)}\n\n{figures_table(results)}", args.update_docs)
    chart = (DOCS if args.update_docs else RESULTS.parent) / "peers.svg"
    draw_chart(results, chart)
    print(f"\nThe chart is in {chart}.")


if __name__ == "__main__":
    main()
