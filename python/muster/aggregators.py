"""How the clients' updates become one. Give one of these to a trainer as `aggregator`.

An update is how far a client moved the weights and the floating buffers. `Clipped`, `Quantized` and `TopK` change each
update and hand it to `inner`, so `Clipped(2.0, inner=Median())` is the median of clipped updates.
"""

from __future__ import annotations

import abc
from dataclasses import dataclass

from muster import _core

__all__ = ["Aggregator", "Clipped", "Krum", "Mean", "Median", "Quantized", "TopK", "TrimmedMean"]


class Aggregator(abc.ABC):
    """The base of the classes here. Each checks its settings when it is made."""

    def __post_init__(self) -> None:
        self._native()

    @abc.abstractmethod
    def _native(self) -> _core.Aggregator: ...


@dataclass(frozen=True)
class Mean(Aggregator):
    """The mean by the algorithm's weights, usually the clients' examples; or else with all clients alike."""

    weighted: bool = True

    def _native(self) -> _core.Aggregator:
        return _core.mean_aggregator(self.weighted)


@dataclass(frozen=True)
class Median(Aggregator):
    """The median of each element, with all clients alike. Of an even number, the mean of the middle two."""

    def _native(self) -> _core.Aggregator:
        return _core.median_aggregator()


@dataclass(frozen=True)
class TrimmedMean(Aggregator):
    """The mean of each element, with all clients alike, after `floor(share * clients)` are cut from each end."""

    share: float

    def _native(self) -> _core.Aggregator:
        return _core.trimmed_mean_aggregator(self.share)


@dataclass(frozen=True)
class Krum(Aggregator):
    """The update that is nearest to its `clients - attackers - 2` nearest neighbours.

    Attributes:
        attackers: How many to withstand, in a cohort of `2 * attackers + 3` or more. By default, as many as it allows.
        selected: How many of the best updates to average. With more than one, this is Multi-Krum.
    """

    attackers: int | None = None
    selected: int = 1

    def _native(self) -> _core.Aggregator:
        return _core.krum_aggregator(self.attackers, self.selected)


@dataclass(frozen=True)
class Clipped(Aggregator):
    """Scales each update down to a Euclidean norm over the whole model. Reports gain `clip` and `clipped_share`.

    Attributes:
        norm: The bound. With a `quantile`, only the first one.
        quantile: Makes the bound follow this quantile of the clients' norms, such as 0.5 for their median.
        rate: After each round, an adaptive bound is multiplied by `exp(rate * (quantile - share within it))`.
    """

    norm: float = 1.0
    quantile: float | None = None
    rate: float = 0.2
    inner: Aggregator = Mean()

    def _native(self) -> _core.Aggregator:
        return _core.clipped_aggregator(self.norm, self.quantile, self.rate, _native_of(self.inner))


@dataclass(frozen=True)
class Quantized(Aggregator):
    """Rounds each tensor of an update at random, without bias, to `2**bits - 1` evenly spaced levels."""

    bits: int = 8
    inner: Aggregator = Mean()

    def _native(self) -> _core.Aggregator:
        return _core.quantized_aggregator(self.bits, _native_of(self.inner))


@dataclass(frozen=True)
class TopK(Aggregator):
    """Sends the `share` of an update's elements that have the greatest magnitude.

    The client keeps the rest, and adds it to its next update.
    """

    share: float
    inner: Aggregator = Mean()

    def _native(self) -> _core.Aggregator:
        return _core.top_k_aggregator(self.share, _native_of(self.inner))


def _native_of(inner: Aggregator) -> _core.Aggregator:
    if not isinstance(inner, Aggregator):
        raise TypeError(f"`inner` must be an aggregator such as Median(), and not {inner!r}")
    return inner._native()
