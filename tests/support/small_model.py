"""A network of two layers with buffers and a frozen tensor, and its clients, for tests of the trainer."""

import numpy as np

from muster import _core, _training, ops

FEATURES, HIDDEN = 3, 4


def first_tensors(dtype="float32"):
    """The weights, the buffers and the frozen tensors."""
    random = np.random.default_rng(0)
    shapes = {"body.weight": (FEATURES, HIDDEN), "body.bias": (HIDDEN,), "head.weight": (HIDDEN, 1)}
    weights = {name: (0.5 * random.standard_normal(shape)).astype(dtype) for name, shape in shapes.items()}
    buffers = {"norm.mean": np.zeros(FEATURES, dtype), "norm.batches": np.zeros((), "int64")}
    return weights, buffers, {"scale": np.linspace(0.5, 1.5, FEATURES).astype(dtype)}


def type_of(tensors):
    return _core.Type.tuple([_core.Type.tensor(x.dtype.name, x.shape) for x in tensors.values()], list(tensors))


def make_model(dtype="float32", *, frozen=None, dropout=0.0, name="small", head_used=None):
    """`head_used(x)` says whether the head has a gradient on a batch."""
    weights, buffers, own_frozen = first_tensors(dtype)
    frozen = {**own_frozen, **(frozen or {})}
    batch = _core.Type.parse(f"<{dtype}[?,{FEATURES}],{dtype}[?,1]>")
    parameter = _core.Type.tuple([type_of(weights), type_of(buffers), type_of(frozen), batch])

    def errors(w, f, rows, rate):
        hidden = ops.tanh((rows[0] * f["scale"]) @ w["body.weight"] + w["body.bias"])
        return (ops.dropout(hidden, rate) if rate else hidden) @ w["head.weight"] - rows[1]

    def step(w, b, f, rows):
        loss = ops.mean(ops.square(errors(w, f, rows, dropout)))
        mean = 0.5 * b["norm.mean"] + 0.5 * ops.mean(rows[0], axis=0)
        results = loss, ops.gradient(loss, w), (mean, b["norm.batches"] + 1)
        return results if head_used is None else (*results, (True, True, head_used(rows[0])))

    def evaluate(w, b, f, rows):
        error = errors(w, f, rows, 0)
        return ops.mean(ops.square(error)), {"error": ops.mean(abs(error))}

    return _core.Model(
        name, weights, buffers, frozen, batch, _core.build(parameter, step), _core.build(parameter, evaluate)
    )


def make_clients(sizes=(7, 3, 12, 1, 5), dtype="float32"):
    """Each has its own range of inputs and its own offset, so that they drift apart."""
    random = np.random.default_rng(1)
    clients = []
    for rows in sizes:
        x = random.standard_normal((rows, FEATURES)) + random.standard_normal(FEATURES)
        clients.append([x.astype(dtype), (np.sin(x).sum(1, keepdims=True) + random.normal()).astype(dtype)])
    return clients


def sgd(lr=0.05, **settings):
    return _training.Optimizer("sgd", [{"lr": lr, **settings}])


def make_trainer(model=None, clients=None, **options):
    options = {"optimizer": sgd(), "batch_size": 4, **options}
    return _training.Trainer(model or make_model(), make_clients() if clients is None else clients, **options)


def tensors_of(trainer, client=None):
    return {name: np.from_dlpack(tensor) for name, tensor in trainer.tensors(client).items()}


def hashes(history):
    return [summary["weights_hash"] for summary in history]
