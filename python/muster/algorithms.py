"""Federated algorithms, for a trainer's `algorithm`. docs/reference/algorithms.md has their formulas.

Derive from `Algorithm` to write one of your own. Every algorithm takes `local`, the layers of which each client keeps
its own, as FedBN and FedPer do: names such as "head" or "bn1.weight", or patterns with * and ?. The built-in ones also
take `weighted`: whether clients count by their examples, or else all alike. Its default follows each paper.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Union

from muster._core import Expr

__all__ = [
    "Algorithm",
    "Attack",
    "Client",
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedBuff",
    "FedNova",
    "FedProx",
    "FedYogi",
    "Scaffold",
    "Server",
]

Layers = Union[str, Iterable[str]]
Speeds = Union[Sequence[float], Mapping[Any, float]]

_HOOKS = ("server_state", "client_state", "broadcast", "gradient", "after_step", "send", "server_step")


@dataclasses.dataclass(frozen=True)
class Client:
    """A client, as its hooks see it."""

    start: Expr  # The weights that the server sent.
    weights: Expr  # Its own at this moment.
    server: Expr  # What `broadcast` gave.
    state: Expr  # Its own, as the last round in which it took part left it.
    rate: Expr  # Each weight's learning rate in this round.
    steps: Expr  # How many it has finished in this round.
    effective_steps: Expr  # For each weight, the steps with the optimiser's momentum counted in.
    examples: Expr  # In `send`, how many rows it has.
    staleness: Expr  # How many steps the server has taken since it sent `start`.


@dataclasses.dataclass(frozen=True)
class Server:
    """The server, as `server_step` sees it."""

    weights: Expr
    state: Expr
    update: Expr  # What the aggregator made of the clients' updates.
    mean: Expr  # The weighted mean of what they sent as "mean".
    sum: Expr  # The sum of what they sent as "sum".
    clients: Expr  # How many there are in all, in the cohort or not.


class Algorithm:
    """Federated averaging, with hooks to override.

    Hooks run when a trainer is made, on expressions, and what they write is compiled into the round. Weights are one
    tuple with the names of the model's, on which the operators and `muster.ops` work tensor by tensor.
    """

    local: Layers = ()
    # Set these to train asynchronously, as `FedBuff` does.
    buffer_size: int | None = None
    speeds: Speeds | None = None

    def __init__(self, *, local: Layers | None = None) -> None:
        if local is not None:
            self.local = local if isinstance(local, str) else list(local)

    def server_state(self, weights: Expr) -> Any:
        """The server's first state: tensors, in any tuple or dict."""
        return ()

    def client_state(self, weights: Expr) -> Any:
        """Every client's first state. It stays with the client from round to round."""
        return ()

    def broadcast(self, state: Expr) -> Any:
        """What the clients get of the server's state."""
        return ()

    def gradient(self, client: Client, gradient: Expr) -> Any:
        """The gradient to clip and to give to the optimiser, in each step."""
        return gradient

    def after_step(self, client: Client) -> Any:
        """The weights to go on with, after each step of the optimiser."""
        return client.weights

    def send(self, client: Client) -> dict[str, Any]:
        """What a client sends when it has trained. Any of these keys may be left out:

        update: For the aggregator to combine. By default, `weights - start`.
        weight: Its weight in the means. By default, its examples.
        mean, sum: Further tensors, of which the server gets the weighted mean and the plain sum.
        state: Its own from now on.
        """
        return {}

    def server_step(self, server: Server) -> dict[str, Any]:
        """The server's next `weights`, and its next `state` if that changes."""
        return {"weights": server.weights + server.update}

    def _overridden(self) -> list[str]:
        return [name for name in _HOOKS if getattr(getattr(self, name), "__func__", None) is not vars(Algorithm)[name]]

    def _hook(self, name: str) -> Callable[[Expr], Any]:
        """As the native module takes it: from one expression to one."""
        method: Callable[..., Any] = getattr(self, name)
        if name == "gradient":
            return lambda pair: method(Client(*pair[0]), pair[1])
        if name == "after_step":
            return lambda client: method(Client(*client))
        if name == "send":
            return lambda client: _checked(name, method(Client(*client)), ("update", "weight", "mean", "sum", "state"))
        if name == "server_step":
            return lambda server: _checked(name, method(Server(*server)), ("weights", "state"))
        return method

    def _options(self, keep: Callable[[Any], Any], by_position: Callable[[Any], Any]) -> dict[str, Any]:
        """For the native trainer. `keep` wraps a callback, and `by_position` makes a list of a mapping by client."""
        hooks = {name: keep(self._hook(name)) for name in self._overridden()}
        buffering = {"buffer_size": self.buffer_size, "speeds": by_position(self.speeds)}
        return {"hooks": {"name": type(self).__name__, **hooks, **buffering}}


def _checked(hook: str, result: Any, keys: Sequence[str]) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not set(result) <= set(keys):
        given = f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
        raise TypeError(f"an algorithm's {hook} must give a dict with some of the keys {list(keys)}, not {given}")
    return {key: value for key, value in result.items() if value is not None}


