"""Runs on TFF's own worker what Muster cannot."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
import warnings
import weakref
from pathlib import Path
from typing import Any

from muster import _program
from muster._core import Computation
from muster._connection import Connection, Link, start_private
from muster._errors import Error
from muster._process import Process
from muster._wire import Rope
from muster.tff._library import computation_pb2, tf, tff

_CALLER_LEVEL = 6  # From `announce` up to the program that called the computation.


def _start_stock_worker(sample: Rope) -> Link:
    launcher = Path(__file__).with_name("_stock_worker.py")
    program = Path(tff.__file__).parent / "data" / "worker_binary"
    command = [sys.executable, "-I", "-S", str(launcher), str(os.getpid()), str(program)]
    return start_private(lambda socket: Process([*command, socket]), sample)


def _missing_ops(computation: Computation) -> set[str]:
    """A worker's refusal names only those of the first graph that it cannot run."""
    ops: set[str] = set()

    def visit(block: Any) -> tuple[Any, bool]:
        if isinstance(block, tff.framework.CompiledComputation):
            graph = tf.compat.v1.GraphDef.FromString(block.proto.tensorflow.graph_def.value)
            functions = {function.signature.name: function.node_def for function in graph.library.function}
            ops.update({node.op for nodes in (graph.node, *functions.values()) for node in nodes} - functions.keys())
        return block, False

    tree = tff.framework.ComputationBuildingBlock.from_proto(
        computation_pb2.Computation.FromString(computation.serialized)
    )
    tff.framework.transform_postorder(tree, visit)
    return ops - set(subprocess.check_output([_program.path(), "ops"], text=True).split())


class Fallback:
    """TFF's worker starts when it is first needed."""

    def __init__(self, sample: Rope) -> None:
        self.connection = Connection(lambda: _start_stock_worker(sample))
        self._lock = threading.Lock()
        self._announced: weakref.WeakSet[Computation] = weakref.WeakSet()
        # Those that Muster need not be asked about again. Any other was refused for an op in its argument.
        self.beyond_muster: weakref.WeakSet[Computation] = weakref.WeakSet()

    def announce(self, computation: Computation, refusal: Error) -> None:
        """Warns, once for each computation."""
        with self._lock:
            if computation in self._announced:
                return
            self._announced.add(computation)
        cause, missing = refusal.details(), _missing_ops(computation)
        named = set(re.findall(r"\w+", cause))
        if missing & named:
            self.beyond_muster.add(computation)
        also = f". Muster also lacks {', '.join(sorted(missing - named))}" if missing - named else ""
        warnings.warn(f"a computation runs on TFF's own worker, because {cause}{also}", stacklevel=_CALLER_LEVEL)
