"""Averages updates with central differential privacy, both without noise and with it."""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
from numpy.testing import assert_allclose, assert_array_equal

SIZE, CLIENTS = 400, 4
UPDATE = tff.to_type([tff.TensorType(np.float32, [SIZE - 1]), np.float32])
SPECS = [tf.TensorSpec([SIZE - 1]), tf.TensorSpec([])]
ROWS = np.float32(np.sin(np.arange(SIZE)) * [[0.01], [0.05], [-0.2], [1.0]])
UPDATES = [[row[:-1], row[-1]] for row in ROWS]
Private = tff.aggregators.DifferentiallyPrivateFactory


def errors_by_round(factory: Private, bounds: list[float]) -> list[np.ndarray]:
    """Runs one round per clipping bound; returns each result's distance from the exact clipped mean."""
    process = factory.create(UPDATE)
    state, errors = process.initialize(), []
    for bound in bounds:
        output = process.next(state, UPDATES)
        exact = np.mean(ROWS * np.minimum(1, bound / np.linalg.norm(ROWS, axis=1, keepdims=True)), axis=0)
        state = output.state
        errors.append(np.append(*output.result) - exact)
    return errors


def assert_noise(error: np.ndarray, stddev: float) -> None:
    assert abs(error.mean()) < 0.3 * stddev and 0.8 * stddev < error.std() < 1.2 * stddev


def fixed_gaussian() -> None:
    assert_allclose(errors_by_round(Private.gaussian_fixed(0.0, CLIENTS, clip=1.0), [1.0]), 0, atol=1e-6)
    first, second = errors_by_round(Private.gaussian_fixed(0.5, CLIENTS, clip=2.0), [2.0, 2.0])
    assert_noise(first, 0.5 * 2.0 / CLIENTS)
    assert_noise(first - second, np.sqrt(2) * 0.5 * 2.0 / CLIENTS)


def adaptive_gaussian() -> None:
    # Half of the clients stay below the bound, so it grows by exp(0.2 * (0.75 - 0.5)) each round.
    exact = Private.gaussian_adaptive(0.0, CLIENTS, initial_l2_norm_clip=1.0, target_unclipped_quantile=0.75,
                                      clipped_count_stddev=0.0)
    assert_allclose(errors_by_round(exact, list(np.exp(0.05 * np.arange(3)))), 0, atol=1e-6)

    noisy = Private.gaussian_adaptive(0.5, CLIENTS, initial_l2_norm_clip=1.0, clipped_count_stddev=1.0)
    assert_noise(errors_by_round(noisy, [1.0])[0], (0.5**-2 - 2.0**-2)**-0.5 / CLIENTS)


def tree_aggregation() -> None:
    exact = Private.tree_aggregation(0.0, CLIENTS, 1.0, SPECS, noise_seed=1)
    assert_allclose(errors_by_round(exact, [1.0] * 2), 0, atol=1e-6)

    # The noise in a running total comes from one tree node per set bit of the round number.
    seeded = Private.tree_aggregation(1.0, CLIENTS, 1.0, SPECS, noise_seed=1, use_efficient=False)
    errors = errors_by_round(seeded, [1.0] * 4)
    for total, nodes in zip(np.cumsum(errors, axis=0), (1, 1, 2, 1), strict=True):
        assert_noise(total, np.sqrt(nodes) / CLIENTS)
    assert_array_equal(errors_by_round(seeded, [1.0])[0], errors[0])

    efficient = Private.tree_aggregation(1.0, CLIENTS, 1.0, SPECS, noise_seed=2)
    assert_noise(sum(errors_by_round(efficient, [1.0] * 4)), np.sqrt(4 / 7) / CLIENTS)


if __name__ == "__main__":
    fixed_gaussian()
    adaptive_gaussian()
    tree_aggregation()
