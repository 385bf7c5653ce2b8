"""FedProx on clients that each lack one class, with a different cohort in each round."""

import recorded
import tensorflow as tf
import tensorflow_federated as tff
import training


def without(data: tf.data.Dataset, label: int) -> tf.data.Dataset:
    return data.filter(lambda example: tf.not_equal(example["y"], label))


tf.keras.utils.set_random_seed(3)
clients = [without(data, label).repeat(2).batch(8).take(5) for label, data in enumerate(training.blobs(8, 4))]
process = tff.learning.algorithms.build_weighted_fed_prox(
    training.classifier(lambda: training.mlp(8, 16, 4), clients),
    proximal_strength=0.1,
    client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.1),
    server_optimizer_fn=tff.learning.optimizers.build_sgdm(1.0, momentum=0.5))

state, losses = process.initialize(), []
for cohort in (clients[:3], clients, clients[1:]):
    output = process.next(state, cohort)
    state, metrics = output.state, output.metrics["client_work"]["train"]
    print(f"{len(cohort)} clients: {dict(metrics)}")
    losses.append(metrics["loss"])
    recorded.check(metrics=output.metrics)

recorded.check(weights=process.get_model_weights(state))
assert losses[-1] < losses[0], losses
