"""A learning process composed from its parts, whose hyperparameters change and whose server rejects NaN."""

import collections

import numpy as np
import tensorflow_federated as tff
import toy

templates, sgd = tff.learning.templates, tff.learning.optimizers.build_sgdm
model_fn, data = toy.regression()
weights_type = tff.learning.models.weights_type_from_model(model_fn)
client_work = templates.build_model_delta_client_work(model_fn, sgd(0.05), tff.learning.ClientWeighting.UNIFORM)
process = templates.compose_learning_process(
    tff.tensorflow.computation(lambda: tff.learning.models.ModelWeights.from_model(model_fn())),
    templates.build_broadcast_process(weights_type),
    client_work,
    tff.learning.add_debug_measurements(tff.aggregators.MeanFactory()).create(
        weights_type.trainable, tff.TensorType(np.float32)
    ),
    templates.build_apply_optimizer_finalizer(sgd(1.0), weights_type, templates.reject_non_finite_update),
)
state = toy.assert_learns(process, data).state
weights = process.get_model_weights(state).trainable

poisoned = [client.map(lambda b: collections.OrderedDict(x=b["x"] * np.nan, y=b["y"])) for client in data]
rejected = process.next(state, poisoned)
assert rejected.metrics["finalizer"]["update_non_finite"] == 1
toy.assert_same(process.get_model_weights(rejected.state).trainable, weights)

hparams = process.get_hparams(state)
hparams["client_work"]["learning_rate"] = 0.0
frozen = process.next(process.set_hparams(state, hparams), data)
toy.assert_same(process.get_model_weights(frozen.state).trainable, weights)
