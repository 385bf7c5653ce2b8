"""The trainer, through Python. tests/torch/test_algorithms.py has the formulas."""

import contextlib
import gc
import io
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from processes import listening
from small_model import first_tensors, hashes, make_clients, make_model, make_trainer, sgd, tensors_of

import muster
from muster import _core, _training, algorithms, ops
from muster._training import Loader

ALGORITHMS = [
    algorithms.FedAvg(),
    algorithms.FedAvg(local=["head", "norm.*"]),
    algorithms.FedProx(0.5),
    algorithms.FedAvgM(),
    algorithms.FedAdam(),
    algorithms.FedYogi(),
    algorithms.FedAdagrad(),
    algorithms.Scaffold(),
    algorithms.FedNova(),
    algorithms.FedBuff(2, speeds=[1, 2, 3, 4, 5]),
]


def lazily(columns):
    return Loader(len(columns[0]), lambda start, stop: [column[start:stop].copy() for column in columns])


def assert_same(a, b):
    assert {name: x.tobytes() for name, x in a.items()} == {name: x.tobytes() for name, x in b.items()}


@pytest.fixture(scope="module")
def pool():
    with listening("worker") as a, listening("worker") as b, muster.Runtime(workers=[a.address, b.address]) as runtime:
        yield runtime


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=repr)
def test_one_hash_on_threads_on_a_pool_and_across_a_resume(algorithm, pool, tmp_path):
    def run(rounds, **options):
        options = {"cohort": 3, "epochs": 2, "dropout_rate": 0.2, "schedule": "cosine:9", "seed": 5, **options}
        return make_trainer(make_model(dropout=0.2), algorithm=algorithm, **options).run(rounds)

    expected = hashes(run(6, runtime=muster.Runtime(threads=1)))
    assert len(set(expected)) >= 5
    assert hashes(run(6, runtime=muster.Runtime(threads=2), state_memory=0)) == expected
    assert hashes(run(6, runtime=pool)) == expected
    first = run(3, checkpoint=tmp_path)
    resumed = run(6, checkpoint=tmp_path)
    assert hashes(resumed) == expected
    assert repr(resumed[:3]) == repr(first)
    assert hashes(run(6, seed=6)) != expected

    # The checkpoint before the newest must still have its clients' states.
    (tmp_path / "round-000006.checkpoint").write_bytes(b"")
    assert hashes(run(6, checkpoint=tmp_path)) == expected


def test_a_killed_worker_changes_nothing():
    expected = hashes(make_trainer(cohort=4).run(6))
    with listening("worker") as a, listening("worker") as b, muster.Runtime(workers=[a.address, b.address]) as runtime:
        trainer = make_trainer(cohort=4, runtime=runtime)
        trainer.run(3)
        a.process.kill()
        assert hashes(trainer.run(6)) == expected


class CountingProxy:
    """Forwards connections to a port on loopback, and counts the bytes that go there."""

    def __init__(self):
        self.port, self.sent = 0, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self.port))
                for ends in (near, far, True), (far, near, False):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, counts):
        with contextlib.suppress(OSError), source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                self.sent += len(data) * counts
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def test_frozen_weights_and_data_cross_to_a_worker_once():
    frozen = {"table": np.random.default_rng(0).standard_normal(1 << 18).astype("float32")}
    clients = make_clients([20_000] * 4)
    size = frozen["table"].nbytes + sum(column.nbytes for client in clients for column in client)
    options = {"model": make_model(frozen=frozen), "clients": clients, "batch_size": 5000}

    with contextlib.closing(CountingProxy()) as proxy, listening("worker") as first, listening("worker") as second:
        proxy.port = int(first.address.rsplit(":", 1)[1])
        trainer = make_trainer(**options, runtime=muster.Runtime(workers=[proxy.address], patience=60))
        for cohort in [[0, 1], [2, 3], [3], [3], [3], [0, 1, 2, 3]] * 2:
            trainer.step(cohort)
        assert size < proxy.sent < 1.1 * size

        # A worker that takes its place has nothing, and gets it all once more.
        proxy.port = int(second.address.rsplit(":", 1)[1])
        first.process.kill()
        trainer.run(16)
        assert 2 * size < proxy.sent < 2.2 * size

    local = make_trainer(**options)
    for cohort in [[0, 1], [2, 3], [3], [3], [3], [0, 1, 2, 3]] * 2:
        local.step(cohort)
    assert hashes(local.run(16)) == hashes(trainer.history)


