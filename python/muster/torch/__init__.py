"""Trains PyTorch models on Muster. PyTorch traces the model in this process, and no worker needs it."""

from muster.torch._errors import TraceError
from muster.torch._function import function
from muster.torch._saving import save
from muster.torch._trainer import Trainer, train

__all__ = ["TraceError", "Trainer", "function", "save", "train"]
