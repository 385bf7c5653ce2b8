"""Differential privacy at the level of clients. Give `Gaussian` or `CorrelatedGaussian` to a trainer as `privacy`."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from muster import _core

__all__ = ["CorrelatedGaussian", "Gaussian", "epsilon", "noise_multiplier"]


@dataclass(frozen=True)
class Gaussian:
    """Draws each client independently, clips each update, and adds Gaussian noise to their sum.

    The sum is divided by the expected size of a cohort. Reports gain `epsilon`, `delta` and `noise_multiplier`, and
    lose what was counted or measured at the clients, such as `loss`.

    Attributes:
        clip: The most that one client adds to a round's sum, in Euclidean norm over all weights and buffers.
        noise_multiplier: The noise's standard deviation, as a multiple of `clip`. By default, the least that keeps
            `rounds` rounds within `epsilon`.
        delta: By default, the lesser of 1e-5 and 0.1 / clients.
        epsilon: The budget. Training stops before a round that would pass it.
        rounds: How many rounds to plan for. `train` passes its own, and a `Trainer` needs it here.
        clip_quantile: Makes `clip` only the first bound, which then follows this quantile of the clients' norms.
        seed: For experiments only. It decides the noise and the cohorts, so the run repeats, and has no privacy against
            whoever knows it. Every report then has `seeded_noise`. The trainer's own `seed` decides neither.
    """

    clip: float
    noise_multiplier: float | None = None
    delta: float | None = None
    epsilon: float | None = None
    rounds: int | None = None
    clip_quantile: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.seed is not None and not 0 <= self.seed < 2**64:
            raise ValueError(f"the seed must be from 0 to 2**64 - 1, not {self.seed}")
        self._native()

    def _native(self) -> _core.PrivacyMechanism:
        return _core.gaussian_privacy(**asdict(self))


@dataclass(frozen=True)
class CorrelatedGaussian(Gaussian):
    """DP-FTRL: noise that later rounds partly cancel, with a guarantee that does not rest on sampling.

    Each cohort has a fixed size, and is drawn among the clients that these limits allow. The checkpoint holds what is
    needed to take the noise off again, so it must stay as secret as the data.

    Attributes:
        min_separation: The least difference between the numbers of two rounds that a client is in. By default, the most
            that still fills every cohort.
        max_participations: The most rounds that a client is in. By default, as many as the separation allows.
    """

    min_separation: int | None = None
    max_participations: int | None = None

    def _native(self) -> _core.PrivacyMechanism:
        return _core.gaussian_privacy(correlated=True, **asdict(self))


def epsilon(*, noise_multiplier: float, rate: float, rounds: int, delta: float) -> float:
    """What `rounds` rounds of `Gaussian` spend, if each draws every client with probability `rate`."""
    return _core.privacy_epsilon(noise_multiplier, rate, rounds, delta)


def noise_multiplier(*, epsilon: float, rate: float, rounds: int, delta: float) -> float:
    """The least multiplier, to four digits, with which those rounds spend at most `epsilon`."""
    return _core.privacy_noise_multiplier(epsilon, rate, rounds, delta)
