"""TensorFlow and TensorFlow Federated, once it is known that they can be used."""

try:
    import tensorflow as tf
    import tensorflow_federated as tff
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"muster.tff needs TensorFlow Federated 0.87: {error}", name=error.name) from error

if not tff.__version__.startswith("0.87."):
    raise ImportError(f"muster.tff needs TensorFlow Federated 0.87, and this is {tff.__version__}")

from tensorflow_federated.proto.v0 import computation_pb2, executor_pb2, executor_pb2_grpc  # noqa: E402

__all__ = ["computation_pb2", "executor_pb2", "executor_pb2_grpc", "tf", "tff"]
