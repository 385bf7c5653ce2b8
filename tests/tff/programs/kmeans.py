"""Federated k-means on points scattered around three centres."""

import numpy as np
import recorded
import tensorflow_federated as tff
import training

clients = [data.map(lambda example: example["x"]) for data in training.blobs(features=4, classes=3)]
points = np.array([point for data in clients for point in data.as_numpy_iterator()])


def inertia(centroids: np.ndarray) -> float:
    return float(np.square(points[:, None] - centroids).sum(-1).min(-1).mean())


process = tff.learning.algorithms.build_fed_kmeans(num_clusters=3, data_shape=(4,), random_seed=(1, 2))
state = process.initialize()
history = [inertia(process.get_model_weights(state))]
for number in range(1, 4):
    output = process.next(state, clients)
    state = output.state
    history.append(inertia(process.get_model_weights(state)))
    recorded.check(centroids=process.get_model_weights(state))
    print(f"round {number}: inertia {history[-1]:.4f}, {dict(output.metrics['client_work'])}")

assert output.metrics["client_work"]["num_examples"] == len(points)
assert history[-1] < history[0], history
