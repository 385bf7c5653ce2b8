"""Writes each of PyTorch's random ops in terms of `rand` and `randn`.

Those two are then all that the lowering has to draw, and all that must agree when PyTorch and Muster run a step with
the same draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

BASIC_DRAWS = (aten.rand.default, aten.randn.default)

# Each is accepted 19 times in 20 or more, so all fail less than once in 10**15 draws.
_GAMMA_PROPOSALS = 12


def _drawing_dtype(dtype: torch.dtype | None) -> torch.dtype:
    # A 16-bit number has too few values to be compared with a probability.
    return torch.float64 if (dtype or torch.get_default_dtype()) == torch.float64 else torch.float32


def _uniform(shape: Any, dtype: torch.dtype | None = torch.float32) -> torch.Tensor:
    return aten.rand.default(list(shape), dtype=_drawing_dtype(dtype))


def _normal(shape: Any, dtype: torch.dtype | None) -> torch.Tensor:
    return aten.randn.default(list(shape), dtype=_drawing_dtype(dtype))


def _exponential(shape: Any, dtype: torch.dtype | None) -> torch.Tensor:
    # A draw of exactly 0 would become an infinity in the logarithm that Gumbel noise takes.
    draws = -torch.log1p(-_uniform(shape, dtype))
    return draws.clamp(min=torch.finfo(draws.dtype).tiny)


def rand(shape: Any, *, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return aten.rand.default(list(shape), dtype=dtype or torch.get_default_dtype())


def randn(shape: Any, *, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return aten.randn.default(list(shape), dtype=dtype or torch.get_default_dtype())


def rand_like(x: torch.Tensor, *, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return rand(x.shape, dtype=dtype or x.dtype)


def randn_like(x: torch.Tensor, *, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return randn(x.shape, dtype=dtype or x.dtype)


def randint(*bounds_and_shape: Any, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    low, high, shape = (0, *bounds_and_shape)[-3:]
    return ((_uniform(shape, torch.float64) * (high - low)).to(torch.int64) + low).to(dtype or torch.int64)


def randint_like(x: torch.Tensor, *bounds: Any, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return randint(*bounds, x.shape, dtype=dtype or x.dtype)


def random(x: torch.Tensor, *bounds: Any, **_: Any) -> torch.Tensor:
    if bounds and bounds[-1] is not None:
        return randint_like(x, *bounds)
    if x.is_floating_point():
        largest = round(2 / torch.finfo(x.dtype).eps)
    else:
        largest = 1 if x.dtype == torch.bool else min(torch.iinfo(x.dtype).max, 2**63 - 2)
    return randint_like(x, *bounds[:-1], largest + 1)


def randperm(count: Any, *, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return _uniform([count], torch.float64).argsort().to(dtype or torch.int64)


def bernoulli(x: torch.Tensor, p: Any = None, **_: Any) -> torch.Tensor:
    return (_uniform(x.shape) < (x if p is None else p)).to(x.dtype)


def bernoulli_in_place(x: torch.Tensor, p: Any = 0.5, **_: Any) -> torch.Tensor:
    return bernoulli(x, p)


def native_dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = _uniform(x.shape) < 1 - p
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept


def uniform(x: torch.Tensor, low: float = 0, high: float = 1, **_: Any) -> torch.Tensor:
    return (_uniform(x.shape, x.dtype) * (high - low) + low).to(x.dtype)


def normal_like(x: torch.Tensor, mean: float = 0, std: float = 1, **_: Any) -> torch.Tensor:
    return (_normal(x.shape, x.dtype) * std + mean).to(x.dtype)


def normal(mean: Any, std: Any = 1, shape: Any = None, *, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    if shape is None:
        tensors = [parameter for parameter in (mean, std) if isinstance(parameter, torch.Tensor)]
        shape, dtype = torch.broadcast_shapes(*(tensor.shape for tensor in tensors)), tensors[0].dtype
    return (_normal(shape, dtype) * std + mean).to(dtype or torch.get_default_dtype())


def log_normal(x: torch.Tensor, mean: float = 1, std: float = 2, **_: Any) -> torch.Tensor:
    return normal_like(x, mean, std).exp()


def exponential(x: torch.Tensor, rate: float = 1, **_: Any) -> torch.Tensor:
    return (_exponential(x.shape, x.dtype) / rate).to(x.dtype)


def cauchy(x: torch.Tensor, median: float = 0, sigma: float = 1, **_: Any) -> torch.Tensor:
    return (torch.tan(math.pi * (_uniform(x.shape, torch.float64) - 0.5)) * sigma + median).to(x.dtype)


def geometric(x: torch.Tensor, p: float, **_: Any) -> torch.Tensor:
    return (_exponential(x.shape, torch.float64) / -math.log1p(-p)).ceil().to(x.dtype)


def multinomial(weights: torch.Tensor, count: Any, replacement: bool = False, **_: Any) -> torch.Tensor:
    if not replacement:
        # Each class waits for an exponential time with its weight as the rate, and the first to finish are drawn.
        return (weights / _exponential(weights.shape, torch.float64)).topk(count).indices
    totals = weights.double().cumsum(-1)
    return torch.searchsorted(
        totals, _uniform([*weights.shape[:-1], count], torch.float64) * totals[..., -1:], right=True
    )


def standard_gamma(shape: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    """The method of Marsaglia and Tsang, for the shape plus 1, with a fixed number of proposals."""
    proposals = [_GAMMA_PROPOSALS, *shape.shape]
    third_less = shape.double() + 2 / 3
    normals = _normal(proposals, torch.float64)
    cubes = (1 + normals / (9 * third_less).sqrt()) ** 3
    log_chance = normals**2 / 2 + third_less * (1 - cubes + cubes.log())
    is_accepted = (cubes > 0) & (-_exponential(proposals, torch.float64) < log_chance)
    first = is_accepted.to(torch.uint8).argmax(0, keepdim=True)
    draws = third_less * cubes.gather(0, first)[0] * (-_exponential(shape.shape, torch.float64) / shape).exp()
    return draws.to(shape.dtype).clamp(min=torch.finfo(shape.dtype).tiny)


def dirichlet(concentration: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    draws = standard_gamma(concentration.double())
    limits = torch.finfo(concentration.dtype)
    return (draws / draws.sum(-1, keepdim=True)).to(concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)


def _leaky_slopes(x: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return torch.where(x <= 0, uniform(x, low, high), 1)


def rrelu_with_noise_functional(
    x: torch.Tensor, noise: torch.Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, *_: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    if not training:
        return aten.leaky_relu(x, (low + high) / 2), noise.clone()
    slopes = _leaky_slopes(x, low, high)
    return x * slopes, slopes


def rrelu_with_noise(x: torch.Tensor, noise: torch.Tensor, *settings: Any) -> torch.Tensor:
    result, slopes = rrelu_with_noise_functional(x, noise, *settings)
    noise.copy_(slopes)
    return result


def _in_place(draw: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x, *args, **kwargs: x.copy_(draw(x, *args, **kwargs))


# A trace sees only the functional forms. PyTorch's own run of a step also calls those that write in place.
_REWRITES: dict[Any, Callable[..., Any]] = {
    aten.rand: rand,
    aten.randn: randn,
    aten.rand_like: rand_like,
    aten.randn_like: randn_like,
    aten.randint: randint,
    aten.randint_like: randint_like,
    aten.randperm: randperm,
    aten.random: random,
    aten.random_: _in_place(random),
    aten.bernoulli: bernoulli,
    aten.bernoulli_: _in_place(bernoulli_in_place),
    aten.native_dropout: native_dropout,
    aten.uniform: uniform,
    aten.uniform_: _in_place(uniform),
    aten.normal: normal,
    aten.normal_functional: normal_like,
    aten.normal_: _in_place(normal_like),
    aten.log_normal: log_normal,
    aten.log_normal_: _in_place(log_normal),
    aten.exponential: exponential,
    aten.exponential_: _in_place(exponential),
    aten.cauchy: cauchy,
    aten.cauchy_: _in_place(cauchy),
    aten.geometric: geometric,
    aten.geometric_: _in_place(geometric),
    aten.multinomial: multinomial,
    aten._standard_gamma: standard_gamma,
    aten._sample_dirichlet: dirichlet,
    aten.rrelu_with_noise_functional: rrelu_with_noise_functional,
    aten.rrelu_with_noise: rrelu_with_noise,
    aten.rrelu_with_noise_: _in_place(rrelu_with_noise),
}


def rewrite_of(op: Any) -> Callable[..., Any] | None:
    """What computes a random op from the basic draws. None for those two, and for an op that draws nothing."""
    if op in BASIC_DRAWS:
        return None
    rewrite = _REWRITES.get(getattr(op, "overloadpacket", None))
    if rewrite is None or not any(argument.is_out for argument in op._schema.arguments):
        return rewrite
    return lambda *args, out, **kwargs: out.copy_(rewrite(*args, **{"dtype": out.dtype, **kwargs}))
