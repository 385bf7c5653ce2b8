"""What `muster.torch.train` and `Trainer` do with optimisers, data, pools and checkpoints."""

import contextlib
import copy
import signal

import numpy as np
import pandas
import pytest
import torch
from plain_pytorch import Case, assert_trains_as_pytorch, federated_averaging, sgd
from processes import listening
from torch import nn
from torch.nn import functional as F

import muster

pytestmark = pytest.mark.quick


def mlp(dropout=0.0):
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3))


def examples(rows):
    generator = torch.Generator().manual_seed(rows)
    return torch.randn(rows, 6, generator=generator), torch.randint(3, (rows,), generator=generator)


def classify(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def accuracy(model, batch):
    return (model(batch[0]).argmax(1) == batch[1]).float().mean()


CLIENTS = [examples(rows) for rows in (9, 6, 4, 13)]


def trainer_for(model, clients=CLIENTS, **options):
    defaults = {"loss": classify, "optimizer": sgd(model.parameters()), "batch_size": 4}
    return muster.torch.Trainer(model, clients, **{**defaults, **options})


def last_hash(clients=CLIENTS, rounds=2, dropout=0.0, **options):
    model = mlp(dropout)
    defaults = {"loss": classify, "optimizer": sgd(model.parameters()), "batch_size": 4}
    return muster.torch.train(model, clients, rounds=rounds, **{**defaults, **options})[-1]["weights_hash"]


def assert_same_weights(model, truth):
    torch.testing.assert_close(model.state_dict(), truth.state_dict(), rtol=1e-5, atol=1e-6)


OPTIMIZERS = [
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"weight_decay": 0.5, "decoupled_weight_decay": True, "maximize": True, "foreach": True}),
    ("AdamW", {"eps": 1e-3, "fused": True}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.3, "weight_decay": 0.1}),
]


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_optimizers_with_their_settings_and_groups(kind, settings):
    def optimizer(weights):
        # The last bias is in no group, and must stay as it is.
        groups = [{"params": weights[:2]}, {"params": weights[2:3], "lr": 0.003, "weight_decay": 0.0}]
        return getattr(torch.optim, kind)(groups, lr=0.02, **settings)

    assert_trains_as_pytorch(Case(mlp, examples, classify, optimizer), epochs=2)


def test_gradients_are_clipped():
    case = Case(mlp, examples, classify)
    assert_trains_as_pytorch(
        case, clip_grad_norm=0.1, before_step=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    )
    assert_trains_as_pytorch(
        case, clip_grad_value=0.01, before_step=lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.01)
    )


def test_rates_change_by_round_and_nothing_is_traced_again():
    truth = mlp()
    for rate in 0.2, 0.1, 0.05:
        federated_averaging(
            truth, CLIENTS, classify, lambda weights, rate=rate: torch.optim.SGD(weights, rate), rounds=1
        )

    calls = []
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    trainer = trainer_for(
        model, optimizer=optimizer, shuffle=False, loss=lambda *given: calls.append(1) or classify(*given)
    )
    calls.clear()
    for _ in range(3):
        trainer.step()
        optimizer.param_groups[0]["lr"] /= 2
    assert not calls
    assert_same_weights(model, truth)

    for schedule in (
        lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5),
        lambda _: lambda n: 2.0 ** (1 - n),
    ):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), 0.2)
        options = {"optimizer": optimizer, "schedule": schedule(optimizer), "shuffle": False}
        muster.torch.train(model, CLIENTS, loss=classify, batch_size=4, rounds=3, **options)
        assert_same_weights(model, truth)


def test_the_history_and_evaluation():
    model, test = mlp(dropout=0.5), examples(11)
    options = {"test": test, "metrics": {"accuracy": accuracy}, "eval_every": 2, "batch_size": 4}
    history = pandas.DataFrame(
        muster.torch.train(model, CLIENTS, loss=classify, optimizer=sgd(model.parameters()), rounds=3, **options)
    )
    assert {"round", "seconds", "loss", "weights_hash", "dropped", "test_loss", "accuracy"} <= set(history)
    assert list(history["round"]) == [1, 2, 3]
    assert list(history["accuracy"].isna()) == [True, False, False]
    assert model.training
    assert history["test_loss"][2] == pytest.approx(classify(model.eval(), test).item(), rel=1e-5)
    assert history["accuracy"][2] == pytest.approx(accuracy(model, test).item())