class _BuiltIn(Algorithm):
    """One whose hooks are written in C++."""

    def __init__(self, kind: str, local: Layers, **settings: Any) -> None:
        super().__init__(local=local)
        self._kind, self._names = kind, list(settings)
        vars(self).update(settings)

    def __repr__(self) -> str:
        settings = (f"{name}={getattr(self, name)!r}" for name in [*self._names, "local"])
        return f"{type(self).__name__}({', '.join(settings)})"

    def _options(self, keep: Callable[[Any], Any], by_position: Callable[[Any], Any]) -> dict[str, Any]:
        if self._overridden():
            raise TypeError(f"{type(self).__name__} overrides a hook of a built-in algorithm; derive it from Algorithm")
        settings = {name: getattr(self, name) for name in self._names}
        if "betas" in settings:
            settings["momentum"], settings["beta2"] = settings.pop("betas")
        return {"algorithm": {**settings, "kind": self._kind, "speeds": by_position(self.speeds)}}


class FedAvg(_BuiltIn):
    """The server moves by the mean of the clients' updates (McMahan et al., 2017)."""

    def __init__(self, server_lr: float = 1.0, *, weighted: bool = True, local: Layers = ()) -> None:
        super().__init__("fedavg", local, server_lr=server_lr, weighted=weighted)


class FedProx(_BuiltIn):
    """Clients add `mu * (weights - server's)` to each gradient (Li et al., 2020)."""

    def __init__(self, mu: float = 0.01, *, server_lr: float = 1.0, weighted: bool = True, local: Layers = ()) -> None:
        super().__init__("fedprox", local, mu=mu, server_lr=server_lr, weighted=weighted)


class FedAvgM(_BuiltIn):
    """The server's step has momentum (Hsu, Qi and Brown, 2019)."""

    def __init__(
        self, momentum: float = 0.9, *, server_lr: float = 1.0, weighted: bool = True, local: Layers = ()
    ) -> None:
        super().__init__("fedavgm", local, momentum=momentum, server_lr=server_lr, weighted=weighted)


class FedAdam(_BuiltIn):
    """The server takes a step of Adam (Reddi et al., 2021). Without `bias_correction` it is exactly the paper's."""

    def __init__(
        self,
        server_lr: float = 0.01,
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-3,
        bias_correction: bool = True,
        weighted: bool = True,
        local: Layers = (),
    ) -> None:
        settings = {"betas": betas, "eps": eps, "bias_correction": bias_correction, "weighted": weighted}
        super().__init__("fedadam", local, server_lr=server_lr, **settings)


class FedYogi(_BuiltIn):
    """The server takes a step of Yogi (Reddi et al., 2021)."""

    def __init__(
        self,
        server_lr: float = 0.01,
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-3,
        weighted: bool = True,
        local: Layers = (),
    ) -> None:
        super().__init__("fedyogi", local, server_lr=server_lr, betas=betas, eps=eps, weighted=weighted)


class FedAdagrad(_BuiltIn):
    """The server takes a step of Adagrad (Reddi et al., 2021)."""

    def __init__(
        self,
        server_lr: float = 0.01,
        *,
        momentum: float = 0.0,
        eps: float = 1e-3,
        weighted: bool = True,
        local: Layers = (),
    ) -> None:
        super().__init__("fedadagrad", local, server_lr=server_lr, momentum=momentum, eps=eps, weighted=weighted)


class Scaffold(_BuiltIn):
    """Clients subtract `rate * (c - c_i)` after each step: option II of Karimireddy et al. (2020)."""

    def __init__(self, server_lr: float = 1.0, *, weighted: bool = False, local: Layers = ()) -> None:
        super().__init__("scaffold", local, server_lr=server_lr, weighted=weighted)


class FedNova(_BuiltIn):
    """Each update is normalised by the steps that made it, with their momentum (Wang et al., 2020)."""

    def __init__(self, server_lr: float = 1.0, *, weighted: bool = True, local: Layers = ()) -> None:
        super().__init__("fednova", local, server_lr=server_lr, weighted=weighted)


class FedBuff(_BuiltIn):
    """Asynchronous training on a simulated clock (Nguyen et al., 2022).

    As many clients as the trainer's `cohort` train at any time. A round ends when `buffer_size` of them have finished,
    by default 10 or the cohort if that is less. `speeds` has each client's examples a second, in a list or by name.
    """

    def __init__(
        self,
        buffer_size: int | None = None,
        *,
        speeds: Speeds | None = None,
        server_lr: float = 1.0,
        weighted: bool = False,
        local: Layers = (),
    ) -> None:
        super().__init__(
            "fedbuff", local, buffer_size=buffer_size, speeds=speeds, server_lr=server_lr, weighted=weighted
        )


@dataclasses.dataclass(frozen=True)
class Attack:
    """Clients that attack in every round, for a trainer's `attack`.

    flip: "signs" to move `scale` times as far the other way after training, or "labels" to train with each label y
        replaced by `classes - 1 - y`.
    share, clients: Who attacks: this share of all, which the seed picks, or else these.
    label_column: The labels' position among a batch's tensors. By default, the last one of integers.
    """

    flip: str
    share: float = 0.0
    clients: Sequence[Any] = ()
    scale: float = 1.0
    classes: int = 0
    label_column: int | None = None
