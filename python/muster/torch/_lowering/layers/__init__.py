"""The rules for the layers of neural networks."""
