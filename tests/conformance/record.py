#!/usr/bin/env python3
"""Runs a TFF program on the stock worker and saves each invocation as a case.

usage: scripts/loopback_only.sh python record.py OUT_DIR PROGRAM.py [ARG...]

RECORD_REPEATS (default 2) is how many invocations of one computation are kept.
"""

import collections
import hashlib
import os
import runpy
import sys
from pathlib import Path

import grpc
import psutil
import tensorflow_federated as tff
from isolation import require_loopback_only
from wire import Case, encode


def install(out: Path, repeats: int) -> None:
    stub = tff.framework.RemoteExecutorGrpcStub
    clients, values, calls, seen = {}, {}, {}, collections.Counter()

    def key(request, ref):
        return request.executor.id, ref.id

    def save(request, call, **outcome):
        function, argument = call
        digest = hashlib.sha256(function).digest()
        seen[digest] += 1
        if seen[digest] <= repeats:
            number = sum(min(n, repeats) for n in seen.values())
            Case(clients[request.executor.id], function, argument, **outcome).save(out / f"{number:03}.case")

    def on_get_executor(request, response):
        clients[response.executor.id] = request.cardinalities[0].cardinality

    def on_create_value(request, response):
        values[key(request, response.value_ref)] = request.value.SerializeToString()

    def on_create_struct(request, response):
        parts = [(e.name.encode(), values.get(key(request, e.value_ref))) for e in request.element]
        if all(value is not None for _, value in parts):
            elements = b"".join(encode(1, encode(1, name) + encode(2, value)) for name, value in parts)
            values[key(request, response.value_ref)] = encode(3, elements)

    def on_create_call(request, response):
        function = values.get(key(request, request.function_ref))
        argument = values.get(key(request, request.argument_ref))
        if function is not None and (argument is not None) == request.HasField("argument_ref"):
            calls[key(request, response.value_ref)] = function, argument

    def on_compute(request, response):
        if call := calls.pop(key(request, request.value_ref), None):
            save(request, call, result=response.value.SerializeToString())

    def on_dispose(request, response):
        for ref in request.value_ref:
            values.pop(key(request, ref), None)

    def watch(name, observer):
        original = getattr(stub, name)

        def watched(self, request):
            try:
                response = original(self, request)
            except grpc.RpcError as error:
                if name == "compute" and (call := calls.pop(key(request, request.value_ref), None)):
                    save(request, call, error_code=error.code().value[0], error_message=error.details())
                raise
            observer(request, response)
            return response

        setattr(stub, name, watched)

    for observer in (on_get_executor, on_create_value, on_create_struct, on_create_call, on_compute, on_dispose):
        watch(observer.__name__.removeprefix("on_"), observer)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    require_loopback_only()
    out_dir = Path(sys.argv[1])
    out_dir.mkdir(parents=True, exist_ok=True)
    install(out_dir, int(os.environ.get("RECORD_REPEATS", 2)))
    sys.argv = sys.argv[2:]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        for worker in psutil.Process().children():  # TFF can leave its worker running at exit.
            worker.kill()