def test_a_loop_of_ones_own():
    model, truth = mlp(), mlp()
    trainer = trainer_for(model, dict(zip("abcd", CLIENTS, strict=True)), shuffle=False, metrics={"accuracy": accuracy})
    before = trainer.state_dict()
    assert trainer.step(clients=["b", "d"])["round"] == 1
    federated_averaging(truth, CLIENTS[1::2], classify, sgd, rounds=1)
    assert_same_weights(model, truth)
    torch.testing.assert_close(trainer.state_dict(), model.state_dict())
    torch.testing.assert_close(before, mlp().state_dict())
    for data in examples(8), examples(5), examples(1):
        expected = {"loss": classify(truth, data).item(), "accuracy": accuracy(truth, data).item()}
        assert trainer.evaluate(data) == pytest.approx(expected, rel=1e-5)


def test_a_change_to_the_model_between_rounds_is_not_ignored():
    model = mlp(dropout=0.1)
    trainer = trainer_for(model)
    trainer.step()
    model.load_state_dict(trainer.state_dict())
    trainer.step()
    model[2].p = 0.2
    with pytest.raises(ValueError, match="2.p has changed"):
        trainer.step()
    model[2].p = 0.1
    model[0].bias.requires_grad_(False)
    with pytest.raises(ValueError, match="0.bias.requires_grad has changed"):
        trainer.step()
    model[0].bias.requires_grad_(True)
    model[0].weight.data.zero_()
    with pytest.raises(ValueError, match="0.weight has changed"):
        trainer.step()


class Rows(torch.utils.data.Dataset):
    def __init__(self, data, noise=0.0):
        self.data, self.noise, self.reads = data, noise, 0

    def __len__(self):
        return len(self.data[1])

    def __getitem__(self, row):
        self.reads += 1
        return self.data[0][row] + self.noise * torch.randn(6), int(self.data[1][row])


def test_each_form_of_data_gives_the_same_bits():
    expected = last_hash()
    assert last_hash([(x.numpy(), y.numpy()) for x, y in CLIENTS]) == expected
    assert last_hash([[np.asfortranarray(x), y] for x, y in CLIENTS]) == expected
    assert last_hash([torch.utils.data.TensorDataset(*data) for data in CLIENTS]) == expected
    assert last_hash([Rows(data) for data in CLIENTS]) == expected
    assert last_hash([list(zip(*data, strict=True)) for data in CLIENTS]) == expected
    frames = [pandas.DataFrame({**dict(enumerate(x.numpy().T)), "y": y.numpy()}) for x, y in CLIENTS]
    assert (
        last_hash(
            frames, loss=lambda model, row: classify(model, (torch.stack([row[i] for i in range(6)], 1), row["y"]))
        )
        == expected
    )
    dicts = [{"y": y, "x": x} if len(x) % 2 else {"x": x, "y": y} for x, y in CLIENTS]
    assert last_hash(dicts, loss=lambda model, batch: classify(model, (batch["x"], batch["y"]))) == expected


def test_a_dataset_is_read_only_when_its_client_trains_and_its_transforms_repeat():
    clients = [Rows(data) for data in CLIENTS]
    trainer = trainer_for(mlp(), clients)
    before = [client.reads for client in clients]
    trainer.step(clients=[1])
    assert [client.reads - reads for client, reads in zip(clients, before, strict=True)] == [0, 6, 0, 0]

    noisy = [Rows(data, noise=1.0) for data in CLIENTS]
    assert last_hash(noisy) == last_hash(noisy) != last_hash()


def test_an_empty_client_has_no_weight_and_one_with_nan_is_dropped():
    truth = mlp()
    federated_averaging(truth, CLIENTS, classify, sgd, rounds=1)
    broken = torch.full((20, 6), torch.nan), examples(20)[1]
    model = mlp()
    report = trainer_for(model, [(torch.tensor([]), torch.tensor([])), broken, [], *CLIENTS], shuffle=False).step()
    assert report["dropped"] == 1
    assert_same_weights(model, truth)