@pytest.mark.parametrize("algorithm", [algorithms.FedAvg(), algorithms.Scaffold()], ids=repr)
def test_loaded_data_and_a_cohort_in_parts_give_the_same_bits(algorithm):
    clients = make_clients([1 + i * 7 % 23 for i in range(45)])
    expected = hashes(make_trainer(clients=clients, algorithm=algorithm).run(2))
    for memory in 0, 20_000, None:
        trainer = make_trainer(clients=list(map(lazily, clients)), algorithm=algorithm, cohort_memory=memory)
        assert hashes(trainer.run(2)) == expected


def test_loaded_clients_do_not_pile_up():
    [columns] = make_clients([10_000])
    alive, most = weakref.WeakValueDictionary(), 0

    def load(start, stop):
        nonlocal most
        x = columns[0].copy()
        alive[id(x)] = x
        most = max(most, len(alive))
        return [x, columns[1]]

    make_trainer(clients=[Loader(10_000, load)] * 40, batch_size=5000, cohort_memory=500_000).step()
    # A part has 4 clients. Those of the one before are released on other threads, while the next is loaded.
    assert 4 <= most <= 3 * 4


def recording_model():
    """Its weight does not matter. Its buffer has the digits of the rows that it saw last, in their order."""
    tensors = {"w": np.zeros((), "float32")}, {"seen": np.zeros((), "int64")}, {}

    def step(w, b, _, rows):
        seen = ops.reduce(ops.slices(rows), b["seen"], lambda seen, row: seen * 10 + row)
        return w["w"], w * 0, (seen * 10,)

    parameter = "<<w=float32>,<seen=int64>,<>,int64[?]>"
    return _core.Model("recording", *tensors, "int64[?]", _core.build(parameter, step))


def test_each_epoch_has_its_own_order_and_keeps_the_last_batch():
    def batches(client=0, **options):
        trainer = make_trainer(recording_model(), [[np.arange(1, 8)]] * 2, epochs=2, batch_size=6, **options)
        trainer.step([client])
        return str(tensors_of(trainer)["seen"]).split("0")[:-1]

    assert batches(shuffle=False) == ["123456", "7"] * 2
    shuffled = batches()
    assert list(map(len, shuffled)) == [6, 1, 6, 1]
    assert sorted(shuffled[0] + shuffled[1]) == sorted(shuffled[2] + shuffled[3]) == list("1234567")
    assert shuffled[0] != shuffled[2]
    assert batches(algorithm=algorithms.Scaffold()) == shuffled
    assert batches(client=1) != shuffled != batches(seed=1)


def test_flipping_labels():
    attack = algorithms.Attack("labels", clients=["b"], classes=8)
    trainer = make_trainer(recording_model(), dict.fromkeys("ab", [np.array([1, 2, 9])]), attack=attack, shuffle=False)
    trainer.step(["a"])
    trainer.step(["b"])
    assert tensors_of(trainer)["seen"] == 1290_6590


def test_buffers():
    clients = make_clients([4, 9])
    trainer = make_trainer(clients=clients, shuffle=False)
    trainer.step()
    (small, _), (large, _) = clients
    means = small.mean(0) / 2, large[:4].mean(0) / 8 + large[4:8].mean(0) / 4 + large[8] / 2
    np.testing.assert_allclose(tensors_of(trainer)["norm.mean"], (4 * means[0] + 9 * means[1]) / 13, rtol=1e-5)
    assert tensors_of(trainer)["norm.batches"] == 3


