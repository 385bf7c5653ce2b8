"""Runs a TFF computation on a Ray pool. test_ray.py runs it where there is only loopback."""

import tempfile

import numpy as np
import ray
import tensorflow_federated as tff
from ray_scenario import start_ray

import muster

with tempfile.TemporaryDirectory() as scratch:
    start_ray(scratch)
    try:
        with muster.ray.start_pool(2) as pool:
            muster.tff.set_default_context(workers=pool)
            total = tff.federated_computation(tff.federated_sum, tff.FederatedType(np.int32, tff.CLIENTS))
            assert total([1, 2, 3]) == 6
    finally:
        ray.shutdown()
