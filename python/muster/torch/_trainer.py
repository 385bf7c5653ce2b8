"""Federated training of a PyTorch model."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from muster import _training, algorithms
from muster._sites import Sites
from muster.torch import _optimizers, _sites
from muster.torch._data import Batches, Examples, Layout, seeded
from muster.torch._mirror import Mirror
from muster.torch._model import Model, check_module
from muster.torch._programs import Program
from muster.torch._step import Loss, tensors_of

Clients = Any  # A list of data, or a mapping from names to data.


def _each(function: Callable[[Any, Any], Any], clients: Clients) -> Any:
    """Applies function(name, data), and keeps the list or the mapping."""
    if isinstance(clients, Mapping):
        return {name: function(name, data) for name, data in clients.items()}
    return [function(position, data) for position, data in enumerate(clients)]


def _values(clients: Clients) -> list[Any]:
    return list(clients.values() if isinstance(clients, Mapping) else clients)


class Trainer:
    """Trains a model a round at a time. After each `step`, the model holds the server's weights.

    clients: A list, or a mapping by name. Each is a tuple or dict of tensors or arrays with a row for each example, or
        a Dataset. A batch has the same structure. Or `muster.Sites`, which may also be the `test`.
    example: For sites, a batch in the form that the loss takes. By default it is like `test`, or like their files.
    loss: `loss(model, batch)` gives the mean loss of a batch.
    optimizer: A torch.optim SGD, Adam, AdamW, RMSprop or Adagrad over the parameters to train. Each client starts it
        afresh. Its rates are read at each step.
    metrics: Functions like `loss`, by name. They and the loss are measured on `test`, in eval() mode.
    schedule: A torch.optim scheduler, which takes a step a round; or a function from the round to a factor on rates.
    eager: Lets PyTorch itself run the clients' steps in this process, for code that cannot be traced.

    The other options are `cohort`, `epochs`, `shuffle`, `clip_grad_norm`, `clip_grad_value`, `algorithm`, `aggregator`,
    `privacy`, `eval_every`, `seed`, `checkpoint` and `runtime`, and those for experiments. The manual has them all.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        clients: Clients,
        *,
        loss: Loss,
        optimizer: torch.optim.Optimizer,
        batch_size: int,
        test: Any = None,
        client_tests: Clients = None,
        metrics: Mapping[str, Loss] | None = None,
        schedule: Any = None,
        eager: bool = False,
        example: Any = None,
        **options: Any,
    ) -> None:
        # Tracing takes a while, so what is quick to check comes first.
        inspect.signature(_training.Trainer).bind(None, None, optimizer=None, batch_size=None, **options)
        check_module(model)
        self._batch_size = options.get("eval_batch_size") or batch_size
        for size in batch_size, self._batch_size:
            if not hasattr(size, "__index__") or size < 1:
                raise ValueError(f"a batch size must be a whole number of at least 1, not {size!r}")
        self._optimizer, self._settings = optimizer, _optimizers.read(optimizer, model)
        if isinstance(schedule, torch.optim.lr_scheduler.LRScheduler):
            schedule = _optimizers.Schedule(schedule, optimizer, options.get("checkpoint"))
            self._settings = _optimizers.with_rates(self._settings, schedule.base_rates)
        self._reads_rates = not isinstance(schedule, _optimizers.Schedule)
        self._seed, self._metrics = options.get("seed", 0), dict(metrics or {})

        self._layout = Layout()
        on_sites, tests_at_sites = isinstance(clients, Sites), test is clients
        if on_sites:
            if eager or options.get("runtime") is not None:
                raise ValueError(
                    "sites run the steps themselves and have no Python, so `eager` and `runtime` do not apply"
                )
            options["runtime"], test = clients, None if tests_at_sites else test
            like, largest = test if example is None else example, max(batch_size, self._batch_size)
            agreed, training = _sites.agree(clients, self._layout, like, largest, tests_at_sites, options)
        elif example is not None or isinstance(test, Sites):
            raise ValueError("an `example`, and sites as the `test`, are for clients that are those sites")
        else:
            training = self._read_clients(clients)
        if not any(examples.rows for examples in _values(training)):
            raise ValueError("no client has an example")
        test = None if test is None else self._layout.examples(test, "the test set")
        client_tests = None if client_tests is None else self._read_clients(client_tests)

        trained = {name for group in self._settings.groups for name in group["params"]}
        batches = Batches(self._layout, _values(training), batch_size)
        # The hooks of a user's algorithm see the weights, and expect PyTorch's shapes.
        has_hooks = not isinstance(options.get("algorithm") or algorithms.FedAvg(), algorithms._BuiltIn)
        self._model = Model(model, loss, trained, batches, eager=eager, open_ended=on_sites, keep_axes=has_hooks)
        self._evaluation: Program | None = None
        self._tests = [*([test] if test else []), *_values(client_tests or [])]
        if on_sites and tests_at_sites:
            self._tests += training
        self._core = _training.Trainer(
            self._model.native(self._new_evaluation([])),
            agreed if on_sites else _each(self._for_core, training),
            optimizer=self._settings,
            batch_size=batch_size,
            schedule=schedule,
            test=None if test is None else self._for_core("test", test),
            client_tests=None if client_tests is None else _each(self._for_core, client_tests),
            **options,
        )
        self._mirror = Mirror(self._model.step, self._model.changing, self._model.training.constants, eager=eager)
        self._write_to_model()  # A checkpoint may have other weights.

    @property
    def round(self) -> int:
        """How many rounds are done."""
        return self._core.round

    @property
    def history(self) -> list[dict[str, Any]]:
        """The dict of each round, those before a resume included."""
        return self._core.history

    @property
    def finished(self) -> bool:
        """Whether the last round reached the target, or the privacy budget allows no further one."""
        return self._core.finished

    def step(self, clients: Iterable[Any] | None = None) -> dict[str, Any]:
        """Runs a round, and gives its dict. `clients` names the cohort, by positions or by the mapping's keys."""
        self._mirror.check()
        settings = self._current_settings()
        rates = [group["lr"] for group in settings.groups] if self._reads_rates else None
        try:
            return self._core.step(clients, learning_rates=rates)
        finally:
            self._write_to_model()

    def evaluate(self, data: Any) -> dict[str, float]:
        """The "loss" and each metric, as means over the data's rows, in eval() mode."""
        examples = self._layout.examples(data, "the data")
        self._prepare_evaluation([examples])
        return self._core.evaluate(self._for_core("test", examples))

    def evaluate_clients(self, clients: Clients) -> list[dict[str, Any]]:
        """The same for each client, on its own entry of `clients` and with its own local layers."""
        examples = self._read_clients(clients)
        self._prepare_evaluation(_values(examples))
        return self._core.evaluate_clients(_each(self._for_core, examples))

    def state_dict(self, client: Any = None) -> dict[str, Any]:
        """A copy of the server's weights, or of a client's with its local layers, which `load_state_dict` takes."""
        module = self._model.module
        tensors = self._model.from_core(self._core.tensors(client))
        names = {id(tensor): name for name, tensor in tensors_of(module).items() if name in tensors}
        state: dict[str, Any] = module.state_dict(keep_vars=True)
        for key, value in state.items():
            if id(value) in names:
                state[key] = tensors[names[id(value)]].contiguous()
            else:
                state[key] = value.detach().clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)
        return state

    def close(self) -> None:
        """Lets go of the folder of checkpoints. No round can follow, but the results can be read."""
        self._core.close()

    def _run(self, rounds: int, progress: bool | None) -> list[dict[str, Any]]:
        try:
            return self._core.run(rounds, progress=progress)
        finally:
            self.close()
            self._write_to_model()

    def _read_clients(self, clients: Clients) -> Any:
        is_one_data_set = isinstance(clients, torch.utils.data.Dataset) or hasattr(clients, "__array__")
        if is_one_data_set or not isinstance(clients, Iterable):
            raise TypeError(
                "clients must be a list or a mapping with the data of each; muster.data.partition makes one"
            )
        with seeded(0):
            return _each(lambda name, data: self._layout.examples(data, f"client {name!r}"), clients)

    def _for_core(self, name: Any, examples: Examples) -> _training.Data:
        if examples.rows == 0:
            return self._layout.empty_columns
        if examples.in_memory:
            return examples.read(0, examples.rows)

        def load(start: int, stop: int) -> Sequence[torch.Tensor]:
            # A Dataset's random transforms differ from round to round, and repeat from run to run.
            with seeded(self._seed, self.round, start, *examples.name.encode()):
                return examples.read(start, stop)

        return _training.Loader(examples.rows, load)

    def _new_evaluation(self, data: Sequence[Examples]) -> Any:
        """The computation for testing on the test sets and on this data, unless there is one already."""
        batches = Batches(self._layout, [*self._tests, *data], self._batch_size)
        if not batches.shapes() or (self._evaluation is not None and self._evaluation.takes(batches)):
            return None
        self._evaluation, computation = self._model.evaluation(self._metrics, batches)
        return computation

    def _prepare_evaluation(self, data: Sequence[Examples]) -> None:
        computation = self._new_evaluation(data)
        if computation is not None:
            self._core.set_evaluate(computation)

    def _current_settings(self) -> _training.Optimizer:
        settings = _optimizers.read(self._optimizer, self._model.module)
        if _optimizers.without_rates(settings) != _optimizers.without_rates(self._settings):
            raise ValueError("of the optimizer's settings only the rates can change between rounds; make a new Trainer")
        return settings

    def _write_to_model(self) -> None:
        self._mirror.write(self._model.from_core(self._core.tensors()))


def train(
    model: torch.nn.Module, clients: Clients, *, rounds: int, progress: bool | None = None, **options: Any
) -> list[dict[str, Any]]:
    """Trains the model for so many rounds, and gives a dict for each. It takes the arguments of `Trainer`.

    Afterwards the model holds the weights of the last whole round, also after an error or Ctrl-C. A progress bar shows
    in a terminal and in Jupyter, unless `progress` says otherwise.
    """
    return Trainer(model, clients, **{"planned_rounds": rounds, **options})._run(rounds, progress)
