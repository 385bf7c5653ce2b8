"""Random ops. The stateless ones must give TensorFlow's bits, and so must seeded ones in a dataset's transformations.
Of the others, only shapes and errors can be pinned."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import EACH_SIZE, FLOATS, INDICES, array, f32, f64, i32, i64, supported
from recorder import CLOSE, EXACT, SHAPE_ONLY, Cases

from families.datasets import collect

Dataset = tf.data.Dataset

SEED = i64([7, -11])
KEY = array([0x0123456789ABCDEF], tf.uint64)
COUNTER = array([5, 1 << 63], tf.uint64)
KEYED = (KEY, COUNTER, i32(1))


def add_streams(c: Cases) -> None:
    for seed in (SEED, i32([-1, 3]), i32([0, 0])):
        c.op("StatelessRandomGetKeyCounter", seed)
    c.op("StatelessRandomGetKeyCounterAlg", SEED)
    c.op("StatelessRandomGetAlg")
    c.op_fails("StatelessRandomGetKeyCounter", i32([1, 2, 3]))
    c.op("StatelessRandomUniformV2", [3], KEY, COUNTER, i32(3))
    c.op("StatelessRandomUniformV2", [300], KEY, array([2**64 - 9, 2**64 - 1], tf.uint64), i32(1))
    c.op_fails("StatelessRandomUniformV2", [3], KEY, COUNTER, i32(2))
    c.op_fails("StatelessRandomUniformV2", [3], COUNTER, COUNTER, i32(1))
    c.op_fails("StatelessRandomUniform", [3], i32(1))
    c.op_fails("StatelessRandomUniform", [-3], SEED)


def add_generators(c: Cases) -> None:
    @tf.function(autograph=False)
    def draws(state: tf.Tensor) -> Any:
        handle = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=None, shared_name="generator")
        tf.raw_ops.AssignVariableOp(resource=handle, value=state)
        states = [tf.raw_ops.RngReadAndSkip(resource=handle, alg=1, delta=delta) for delta in (3, 2**60)]
        return states, tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int64)

    c.graph("generator", draws, i64([1, 2, 3]))
    c.graph("generator whose counter carries", draws, i64([-100, 2, 3]))
    c.graph_fails("generator with a short state", draws, i64([1, 2]))


def add_floats(c: Cases) -> None:
    for name in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
        for dtype in FLOATS:
            c.op(f"Stateless{name}", [3, 7], SEED, dtype=dtype)
            c.op(f"Stateless{name}V2", i64([5]), *KEYED, dtype=dtype)
        for shape in ([], [0, 2]):
            c.op(f"Stateless{name}", i32(shape), SEED)

    def far_samples(seed: tf.Tensor) -> Any:
        samplers = (tf.random.stateless_uniform, tf.random.stateless_normal, tf.random.stateless_truncated_normal)
        return [sample([70001], seed, dtype=d)[::1000] for sample in samplers for d in (tf.float32, tf.float64)]

    c.graph("samples far into the stream", far_samples, SEED)


def add_integers(c: Cases) -> None:
    for dtype in INDICES:
        for low, high in ((-3, 10), (dtype.min, dtype.max)):
            c.op("StatelessRandomUniformInt", [9], SEED, array(low, dtype), array(high, dtype))
            c.op("StatelessRandomUniformIntV2", [9], *KEYED, array(low, dtype), array(high, dtype))
    c.op("StatelessRandomUniformInt", [0], SEED, i32(4), i32(4))
    c.op_fails("StatelessRandomUniformInt", [2], SEED, i32(4), i32(4))
    c.op_fails("StatelessRandomUniformInt", [2], SEED, i32([1]), i32([4]))
    for dtype in (*INDICES, tf.uint32, tf.uint64):
        c.op("StatelessRandomUniformFullInt", [7], SEED, dtype=dtype)
        c.op("StatelessRandomUniformFullIntV2", [7], *KEYED, dtype=dtype)
    c.op("StatelessRandomUniformFullIntV2", [2], *KEYED)


def add_parameterized(c: Cases) -> None:
    for dtype in supported("StatelessRandomPoisson", "dtype"):
        c.op("StatelessRandomPoisson", [9, 4], SEED, array([0, 3, 10, 900], dtype), dtype=dtype)
    c.op("StatelessRandomPoisson", [40, 4], SEED, f64([-1, 9.99, 1e12, np.inf]), dtype=tf.float64)
    c.op("StatelessRandomPoisson", [0, 2], SEED, f32([1, 2]), dtype=tf.int32)
    c.op_fails("StatelessRandomPoisson", [2, 3], SEED, f32([1, 2]), dtype=tf.int32)
    for dtype in supported("StatelessRandomGammaV2", "dtype"):
        c.op("StatelessRandomGammaV2", [20, 3], SEED, array([0.3, 1, 7], dtype))
    c.op("StatelessRandomGammaV3", [2, 2], *KEYED, f32([0.5, 2]))
    c.op_fails("StatelessRandomGammaV2", [3], SEED, f32([[1, 2, 3]]))


def add_selections(c: Cases) -> None:
    for dtype in EACH_SIZE:
        c.op("StatelessShuffle", c.random([9], dtype), *KEYED)
    for shape in ([], [0], [1, 3], [4, 0], [5, 2, 2]):
        c.op("StatelessShuffle", c.random(shape), *KEYED)
    for dtype in supported("StatelessMultinomial"):
        c.op("StatelessMultinomial", c.random([3, 5], dtype, -1, 1), 7, SEED)
    c.op("StatelessMultinomial", f32([[0, -np.inf, np.nan, 1], [-np.inf] * 4]), 9, SEED, output_dtype=tf.int32)
    c.op("StatelessMultinomial", c.random([2, 3]), 0, SEED)
    c.op_fails("StatelessMultinomial", c.random([2, 0]), 1, SEED)
    c.op_fails("StatelessMultinomial", c.random([3]), 1, SEED)
    c.op_fails("StatelessMultinomial", c.random([2, 3]), -1, SEED)


def add_stateful(c: Cases) -> None:
    c.check = SHAPE_ONLY
    for op in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"):
        for dtype in FLOATS:
            c.op(op, [2, 3], dtype=dtype, seed=1, seed2=2)
        c.op_fails(op, [[2, 3]], dtype=tf.float32)
    c.op("RandomUniformInt", [4], i64(0), i64(5), seed=1)
    c.op("RandomUniformInt", [4], i32(7), i32(8), check=EXACT)
    c.op_fails("RandomUniformInt", [4], i32(5), i32(0))
    c.op("RandomShuffle", c.random([4, 2]), seed=1)
    c.op("Multinomial", f32([[0, -np.inf], [-np.inf, 0]]), 3, check=EXACT)
    c.op("RandomPoissonV2", [2], f32([[1, 20, 3]]), seed=1)
    c.op("RandomGamma", [2], f64([1, 20, 3]), seed=1)


def add_seeded_ops_in_datasets(c: Cases) -> None:
    """Three elements each, to show how far one run of the op moves its stream on."""

    def add(title: str, draw: Callable[[], Any], check: Any = EXACT) -> None:
        c.graph(f"{title} in a map", lambda n: collect(Dataset.range(n).map(lambda _: draw())), i64(3), check=check)

    def candidates(sampler: Callable[..., Any], unique: bool, **attrs: Any) -> Callable[[], Any]:
        return lambda: sampler(i64([[0]]), 1, 4, unique, 7, seed=1, **attrs).sampled_candidates

    for dtype in (tf.float32, tf.float64):
        add(f"uniform {dtype.name}", lambda d=dtype: tf.random.uniform([5], dtype=d, seed=1))
        add(f"normal {dtype.name}", lambda d=dtype: tf.random.normal([5], dtype=d, seed=1), CLOSE)
        add(f"truncated {dtype.name}", lambda d=dtype: tf.random.truncated_normal([5], dtype=d, seed=1), CLOSE)
        add(f"classes {dtype.name}", lambda d=dtype: tf.random.categorical(tf.zeros([2, 9], d), 5, seed=1))
    for dtype in INDICES:
        add(f"integers {dtype.name}", lambda d=dtype: tf.random.uniform([5], 0, 99, d, seed=1))
    for rows in (1, 5, 6):
        add(f"shuffle of {rows}", lambda rows=rows: tf.random.shuffle(tf.range(rows), seed=1))
    add("gamma", lambda: tf.random.gamma([3], [0.5, 4.0], seed=1), CLOSE)
    add("Poisson", lambda: tf.random.poisson([3], [2.0, 50.0], seed=1))
    for unique in (False, True):
        add(f"uniform candidates, {unique=}", candidates(tf.random.uniform_candidate_sampler, unique))
        add(f"log-uniform candidates, {unique=}", candidates(tf.random.log_uniform_candidate_sampler, unique))
        weights = {"unigrams": [1, 5, 2, 9, 3, 1], "num_reserved_ids": 1, "distortion": 0.75}
        add(f"weighted candidates, {unique=}", candidates(tf.random.fixed_unigram_candidate_sampler, unique, **weights))
    objects = f32([[[0.1, 0.2, 0.5, 0.9]]])
    add("crop", lambda: tf.image.sample_distorted_bounding_box([40, 30, 3], objects, seed=1)[:2])


def add_seeded_pipelines(c: Cases) -> None:
    """Where a seeded op starts again, and where it goes on."""

    def draw(*_: Any) -> tf.Tensor:
        return tf.random.uniform([], 0, 1000, tf.int64, seed=1)

    def second_draw(x: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda i, _: i < 2, lambda i, _: (i + 1, draw()), (0, x), parallel_iterations=1)[1]

    def split(d: Dataset) -> Any:
        marked = d.map(lambda x: (x, draw() < 700))
        return collect(marked.filter(lambda _, train: train)), collect(marked.filter(lambda _, train: ~train))

    pipelines: dict[str, Callable[[Dataset], Any]] = {
        "two ops with one seed": lambda d: collect(d.map(lambda _: (draw(), draw()))),
        "two maps with one seed": lambda d: collect(d.map(draw).map(lambda x: (x, draw()))),
        "a split by a seeded mark": split,
        "a split by seeded filters": lambda d: [
            collect(d.filter(lambda _, f=f: f(draw(), 700))) for f in (tf.less, tf.greater_equal)
        ],
        "a zip with itself": lambda d: collect(Dataset.zip((d.map(draw),) * 2)),
        "a chain with itself": lambda d: collect(Dataset.concatenate(*(d.map(draw),) * 2)),
        "a repeat": lambda d: collect(d.map(draw).repeat(2)),
        "a flat map": lambda d: collect(d.take(2).flat_map(lambda _: Dataset.range(3).map(draw))),
        "a scan": lambda d: collect(d.scan(np.int64(0), lambda total, _: (total + draw(), total))),
        "a reduce in a map": lambda d: collect(d.map(lambda _: Dataset.range(2).reduce(np.int64(0), draw))),
        "a loop in a map": lambda d: collect(d.map(second_draw)),
    }
    for title, pipeline in pipelines.items():
        c.graph(title, lambda n, pipeline=pipeline: pipeline(Dataset.range(n)), i64(8))


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (add_streams, add_generators, add_floats, add_integers, add_parameterized, add_selections):
        add(c)
    add_seeded_ops_in_datasets(c)
    add_seeded_pipelines(c)
    add_stateful(c)
