"""Runs a TensorFlow Federated program on Muster, with no edit."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from muster._errors import Error
from muster._options import Options, Tls, checked
from muster.tff._takeover import take_over_on_import


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m muster.tff",
        description=__doc__,
        epilog="Example: python -m muster.tff --seed 1 train.py --rounds 100",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--workers", metavar="A,B", help="run the clients on this pool")
    add("--address", help="run everything on this worker")
    add("--seed", type=int, metavar="N", help="make the whole run repeat")
    add("--fallback", action="store_true", help="run on TFF's own worker what needs an op that Muster lacks")
    add(
        "--clients", type=int, default=0, metavar="N", help="the number of clients, where a call's arguments do not say"
    )
    add("--threads", type=int, metavar="N", help="compute threads; by default one for each usable core")
    add("--device", metavar="NAME", help="compute on this GPU: cuda[:N] or opencl[:N]")
    add("--allow-cpu", action="store_true", help="run on the CPU the steps that the GPU cannot")
    add("--data-root", metavar="DIR", help="let computations read files only under this folder")
    add("--tls-ca", metavar="PEM", help="the CA that signed the workers' certificates")
    add("--tls-cert", metavar="PEM", help="the certificate to show them")
    add("--tls-key", metavar="PEM", help="its private key")
    add("--worker-flag", action="append", default=[], metavar="FLAG", help="run on a private worker, with this flag")
    add("program", nargs=argparse.PARSER, metavar="PROGRAM.py", help="the program, and its own arguments")
    return parser


def _options(arguments: argparse.Namespace) -> Options:
    options = Options(
        workers=arguments.workers,
        address=arguments.address,
        seed=arguments.seed,
        threads=arguments.threads,
        data_root=arguments.data_root and os.path.abspath(arguments.data_root),
        device=arguments.device,
        allow_cpu=arguments.allow_cpu or None,
        flags=arguments.worker_flag,
    )
    if arguments.tls_ca is not None:
        files = arguments.tls_ca, arguments.tls_cert, arguments.tls_key
        options["tls"] = Tls(*(file and os.path.abspath(file) for file in files))
    return options


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    program = arguments.program[0]
    if not os.path.exists(program):
        parser.error(f"there is no file {program!r}")
    if arguments.tls_ca is None and (arguments.tls_cert or arguments.tls_key):
        parser.error("--tls-cert and --tls-key need --tls-ca")
    if arguments.fallback and arguments.data_root:
        parser.error("--fallback does not go with --data-root, since TFF's own worker reads any file")
    try:
        options = checked(_options(arguments))  # Finds a wrong option before TensorFlow's slow import.
    except Error as error:
        parser.error(error.details())
    take_over_on_import(options, arguments.clients, arguments.fallback)

    # As `python PROGRAM.py` would have them.
    sys.argv = arguments.program
    folder = os.path.dirname(os.path.realpath(program))
    sys.path[:1] = [folder] if sys.path[0] in ("", os.getcwd()) else [folder, sys.path[0]]
    runpy.run_path(os.path.abspath(program), run_name="__main__")


if __name__ == "__main__":
    main()