@pytest.mark.parametrize("algorithm", ALGORITHMS[:-1], ids=repr)
def test_empty_and_broken_clients_have_no_weight(algorithm):
    clients = make_clients([5, 0, 3, 6])
    clients[2][0][1, 1] = np.nan
    mixed, clean = (make_trainer(clients=clients, algorithm=algorithm) for _ in range(2))
    for _ in range(2):
        summary, expected = mixed.step(), clean.step([0, 3])
        assert (summary["dropped"], summary["loss"]) == (1, expected["loss"])
    for client in range(4):
        assert_same(tensors_of(mixed, client), tensors_of(clean, client))

    for cohort in [1], []:
        summary = mixed.step(cohort)
        assert np.isnan(summary["loss"]) and summary["weights_hash"] == expected["weights_hash"]
    with pytest.raises(muster.Error, match=r"no client is left.*\[round 5\]"):
        mixed.step([1, 2])
    assert mixed.round == 4


def test_updates_of_16_bits_are_summed_in_float32():
    # In float16, weights times 30,000 rows would overflow.
    clients = make_clients([30_000], "float16") * 5
    many = make_trainer(make_model("float16"), clients, batch_size=1000, shuffle=False)
    one = make_trainer(make_model("float16"), clients[:1], batch_size=1000, shuffle=False)
    assert many.step()["weights_hash"] == one.step()["weights_hash"]
    assert tensors_of(many)["body.bias"].dtype == np.float16


def test_tests_are_weighed_by_rows_and_the_last_round_has_one():
    [test] = make_clients([301])
    trainer = make_trainer(test=lazily(test), client_tests=make_clients(), eval_every=2)
    history = trainer.run(3)
    assert ["test_loss" in summary for summary in history] == [False, True, True]

    def errors(x, y):
        w = tensors_of(trainer)
        return np.tanh(x * first_tensors()[2]["scale"] @ w["body.weight"] + w["body.bias"]) @ w["head.weight"] - y

    expected = {"loss": np.square(errors(*test)).mean(), "error": np.abs(errors(*test)).mean()}
    assert trainer.evaluate(test) == pytest.approx(expected, rel=1e-5)
    assert (history[-1]["test_loss"], history[-1]["error"]) == pytest.approx(tuple(expected.values()), rel=1e-5)
    each = [np.abs(errors(*client)).mean() for client in make_clients()]
    assert [client["error"] for client in trainer.evaluate_clients(make_clients())] == pytest.approx(each, rel=1e-5)
    spread = [history[-1][f"client_error_{name}"] for name in ("mean", "std", "min", "max")]
    assert spread == pytest.approx([np.mean(each), np.std(each), min(each), max(each)], rel=1e-5)


def test_local_layers_are_tested_at_their_clients_and_never_sent():
    shared, personal = (make_trainer(algorithm=algorithms.FedAvg(local=local)) for local in ((), "head"))
    assert shared.step()["bytes_up"] - personal.step()["bytes_up"] == 5 * first_tensors()[0]["head.weight"].nbytes
    for trainer in shared, personal:
        trainer.run(30)
    losses = [sum(each["loss"] for each in trainer.evaluate_clients(make_clients())) for trainer in (shared, personal)]
    assert losses[1] < 0.8 * losses[0]


def test_a_run_stops_at_its_target():
    [test] = make_clients([7])
    losses = [summary["test_loss"] for summary in make_trainer(test=test).run(4)]
    assert losses[2] < min(losses[:2])
    trainer = make_trainer(test=test, target=f"test_loss <= {losses[2]}")
    assert len(trainer.run(100)) == 3 and trainer.finished


def test_shares_of_clients():
    clients = make_clients([1] * 200)
    history = make_trainer(clients=clients, cohort=0.5, dropout_rate=0.25).run(20)
    down = history[0]["bytes_down"] / 100
    assert all(summary["bytes_up"] == down * (100 - summary["absent"]) for summary in history)
    assert np.mean([summary["absent"] for summary in history]) == pytest.approx(25, abs=3)


def test_rates_change_by_round():
    given, scheduled = make_trainer(), make_trainer(schedule=lambda round: 1 / round)
    for round in 1, 2, 4:
        given.step(learning_rates=[0.05 / round])
    assert hashes(scheduled.run(3))[:2] == hashes(given.history)[:2]
    assert scheduled.history[2]["weights_hash"] != given.history[2]["weights_hash"]
    for text, factors in [
        ("step:2:0.1", [1, 1, 0.1]),
        ("linear:2", [1, 0.5, 0]),
        ("warmup:2,cosine:3", [0.5, 0.75, 0.25]),
    ]:
        assert [summary["rate_factor"] for summary in make_trainer(schedule=text).run(3)] == pytest.approx(factors)


