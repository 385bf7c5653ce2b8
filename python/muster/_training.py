"""Federated training of a `_core.Model`, on arrays. Front ends such as `muster.torch` build on it."""

from __future__ import annotations

import dataclasses
import functools
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Union

from muster import _core, algorithms

if TYPE_CHECKING:
    from muster._runtime import Runtime
    from muster._sites import Sites

# A test set that is not in memory is read so many batches at a time.
_TEST_BATCHES = 64

# The trainer of this process that has each folder of checkpoints.
_holders: weakref.WeakValueDictionary[str, Trainer] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class Loader:
    """Data that is read when it is needed. `load(start, stop)` gives the columns of those rows."""

    rows: int
    load: Callable[[int, int], Sequence[Any]]

# A list of arrays with a row for each example, in the order of the tensors in the model's batch; or a loader of such.
Data = Union[Sequence[Any], Loader]
Clients = Union[Sequence[Data], Mapping[Any, Data]]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The clients' optimiser.

    kind: "sgd", "adam", "adamw", "rmsprop" or "adagrad", in any case.
    groups: Dicts as in PyTorch's `param_groups`, whose "params" are names. One without "params" has all other weights.
    """

    kind: str
    groups: Sequence[Mapping[str, Any]]


@dataclasses.dataclass
class _Callback:
    function: Callable[..., Any]


class _WeakCallback:
    """A loader or a hook often refers to its trainer, and Python cannot collect a cycle that passes through C++."""

    def __init__(self, callback: _Callback) -> None:
        self._callback = weakref.proxy(callback)

    def __call__(self, *arguments: Any) -> Any:
        return self._callback.function(*arguments)

    __muster_call__ = __call__  # A hook gets its argument whole.


class Trainer:
    """Trains a model a round at a time. Arrays of data are borrowed, and must not change while it lives.

    The options are those of muster/learning/trainer.h, and docs/reference/algorithms.md describes them. A
    `schedule` is a function from the round, which counts from 1, to a factor on the rates; or a text such as
    "cosine:50". A `target` is a text such as "accuracy>=0.9".
    """

    def __init__(
        self,
        model: _core.Model,
        clients: Clients | _core.SiteClients,
        *,
        optimizer: Optimizer,
        batch_size: int,
        cohort: int | float | None = None,
        epochs: int = 1,
        shuffle: bool = True,
        clip_grad_norm: float | None = None,
        clip_grad_value: float | None = None,
        schedule: Callable[[int], float] | str | None = None,
        algorithm: algorithms.Algorithm | None = None,
        aggregator: Any = None,
        privacy: Any = None,
        planned_rounds: int | None = None,
        dropout_rate: float = 0.0,
        attack: algorithms.Attack | None = None,
        target: str | None = None,
        test: Data | None = None,
        client_tests: Clients | None = None,
        eval_every: int | None = None,
        eval_batch_size: int | None = None,
        seed: int = 0,
        checkpoint: str | os.PathLike[str] | None = None,
        state_memory: int | None = None,
        cohort_memory: int | None = None,
        runtime: Runtime | Sites | None = None,
    ) -> None:
        self._callbacks: list[_Callback] = []
        self._keys = list(clients) if isinstance(clients, Mapping) else None
        if isinstance(clients, _core.SiteClients):
            self._keys = clients.names
        self._positions = {key: position for position, key in enumerate(self._keys or ())}
        self._test_batch = eval_batch_size or batch_size
        options = {
            "optimizer": optimizer.kind,
            "groups": [dict(group) for group in optimizer.groups],
            "batch_size": batch_size,
            "cohort": cohort,
            "epochs": epochs,
            "shuffle": shuffle,
            "clip_grad_norm": clip_grad_norm,
            "clip_grad_value": clip_grad_value,
            "schedule": self._schedule(schedule),
            **self._algorithm(algorithm),
            "aggregator": _native("aggregator", aggregator, "Aggregator", "muster.aggregators.Median()"),
            "privacy": _native("privacy", privacy, "PrivacyMechanism", "muster.privacy.Gaussian(...)"),
            "planned_rounds": planned_rounds,
            "dropout_rate": dropout_rate,
            "attack": self._attack(attack),
            "target": target,
            "test": [] if test is None else self._test_parts(test, self._keep),
            "client_tests": [] if client_tests is None else self._entries(client_tests, self._keep),
            "eval_every": eval_every,
            "eval_batch_size": eval_batch_size,
            "seed": seed,
            "checkpoint": checkpoint,
            "state_memory": state_memory,
            "cohort_memory": cohort_memory,
        }
        entries = clients if isinstance(clients, _core.SiteClients) else self._entries(clients, self._keep)
        # A notebook's cell that is run again makes its new trainer while the old one still exists.
        folder = os.path.realpath(checkpoint) if checkpoint else ""
        earlier = _holders.get(folder)
        if earlier is not None and not earlier._native.busy:
            earlier.close()
        self._native: _core.Trainer = _core.Trainer(model, entries, options, runtime)
        self._runtime = runtime  # Collecting it would close it.
        if folder:
            _holders[folder] = self

    @property
    def round(self) -> int:
        """How many rounds are done."""
        return self._native.round

    @property
    def history(self) -> list[dict[str, Any]]:
        """The dict of each round, those before a resume included."""
        return self._native.history()

    @property
    def finished(self) -> bool:
        """Whether the last round reached the target, or the privacy budget allows no further one."""
        return self._native.finished()

    def step(
        self, clients: Iterable[Any] | None = None, *, learning_rates: Sequence[float] | None = None
    ) -> dict[str, Any]:
        """Runs a round, and gives its dict. After an error or Ctrl-C, the trainer is at its last whole round.

        clients: The cohort, by the mapping's keys or by positions.
        learning_rates: One for each group of the optimiser, in place of its own.
        """
        if isinstance(clients, str):
            raise TypeError(f"clients must be a list of clients, such as [{clients!r}]")
        cohort = None if clients is None else [self._position(client) for client in clients]
        return self._native.step(cohort, [] if learning_rates is None else list(map(float, learning_rates)), None)

    def run(self, rounds: int, *, progress: bool | None = None) -> list[dict[str, Any]]:
        """Steps until `rounds` rounds are done in all, or until `finished`, and gives the whole history.

        The last round is always tested. A progress bar shows in a terminal and in Jupyter, unless `progress` decides.
        """
        from tqdm.auto import tqdm

        rounds = operator.index(rounds)
        shown = _is_interactive() if progress is None else progress
        figures: dict[str, float] = {}
        hidden = not shown or self.round >= rounds
        # Without `nrows`, tqdm draws nothing on a terminal that reports no size.
        with tqdm(total=rounds, initial=self.round, unit="round", nrows=24, disable=hidden) as bar:
            while self.round < rounds and not self.finished:
                summary = self._native.step(None, [], True if self.round + 1 == rounds else None)
                figures.update(_headlines(summary))
                bar.set_postfix(figures, refresh=False)
                bar.update()
        self._native.run(rounds)  # It checks the number, and tests a last round that came from a checkpoint.
        return self.history

    def evaluate(self, data: Data) -> dict[str, float]:
        """The "loss" and each metric, as means over the rows."""
        return self._native.evaluate(self._test_parts(data, lambda load: load))

    def evaluate_clients(self, data: Clients) -> list[dict[str, Any]]:
        """The "client", its "loss" and each metric, on its own entry of `data` and with its own local layers."""
        each = self._native.evaluate_clients(self._entries(data, lambda load: load))
        return [{"client": key, **figures} for key, figures in zip(self._keys or range(len(each)), each)]

    def set_evaluate(self, computation: _core.Computation) -> None:
        """Replaces the model's computation for evaluation."""
        self._native.set_evaluate(computation)

    def tensors(self, client: Any = None) -> dict[str, Any]:
        """Copies of the server's weights and buffers, or of a client's, by name. Each is for `from_dlpack`."""
        return self._native.tensors(None if client is None else self._position(client))

    def state_dict(self, client: Any = None) -> dict[str, Any]:
        """As `tensors`, but all the entries of the model's state_dict."""
        return self._native.state_dict(None if client is None else self._position(client))

    def close(self) -> None:
        """Lets go of the folder of checkpoints, if there is one. No round can follow, but the results can be read."""
        self._native.close()

    def _keep(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, for the native trainer to keep."""
        self._callbacks.append(_Callback(function))
        return _WeakCallback(self._callbacks[-1])

    def _position(self, client: Any) -> int:
        if self._keys is not None and client in self._positions:
            return self._positions[client]
        keys_are_numbers = any(hasattr(key, "__index__") for key in self._positions)
        if hasattr(client, "__index__") and self._keys is not None and keys_are_numbers:
            client = operator.index(client)  # A tensor's hash is not its number's.
            if client in self._positions:
                return self._positions[client]
        elif hasattr(client, "__index__"):
            return operator.index(client)
        raise ValueError(f"there is no client {client!r}")

    def _by_position(self, values: Any) -> list[Any] | None:
        """A list with an entry for each client, from such a list or from a mapping by the clients' keys."""
        if not isinstance(values, Mapping):
            return None if values is None else list(values)
        keys = range(len(values)) if self._keys is None else self._keys
        if set(values) != set(keys):
            odd = next(key for key in (*values, *keys) if (key in values) != (key in keys))
            raise ValueError(f"a mapping by client must have the clients' own keys, but they differ in {odd!r}")
        return [values[key] for key in keys]

    def _entries(self, clients: Clients, keep: Callable[[Any], Any]) -> list[tuple[str, int | None, Any]]:
        """The (name, rows, source) of each client, as the native module takes them."""
        entries: list[tuple[str, int | None, Any]] = []
        for position, data in enumerate(self._by_position(clients) or ()):
            name = str(self._keys[position]) if self._keys and position < len(self._keys) else ""
            if isinstance(data, Loader):
                entries.append((name, data.rows, keep(functools.partial(data.load, 0, data.rows))))
            else:
                entries.append((name, None, list(data)))
        return entries

    def _test_parts(self, data: Data, keep: Callable[[Any], Any]) -> list[tuple[str, int | None, Any]]:
        if not isinstance(data, Loader):
            return [("test", None, list(data))]
        size = _TEST_BATCHES * max(operator.index(self._test_batch), 1)
        ends = [(start, min(start + size, data.rows)) for start in range(0, max(data.rows, 1), size)]
        return [("test", stop - start, keep(functools.partial(data.load, start, stop))) for start, stop in ends]

    def _schedule(self, schedule: Any) -> Any:
        if schedule is None or isinstance(schedule, str):
            return schedule
        if not callable(schedule):
            raise TypeError(f"a schedule must be a function of the round, or a text, not {type(schedule).__name__}")
        return self._keep(schedule)

    def _algorithm(self, algorithm: Any) -> dict[str, Any]:
        if algorithm is None:
            return {}
        if not isinstance(algorithm, algorithms.Algorithm):
            raise TypeError(f"algorithm must be an instance such as muster.algorithms.FedAvg(), not {algorithm!r}")
        local = [algorithm.local] if isinstance(algorithm.local, str) else list(algorithm.local)
        return {**algorithm._options(self._keep, self._by_position), "local": local}

    def _attack(self, attack: Any) -> dict[str, Any] | None:
        if attack is None:
            return None
        if not isinstance(attack, algorithms.Attack):
            raise TypeError(f"attack must be a muster.algorithms.Attack, not {attack!r}")
        return {**vars(attack), "clients": [self._position(client) for client in attack.clients]}


def _native(option: str, given: Any, class_name: str, example: str) -> Any:
    if given is None:
        return None
    native = given._native() if hasattr(given, "_native") and not isinstance(given, type) else None
    if type(native).__name__ != class_name:
        raise TypeError(f"{option} must be an instance such as {example}, not {given!r}")
    return native


def _is_interactive() -> bool:
    ipython = sys.modules.get("IPython")
    in_jupyter = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_jupyter or (sys.stderr is not None and sys.stderr.isatty())


def _headlines(summary: Mapping[str, Any]) -> dict[str, float]:
    """The figures for a progress bar: the losses, the metrics, and the privacy that is spent."""
    names = [name for name in summary if name not in ("device", "weights_hash", "sites")]
    tested = names[names.index("test_loss") :] if "test_loss" in summary else []
    metrics = [name for name in tested if not name.startswith("client_")]
    means = [name for name in names if name.startswith("client_") and name.endswith("_mean")]
    return {name: summary[name] for name in ("loss", *metrics, *means, "epsilon", "seeded_noise") if name in summary}
