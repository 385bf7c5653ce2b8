"""Prints epsilons.txt, the figures that the accountant is tested against. It needs `pip install dp-accounting`."""

import itertools
from importlib.metadata import version

import dp_accounting
from dp_accounting.pld import privacy_loss_distribution

# Each is the noise multiplier, the rate, the rounds and delta.
GRID = list(itertools.product((0.6, 1.0, 2.0, 5.0), (0.001, 0.01, 0.1, 0.5, 1.0), (1, 30, 1000), (1e-5, 1e-9)))
EXTREMES = [
    (0.3, 0.05, 20, 1e-5),
    (0.8, 0.0001, 100_000, 1e-7),
    (1.1, 0.004, 15_000, 1e-5),
    (1.0, 0.999, 10, 1e-5),
    (30.0, 0.2, 5000, 1e-6),
    (1.0, 0.1, 100, 0.1),
    (1.0, 0.01, 2, 1e-11),
]


def main() -> None:
    print(f"# From dp-accounting {version('dp-accounting')}, by record_epsilons.py.")
    print("# multiplier rate rounds delta epsilon optimistic_epsilon")
    for multiplier, rate, rounds, delta in GRID + EXTREMES:
        # Such an epsilon promises nothing, and the package takes minutes over it.
        if rounds * (rate / multiplier) ** 2 > 100:
            continue
        event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(multiplier))
        epsilon = dp_accounting.pld.PLDAccountant().compose(event, rounds).get_epsilon(delta)
        optimistic = privacy_loss_distribution.from_gaussian_mechanism(
            multiplier, sampling_prob=rate, pessimistic_estimate=False, use_connect_dots=False
        )
        lower = optimistic.self_compose(rounds).get_epsilon_for_delta(delta)
        print(multiplier, rate, rounds, delta, f"{epsilon:.8g}", f"{lower:.8g}")


if __name__ == "__main__":
    main()
