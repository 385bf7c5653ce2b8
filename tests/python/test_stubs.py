"""Stubs that are generated from Muster's .proto files import beside its Python package."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("stubs_first", [True, False])
def test_generated_stubs_import_beside_the_package(pb, tmp_path, stubs_first):
    stubs = Path(pb.service.__file__).parents[2]
    program = f"""
import sys, muster
sys.path.insert({0 if stubs_first else "len(sys.path)"}, {str(stubs)!r})
from muster.proto import executor_service_pb2, executor_service_pb2_grpc
print(executor_service_pb2.CreateResponse(ref=7).ref, muster.__file__ is not None)
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "7 True\n", run.stderr
