"""The rules for all ATen ops that are not layers of neural networks."""

from muster.torch._lowering.rules import (  # noqa: F401
    activations,
    elementwise,
    factories,
    fourier,
    indexing,
    linalg,
    reductions,
    sorting,
    varying_sizes,
    views,
)