class Shrinking(algorithms.Algorithm):
    def __init__(self, factor):
        self.factor = factor

    def after_step(self, client):
        return self.factor * client.weights


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"batch_size": 5}, "batch-size '4', not '5'"),
        ({"optimizer": sgd(momentum=0.5)}, "optimizer"),
        ({"shuffle": False}, "shuffle"),
        ({"schedule": "linear:9"}, "schedule gave 0.5 in round 2"),
        ({"algorithm": Shrinking(0.8)}, "algorithm-code"),
        ({"model": make_model(dropout=0.5)}, "computation"),
        ({"model": make_model(frozen={"scale": np.ones(3, "float32")})}, "frozen-weights"),
        ({"clients": make_clients([7, 3, 12, 1, 6])}, "made with data"),
    ],
)
def test_a_checkpoint_refuses_another_run(tmp_path, changed, cause):
    options = {"checkpoint": tmp_path, "schedule": "exponential:0.5", "algorithm": Shrinking(0.9)}
    make_trainer(**options).run(2)
    with pytest.raises(muster.Error, match=cause):
        make_trainer(**{**options, **changed})
    assert make_trainer(**options).round == 2


def test_a_checkpoint_has_no_frozen_weights_and_few_copies_of_states(tmp_path):
    model = make_model(frozen={"table": np.ones(1 << 18, "float32")})
    options = {"model": model, "algorithm": algorithms.Scaffold(), "checkpoint": tmp_path, "cohort": 2}
    make_trainer(**options).run(30)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 50_000
    states = tmp_path / "clients.states"
    assert states.stat().st_size <= (5 + 2 * 2) * sum(x.nbytes for x in first_tensors()[0].values())
    states.write_bytes(bytes(states.stat().st_size))
    with pytest.raises(muster.Error, match="state of client .* is damaged"):
        make_trainer(**options).step()


def test_a_new_trainer_takes_over_the_checkpoints(tmp_path):
    old = make_trainer(checkpoint=tmp_path)
    old.step()
    new = make_trainer(checkpoint=tmp_path)
    assert_same(tensors_of(new), tensors_of(old))
    with pytest.raises(muster.Error, match="taken over"):
        old.step()


