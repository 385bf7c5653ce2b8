"""The rules for the layers of neural networks."""

from muster.torch._lowering.layers import (  # noqa: F401  (Importing them registers the rules.)
    attention,
    convolution,
    distances,
    embedding,
    grid_sampling,
    losses,
    normalization,
    packing,
    pooling,
    products,
    recurrent,
    resampling,
    softmax,
)
