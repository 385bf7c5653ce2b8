"""What muster.privacy and muster.aggregators do before any training."""

import pytest

import muster
from muster.aggregators import Clipped, Krum, Median, Quantized, TopK, TrimmedMean
from muster.privacy import CorrelatedGaussian, Gaussian


def test_planning_a_run():
    run = {"rate": 0.004, "rounds": 15_000, "delta": 1e-5}
    # The figure is dp-accounting's.
    assert muster.privacy.epsilon(noise_multiplier=1.1, **run) == pytest.approx(2.2954679, rel=0.01)
    assert muster.privacy.noise_multiplier(epsilon=2.2954679, **run) == pytest.approx(1.1, rel=0.005)
    with pytest.raises(muster.Error, match="the rate of sampling must be from 0 to 1, not 10"):
        muster.privacy.epsilon(noise_multiplier=1, rate=10, rounds=1, delta=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(clip=1), "needs a noise multiplier, or an epsilon"),
        (lambda: Gaussian(clip=0, epsilon=1), "the clip must be"),
        (lambda: Gaussian(clip=1, epsilon=1, delta=1), "delta must be"),
        (lambda: Gaussian(clip=1, epsilon=1, seed=-1), "the seed must be"),
        (lambda: CorrelatedGaussian(clip=1, epsilon=1, min_separation=0), "separation must be at least 1"),
        (lambda: TrimmedMean(0.5), "below 0.5"),
        (lambda: Krum(selected=0), "must select from 1"),
        (lambda: TopK(100), "at most 1"),
        (lambda: Quantized(inner=Quantized(4)), "keep one"),
        (lambda: Clipped(inner=Median), "must be an aggregator such as"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(make, message):
    with pytest.raises((muster.Error, TypeError, ValueError), match=message):
        make()
