"""FedAvg on a model that was saved and loaded again, with a private aggregator; and with sampled metrics."""

import tempfile

import tensorflow as tf
import tensorflow_federated as tff
import toy

algorithms, models = tff.learning.algorithms, tff.learning.models
optimizer = tff.learning.optimizers.build_sgdm(0.05)
model_fn, data = toy.regression()

with tempfile.TemporaryDirectory() as folder:
    spec = tuple(data[0].element_spec.values())
    keras = models.functional_model_from_keras(toy.stack([3]), tf.keras.losses.MeanSquaredError(), spec)
    models.save_functional_model(keras, folder)
    loaded = models.load_functional_model(folder)
    private = tff.learning.dp_aggregator(noise_multiplier=0.0, clients_per_round=2)
    process = algorithms.build_unweighted_fed_avg(
        lambda: models.model_from_functional(loaded), optimizer, model_aggregator=private
    )
    toy.assert_learns(process, [client.map(lambda b: (b["x"], b["y"])) for client in data])

sampling = algorithms.build_weighted_fed_avg(
    model_fn, optimizer, metrics_aggregator=tff.learning.metrics.finalize_then_sample
)
counts = sampling.next(sampling.initialize(), data).metrics["client_work"]["train"]["num_examples"]
assert sorted(counts) == [5, 7], counts
