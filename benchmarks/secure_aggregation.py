"""Prints the CPU time that secure aggregation adds to a site's round, in Muster and in Flower.

Muster's is measured on real site processes. For Flower this calls the four stages of SecAgg+'s own client
code, with the defaults of SecAggPlusWorkflow. Nothing is sent, so Flower's figure leaves out its messages.
"""

import argparse
import importlib
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from flwr.common import Parameters, ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import Key
from tables import markdown, publish, significant

PROGRAM = Path(__file__).resolve().parents[1] / "build/benchmarks/secure/secure_benchmark"
TENSORS = 10

# The package has a function of the same name, which hides this module from a plain import.
client = importlib.import_module("flwr.client.mod.secure_aggregation.secaggplus_mod")


def flower_round(sites: int, update: Parameters) -> float:
    """Site 0 is timed. The others go only as far as sharing their keys."""
    seconds = 0.0

    def stage(function: Callable[..., Any], site: int, *arguments: object) -> Any:
        nonlocal seconds
        start = time.process_time()
        answer = function(states[site], *arguments)
        if site == 0:
            seconds += time.process_time() - start
        return answer

    everyone = list(range(sites))
    states = [client.SecAggPlusState(nid=site) for site in everyone]
    settings = {
        Key.SAMPLE_NUMBER: sites,
        Key.SHARE_NUMBER: sites,
        Key.THRESHOLD: sites // 2 + 1,
        Key.CLIPPING_RANGE: 8.0,
        Key.TARGET_RANGE: 2**22,
        Key.MOD_RANGE: 2**32,
        Key.MAX_WEIGHT: 1000.0,
    }
    keys = [stage(client._setup, site, settings) for site in everyone]
    roster = {str(i): [k[Key.PUBLIC_KEY_1], k[Key.PUBLIC_KEY_2]] for i, k in enumerate(keys)}
    sent = [stage(client._share_keys, site, roster) for site in everyone]
    received = {
        Key.SOURCE_LIST: everyone[1:],
        Key.CIPHERTEXT_LIST: [s[Key.CIPHERTEXT_LIST][s[Key.DESTINATION_LIST].index(0)] for s in sent[1:]],
    }
    stage(client._collect_masked_vectors, 0, received, 100, update)
    stage(client._unmask, 0, {Key.ACTIVE_NODE_ID_LIST: everyone, Key.DEAD_NODE_ID_LIST: []})
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--parameters", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--update-docs", action="store_true")
    options = parser.parse_args()
    elements = options.parameters // TENSORS

    sizes = map(str, (options.sites, TENSORS, elements, options.rounds))
    plain, secure = map(float, subprocess.check_output([PROGRAM, *sizes]).split())
    random = np.random.default_rng(0)
    update = ndarrays_to_parameters([random.standard_normal(elements, np.float32) for _ in range(TENSORS)])
    flower = statistics.median(flower_round(options.sites, update) for _ in range(options.rounds))

    added = secure - plain
    rows = [
        ("Muster: a plain round", significant(plain)),
        ("Muster: a secure round", significant(secure)),
        ("Muster: what secure aggregation adds", significant(added)),
        ("Flower: what SecAgg+ adds", f"{significant(flower)}, or {flower / added:.1f} times as much"),
    ]
    header = (f"{options.sites} sites, {options.parameters:,} parameters", "A site's CPU seconds")
    publish("secure", markdown(header, rows), options.update_docs)


if __name__ == "__main__":
    main()