def test_a_trainer_that_its_loader_refers_to_is_collected():
    def make():
        trainer = make_trainer(clients=[Loader(7, lambda start, stop: make_clients()[trainer.round])])
        trainer.step()
        return weakref.ref(trainer)

    reference = make()
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_round_that_is_cut_short_leaves_no_trace(failure):
    clients, armed = make_clients(), [False, True]

    def load(start, stop):
        if armed and armed.pop(0):
            if failure is not KeyboardInterrupt:
                raise failure
            os.kill(os.getpid(), signal.SIGINT)
            noticed.wait()
            threading.Event().wait(0.5)  # For the cancellation that follows the handler.
        return clients[4]

    def interrupt(*_):
        noticed.set()
        raise KeyboardInterrupt

    noticed = threading.Event()
    options = {"algorithm": algorithms.Scaffold(), "cohort_memory": 0}
    trainer = make_trainer(clients=[*map(lazily, clients[:4]), Loader(5, load)], **options)
    before = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(failure):
            trainer.run(4)
    finally:
        signal.signal(signal.SIGINT, before)
    assert trainer.round == 1
    assert hashes(trainer.run(4)) == hashes(make_trainer(**options).run(4))


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_gets_a_progress_bar(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    make_trainer(test=make_clients()[0]).run(3)
    assert [part in stream.getvalue() for part in ("3/3", "<00:00", "test_loss=", "error=")] == [is_terminal] * 4


class Misspelt(algorithms.Algorithm):
    def send(self, client):
        return {"updates": client.weights}


class Misshapen(algorithms.Algorithm):
    def after_step(self, client):
        return client.steps


X, Y = make_clients([4])[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clients": {"oslo": [X, Y[:3]]}}, r"differ in length: '0' has 4 rows, and '1' has 3 \[client 'oslo'\]"),
        ({"clients": [[X, Y], [X[:, :2], Y]]}, r"column 0 does not fit .* \[the data of client 1\]"),
        ({"clients": [[X]]}, "has 1 columns, but the model takes 2"),
        ({"clients": [Loader(5, lambda *_: [X, Y])]}, "has 4 rows, and was said to have 5"),
        ({"clients": []}, "number of clients must be at least 1"),
        ({"cohort": 6}, "cohort of 6 is larger than the population of 5"),
        ({"cohort": 1.5}, "share must be above 0 and at most 1"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"optimizer": _training.Optimizer("lion", [{}])}, "must be one of sgd, .* not 'lion'"),
        ({"optimizer": sgd(betas=(0.9, 0.9))}, "sgd has no beta 1"),
        ({"optimizer": sgd(learning_rate=1)}, "no setting 'learning_rate'"),
        ({"optimizer": sgd(params=["tail"])}, "'tail', which is no weight"),
        ({"optimizer": sgd(1e33), "algorithm": algorithms.FedAvg(1e8), "batch_size": 99}, "not finite"),
        ({"algorithm": algorithms.FedAvg}, "must be an instance"),
        ({"algorithm": algorithms.FedAvg(local="tail")}, "'tail' matches no"),
        ({"algorithm": algorithms.FedAvg(local="head"), "test": [X, Y]}, "give each client a test set"),
        ({"algorithm": algorithms.FedBuff(speeds=[1])}, "1 speeds for 5 clients"),
        ({"algorithm": Misspelt()}, r"not the keys \['updates'\]"),
        ({"algorithm": Misshapen()}, "weights after a step must be <body.weight=.*, not float32"),
        ({"aggregator": "median"}, "aggregator must be an instance"),
        ({"target": "accuracy>=1"}, "target must be one of loss, not 'accuracy'"),
        ({"schedule": "cosine"}, "not 'cosine'"),
        ({"schedule": lambda round: -1}, "factor must be finite and 0 or more"),
        ({"attack": algorithms.Attack("labels", 0.2, classes=2)}, "no column of labels"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises((muster.Error, TypeError), match=cause):
        make_trainer(**options).step()


def test_clients_go_by_their_names():
    named = make_trainer(clients=dict(zip("abcde", make_clients(), strict=True)))
    assert named.step(["d", "b"])["weights_hash"] == make_trainer().step([1, 3])["weights_hash"]
    for cohort, cause in (["z"], "no client 'z'"), (["a", "a"], "twice"), ([5], "no client 5"):
        with pytest.raises((muster.Error, ValueError), match=cause):
            named.step(cohort)


LARGE_STATES = """
import muster, psutil
from processes import peak_mib
from muster import algorithms, ops
from small_model import make_clients, make_trainer, tensors_of

class Counting(algorithms.Algorithm):
    def client_state(self, weights):
        return ops.zeros("float32[262144]")

    def send(self, client):
        return {"state": client.state + 1, "sum": ops.mean(client.state)}

    def server_step(self, server):
        return {"weights": 0 * server.weights + server.sum}

trainer = make_trainer(clients=make_clients([1]) * 100_000, algorithm=Counting(), runtime=muster.Runtime(threads=2))
trainer.step(range(0, 100_000, 80))
trainer.step([0, 1, 99_920])
print(tensors_of(trainer)["body.bias"][0], peak_mib(psutil.Process()))
"""


def test_many_clients_with_large_states_need_little_memory(tmp_path):
    # The first cohort alone has 1,250 MiB of state.
    paths = os.pathsep.join(sys.path)
    environment = {**os.environ, "PYTHONPATH": paths, "TMPDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", LARGE_STATES], env=environment, text=True)
    earlier_rounds, peak_mib = map(float, output.split())
    assert earlier_rounds == 2
    assert peak_mib < 1024
    assert list(tmp_path.iterdir()) == []
