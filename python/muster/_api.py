"""The names that `muster` itself offers."""

from muster._computation import computation, python_function
from muster._core import (
    Computation,
    Expr,
    Placement,
    Type,
    devices,
    federated_aggregate,
    federated_broadcast,
    federated_eval,
    federated_map,
    federated_max,
    federated_mean,
    federated_min,
    federated_secure_modular_sum,
    federated_secure_select,
    federated_secure_sum,
    federated_secure_sum_bitwidth,
    federated_select,
    federated_sum,
    federated_value,
    federated_zip,
    load,
    sequence_map,
    sequence_reduce,
    sequence_sum,
)
from muster._errors import Error, TypeMismatch
from muster._functions import Client, Function
from muster._options import Options, Tls
from muster._runtime import Runtime
from muster._server import Server
from muster._sites import Sites

CLIENTS = Placement.CLIENTS
SERVER = Placement.SERVER

__all__ = [
    "CLIENTS",
    "SERVER",
    "Client",
    "Computation",
    "Error",
    "Expr",
    "Function",
    "Options",
    "Placement",
    "Runtime",
    "Server",
    "Sites",
    "Tls",
    "Type",
    "TypeMismatch",
    "computation",
    "devices",
    "federated_aggregate",
    "federated_broadcast",
    "federated_eval",
    "federated_map",
    "federated_max",
    "federated_mean",
    "federated_min",
    "federated_secure_modular_sum",
    "federated_secure_select",
    "federated_secure_sum",
    "federated_secure_sum_bitwidth",
    "federated_select",
    "federated_sum",
    "federated_value",
    "federated_zip",
    "load",
    "python_function",
    "sequence_map",
    "sequence_reduce",
    "sequence_sum",
]