def test_one_seed_gives_one_hash_on_threads_on_a_pool_and_across_a_resume(tmp_path):
    options = {"dropout": 0.3, "cohort": 3, "rounds": 4, "seed": 7}
    expected = last_hash(runtime=muster.Runtime(threads=1), **options)
    assert last_hash(runtime=muster.Runtime(threads=2), **options) == expected
    assert last_hash(**{**options, "seed": 8}) != expected

    last_hash(checkpoint=tmp_path / "run", **{**options, "rounds": 2})
    assert last_hash(checkpoint=tmp_path / "run", **options) == expected

    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(listening("worker", "--threads=1")) for _ in range(3)]
        runtime = stack.enter_context(muster.Runtime(workers=[worker.address for worker in workers]))
        trainer = trainer_for(mlp(0.3), cohort=3, seed=7, runtime=runtime)
        trainer.step()
        workers[0].process.send_signal(signal.SIGKILL)
        assert [trainer.step() for _ in range(3)][-1]["weights_hash"] == expected


def test_a_scheduler_goes_on_when_its_run_resumes(tmp_path):
    def run(*stops, checkpoint=None):
        model = mlp()
        optimizer = sgd(model.parameters())
        options = {"optimizer": optimizer, "schedule": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)}
        for rounds in stops:
            history = muster.torch.train(
                model, CLIENTS, loss=classify, batch_size=4, rounds=rounds, checkpoint=checkpoint, **options
            )
        return history[-1]["weights_hash"]

    assert run(2, 4, checkpoint=tmp_path / "run") == run(4)


def test_a_checkpoint_refuses_another_loss(tmp_path):
    last_hash(checkpoint=tmp_path / "run")
    with pytest.raises(muster.Error, match="computation"):
        last_hash(checkpoint=tmp_path / "run", rounds=3, loss=lambda *given: 2 * classify(*given))


X, Y = CLIENTS[0]


@pytest.mark.parametrize(
    ("clients", "options", "message"),
    [
        ([(X.double(), Y)], {}, r"PyTorch itself fails on a batch of client 0 \(float64\[4, 6\], int64\[4\]\).*dtype"),
        ([(X, Y.float())], {}, r"PyTorch itself fails on a batch of client 0 \(float32\[4, 6\], float32\[4\]\)"),
        ([(X, Y), (X, Y.int())], {}, r"column \[1\] of client 1 is int32\[9\], but that of client 0 is int64\[n\]"),
        ([(X, Y), (X, Y[:5])], {}, r"column \[1\] of client 1 has 5 rows, but the first column has 9"),
        ([(X, Y), (X,)], {}, "client 1 does not have the same columns as client 0"),
        ([(X, np.array(["a"] * 9))], {}, r"column \[1\] of client 0 must hold numbers"),
        ([(X[:0], Y[:0])], {}, "no client has an example"),
        ([torch.utils.data.DataLoader(Rows((X, Y)))], {}, "client 0 is a DataLoader; pass its dataset"),
        (Rows((X, Y)), {}, "clients must be a list or a mapping"),
        (
            CLIENTS,
            {"loss": lambda model, batch: model(batch[0]).sum(1)},
            r"the loss must be a scalar, but has the shape \[4\]",
        ),
        (CLIENTS, {"loss": lambda *given: classify(*given).item()}, "the loss has no gradient"),
        (CLIENTS, {"optimizer": torch.optim.LBFGS([X])}, "SGD, Adam, AdamW, RMSprop or Adagrad, not LBFGS"),
        (CLIENTS, {"optimizer": torch.optim.SGD}, "not the class SGD"),
        (CLIENTS, {"optimizer": sgd(mlp().parameters())}, "that is not the model's"),
        (CLIENTS, {"batch_size": 0}, "at least 1, not 0"),
        (CLIENTS, {"epoch": 2}, "epoch"),
    ],
)
def test_a_mistake_gets_one_sentence(clients, options, message):
    model = mlp()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises((TypeError, ValueError), match=message):
        trainer_for(model, clients, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_16_bit_weights_train():
    model, truth = mlp().bfloat16(), mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    trainer_for(model, [(x.bfloat16(), y) for x, y in CLIENTS], optimizer=optimizer, shuffle=False).step()
    federated_averaging(truth, CLIENTS, classify, lambda weights: torch.optim.SGD(weights, 0.5), rounds=1)
    assert model[0].weight.dtype == torch.bfloat16
    assert (model[0].weight - truth[0].weight).norm() < 0.1 * (mlp()[0].weight - truth[0].weight).norm()


def test_16_bit_statistics_pass_the_comparison_with_pytorch():
    model = nn.Sequential(mlp(), nn.BatchNorm1d(3), nn.Linear(3, 3)).bfloat16()
    trainer_for(model, [(x.bfloat16(), y) for x, y in CLIENTS[1:3]]).step()
    assert model[1].running_mean.abs().sum() > 0
