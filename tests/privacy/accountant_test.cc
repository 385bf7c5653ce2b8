#include "muster/privacy/accountant.h"

#include <cmath>
#include <fstream>
#include <sstream>

#include "tests/support/status.h"

namespace muster {
namespace {

using testing::Must;

TEST_CASE("Epsilon is within 0.1% of dp-accounting's, and never below its optimistic bound") {
  std::ifstream file("tests/privacy/epsilons.txt");
  int settings = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    SampledGaussian run;
    double delta = 0;
    double theirs = 0;
    double optimistic = 0;
    std::istringstream(line) >> run.noise_multiplier >> run.rate >> run.rounds >> delta >> theirs >>
        optimistic;
    INFO(line);
    const double ours = Must(PrivacyEpsilon(run, delta));
    CHECK(ours == Approx(theirs).epsilon(0.001));
    CHECK(ours >= optimistic);
    ++settings;
  }
  CHECK(settings > 100);
}

TEST_CASE("A tiny delta is not lost in the rounding of the Fourier transform") {
  // A rate this near 1 takes the path of sampled runs, and has the exact answer of the others.
  for (const double delta : {1e-5, 1e-15, 1e-30}) {
    for (const int64_t rounds : {2, 500}) {
      const double exact = Must(PrivacyEpsilon({4, 1, rounds}, delta));
      const double sampled = Must(PrivacyEpsilon({4, 0.99, rounds}, delta));
      CAPTURE(delta, rounds);
      CHECK(sampled < exact);
      CHECK(sampled > 0.98 * exact);
    }
  }
}

TEST_CASE("Epsilon rises with the rounds and the rate, and falls with the noise") {
  const auto epsilon = [](double multiplier, double rate, int64_t rounds) {
    return Must(PrivacyEpsilon({multiplier, rate, rounds}, 1e-6));
  };
  for (int64_t rounds = 1; rounds < 40; ++rounds) {
    CHECK(epsilon(1, 0.05, rounds) < epsilon(1, 0.05, rounds + 1));
  }
  for (double multiplier = 0.002; multiplier < 300; multiplier *= 3) {
    CAPTURE(multiplier);
    CHECK(epsilon(multiplier, 0.05, 50) > epsilon(3 * multiplier, 0.05, 50));
    CHECK(epsilon(multiplier, 0.05, 50) < epsilon(multiplier, 0.1, 50));
  }
  CHECK(epsilon(1, 0.1, 0) == 0);
  CHECK(epsilon(1, 0, 10) == 0);
  CHECK(epsilon(1, 1e-300, 10) == Approx(0).margin(1e-3));
  CHECK(std::isinf(epsilon(0, 0.1, 1)));
  CHECK(epsilon(1, 0.01, 1'000'000'000) < epsilon(1, 1, 1'000'000'000));
}

TEST_CASE("The multiplier for a budget is the least that keeps within it") {
  const auto [epsilon, rate, rounds] = GENERATE(
      table<double, double, int64_t>({{1, 0.01, 1000}, {8, 0.1, 30}, {0.1, 1, 1}, {50, 0.5, 5}}));
  const double multiplier = Must(NoiseMultiplierFor(epsilon, 1e-5, rate, rounds));
  CHECK(Must(PrivacyEpsilon({multiplier, rate, rounds}, 1e-5)) <= epsilon);
  CHECK(Must(PrivacyEpsilon({multiplier * 0.998, rate, rounds}, 1e-5)) > epsilon);
}

TEST_CASE("The accountant names a setting that is out of range") {
  CHECK_ERROR(PrivacyEpsilon({-1, 0.1, 1}, 1e-5), kInvalidArgument, "noise multiplier");
  CHECK_ERROR(PrivacyEpsilon({NAN, 0.1, 1}, 1e-5), kInvalidArgument, "noise multiplier");
  CHECK_ERROR(PrivacyEpsilon({1, 10, 1}, 1e-5), kInvalidArgument, "rate");
  CHECK_ERROR(PrivacyEpsilon({1, 0.1, -1}, 1e-5), kInvalidArgument, "rounds");
  CHECK_ERROR(PrivacyEpsilon({1, 0.1, 1}, 0), kInvalidArgument, "delta");
  CHECK_ERROR(PrivacyEpsilon({1, 0.1, 1}, 1), kInvalidArgument, "delta");
  CHECK_ERROR(NoiseMultiplierFor(0, 1e-5, 0.1, 1), kInvalidArgument, "epsilon");
  CHECK_ERROR(NoiseMultiplierFor(1e-9, 1e-20, 1, 1000), kInvalidArgument, "no noise multiplier");
}

}  // namespace
}  // namespace muster
