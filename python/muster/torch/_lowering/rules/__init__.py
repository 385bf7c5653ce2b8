"""The rules for all ATen ops that are not layers of neural networks."""
