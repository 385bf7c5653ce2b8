#include "muster/privacy/private_sum.h"

#include <cmath>
#include <map>

#include "muster/privacy/accountant.h"
#include "muster/privacy/toeplitz.h"
#include "tests/support/status.h"

namespace muster {
namespace {

using testing::Must;

Tensor ZeroSums(int64_t elements) { return Must(Tensor::Zeros(DType::kInt64, {elements})); }

struct Outcome {
  std::vector<int64_t> cohort;
  Tensor mean;
};

Outcome RunRound(PrivateSum& sum, int64_t elements = 1) {
  Outcome outcome{Must(sum.Charge()), Must(sum.Release(ZeroSums(elements))).tensor()};
  sum.Commit();
  return outcome;
}

double MeanProduct(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum / static_cast<double>(a.size());
}

TEST_CASE("A release is the sum plus noise, over the expected size of a cohort") {
  constexpr int64_t kElements = 200'000;
  const double multiplier = GENERATE(1e-11, 0.7, 300.0);
  PrivateSum sum = Must(PrivateSum::Open({.noise_multiplier = multiplier, .seed = 1},
                                         {.clients = 100, .cohort = 2.5, .elements = kElements}));
  Tensor sums = ZeroSums(kElements);
  const auto integer = static_cast<int64_t>(sum.bound() * 3);
  std::ranges::fill(sums.mutable_values<int64_t>(), integer);
  Must(sum.Charge());
  Tensor noise = Must(sum.Release(sums)).tensor();
  noise.MakeUnique();
  for (double& x : noise.mutable_values<double>()) {
    x = (x * 2.5 - static_cast<double>(integer) / sum.bound()) / multiplier;
  }
  const std::span<const double> z = noise.values<double>();
  CHECK(MeanProduct(z, std::vector(kElements, 1.0)) == Approx(0).margin(0.01));
  CHECK(MeanProduct(z, z) == Approx(1).epsilon(0.015));
  // No part of the vector repeats the noise of another.
  for (size_t lag = 1; lag <= 1 << 16; lag *= 2) {
    CHECK(MeanProduct(z.subspan(lag), z) == Approx(0).margin(0.015));
  }
}

TEST_CASE("Noise repeats only with a seed, on any number of threads, and never between tensors") {
  const Value sums = Value::Tuple({ZeroSums(70'000), Value::Tuple({ZeroSums(70'000)})}, {"a", "b"});
  const auto release = [&](std::optional<uint64_t> seed, int threads) {
    PrivateSum sum = Must(PrivateSum::Open({.noise_multiplier = 1, .seed = seed},
                                           {.clients = 1000, .cohort = 500, .elements = 140'000}));
    Scheduler scheduler(threads);
    const std::vector<int64_t> cohort = Must(sum.Charge());
    return std::pair(cohort, Must(sum.Release(sums, scheduler)));
  };
  const auto seeded = release(5, 1);
  CHECK((seeded == release(5, 3)));
  CHECK_FALSE((seeded.second == release(6, 1).second));
  CHECK_FALSE((seeded.second[0] == seeded.second[1][0]));
  const auto first = release(std::nullopt, 1);
  const auto second = release(std::nullopt, 1);
  CHECK(first.first != second.first);
  CHECK_FALSE((first.second == second.second));
}

TEST_CASE("Clients are drawn independently, and an empty cohort is charged and gets noise") {
  constexpr int kRounds = 4000;
  PrivateSum sum = Must(PrivateSum::Open({.noise_multiplier = 2, .seed = 3},
                                         {.clients = 4, .cohort = 1, .elements = 1}));
  std::map<std::vector<int64_t>, double> counts;
  int without_noise = 0;
  for (int round = 0; round < kRounds; ++round) {
    const Outcome outcome = RunRound(sum);
    ++counts[outcome.cohort];
    without_noise += outcome.mean.scalar<double>() == 0 ? 1 : 0;
  }
  CHECK(counts.size() == 16);
  for (const auto& [cohort, count] : counts) {
    const double expected =
        kRounds * std::pow(0.25, cohort.size()) * std::pow(0.75, 4 - cohort.size());
    CHECK(count == Approx(expected).margin(4 * std::sqrt(expected)));
  }
  CHECK(without_noise == 0);
  CHECK(sum.epsilon() == Must(PrivacyEpsilon({2, 0.25, kRounds}, 1e-5)));
}

TEST_CASE("A budget gives the noise for the planned rounds, and allows no more") {
  PrivacyOptions options{.epsilon = 2, .rounds = 20};
  if (GENERATE(false, true)) options.correlated.emplace();
  PrivateSum::Run run{.clients = 50, .cohort = 10, .elements = 1};
  PrivateSum sum = Must(PrivateSum::Open(options, run));
  while (!sum.exhausted() && sum.rounds() < 100) RunRound(sum);
  CHECK(sum.rounds() == 20);
  CHECK(sum.epsilon() <= 2);
  CHECK(sum.epsilon() > 1.99);
  CHECK_ERROR(sum.Charge(), kResourceExhausted, "round 21", "budget");

  // Asking a resumed run for more rounds does not find it new noise.
  options.rounds = 40;
  run.state = sum.state();
  const PrivateSum resumed = Must(PrivateSum::Open(options, run));
  CHECK(resumed.noise_multiplier() == sum.noise_multiplier());
  CHECK(resumed.exhausted());
}

TEST_CASE("A round that is run again is charged again") {
  PrivateSum::Run run{.clients = 50, .cohort = 10, .elements = 1};
  const auto after = [](int64_t rounds) { return Must(PrivacyEpsilon({1, 0.2, rounds}, 1e-5)); };
  PrivateSum sum = Must(PrivateSum::Open({.noise_multiplier = 1}, run));
  RunRound(sum);
  run.state = sum.state();
  Must(sum.Charge());
  Must(sum.Release(ZeroSums(1)));
  CHECK_ERROR(sum.Release(ZeroSums(1)), kFailedPrecondition, "a charge of its own");
  RunRound(sum);
  CHECK(sum.rounds() == 2);
  CHECK(sum.epsilon() == after(3));

  run.ledger = sum.ledger();
  PrivateSum resumed = Must(PrivateSum::Open({.noise_multiplier = 1}, run));
  RunRound(resumed);
  CHECK(resumed.rounds() == 2);
  CHECK(resumed.epsilon() == after(4));
  CHECK_ERROR(PrivateSum::Open({.noise_multiplier = 2}, run), kFailedPrecondition,
              "noise multiplier 1,", "noise multiplier 2,");
}

TEST_CASE("Correlated noise keeps each client within its limits, also across a resume") {
  const PrivacyOptions options{.noise_multiplier = 3,
                               .rounds = 12,
                               .correlated = CorrelatedNoise{3, 3},
                               .seed = GENERATE(1U, 2U)};
  PrivateSum::Run run{.clients = 20, .cohort = 5, .elements = 3};
  PrivateSum unbroken = Must(PrivateSum::Open(options, run));
  std::map<int64_t, std::vector<int>> turns;
  for (int round = 1; round <= 20; ++round) {
    PrivateSum resumed = Must(PrivateSum::Open(options, run));
    const Outcome outcome = RunRound(resumed, 3);
    run.state = resumed.state();
    CHECK((outcome.mean == RunRound(unbroken, 3).mean));
    if (round <= 9) CHECK(outcome.cohort.size() == 5);
    for (const int64_t client : outcome.cohort) turns[client].push_back(round);
  }
  CHECK(turns.size() == 20);
  for (const auto& [client, rounds] : turns) {
    REQUIRE(rounds.size() == 3);
    CHECK(rounds[1] - rounds[0] >= 3);
    CHECK(rounds[2] - rounds[1] >= 3);
  }
}

TEST_CASE("The matrix turns correlated noise back into independent noise, which is accounted") {
  constexpr int kRounds = 6;
  constexpr int64_t kElements = 40'000;
  const ParticipationLimits limits{3, 2};
  const BufferedToeplitz matrix = BufferedToeplitz::Optimized(kRounds, limits);
  PrivateSum sum = Must(PrivateSum::Open(
      {.noise_multiplier = 2, .rounds = kRounds, .correlated = CorrelatedNoise{3, 2}, .seed = 1},
      {.clients = 3, .cohort = 1, .elements = kElements}));
  std::vector<Tensor> noise;
  std::vector<std::vector<double>> rows;
  for (int round = 0; round < kRounds; ++round) {
    noise.push_back(RunRound(sum, kElements).mean);
    std::vector<double>& row = rows.emplace_back(kElements);
    for (int earlier = 0; earlier <= round; ++earlier) {
      double entry = earlier == round ? 1 : 0;
      for (const auto& buffer : matrix.buffers) {
        if (earlier < round) entry += buffer.scale * std::pow(buffer.decay, round - earlier - 1);
      }
      const double* const values = noise[earlier].data<double>();
      for (int64_t i = 0; i < kElements; ++i) row[i] += entry * values[i] / 2;
    }
    for (int other = 0; other <= round; ++other) {
      CHECK(MeanProduct(row, rows[other]) == Approx(other == round ? 1 : 0).margin(0.03));
    }
  }
  CHECK(MeanProduct(noise[0].values<double>(), noise[1].values<double>()) < -1);

  const auto gaussian = [](double norm) { return Must(PrivacyEpsilon({2 / norm, 1, 1}, 1e-5)); };
  const double sensitivity = matrix.Sensitivity(kRounds, limits);
  CHECK(sum.epsilon() > gaussian(sensitivity));
  CHECK(sum.epsilon() == Approx(gaussian(sensitivity)).epsilon(1e-4));
  Must(sum.Charge());
  const double with_lost_round =
      std::hypot(sensitivity, matrix.RowSensitivity(kRounds + 1, limits));
  CHECK(sum.epsilon() == Approx(gaussian(with_lost_round)).epsilon(1e-4));
}

TEST_CASE("The default delta stays well below one over the number of clients") {
  const auto delta = [](int64_t clients) {
    return Must(PrivateSum::Open({.noise_multiplier = 1}, {.clients = clients, .cohort = 1}))
        .delta();
  };
  CHECK(delta(100) == 1e-5);
  CHECK(delta(1'000'000) == Approx(1e-7));
}

TEST_CASE("Settings that cannot work are refused with the reason") {
  const auto open = [](const PrivacyOptions& options) {
    return PrivateSum::Open(options, {.clients = 20, .cohort = 5, .elements = 2});
  };
  CHECK_ERROR(open({}), kInvalidArgument, "a noise multiplier, or an epsilon");
  CHECK_ERROR(open({.clip = 0, .noise_multiplier = 1}), kInvalidArgument, "the clip");
  CHECK_ERROR(open({.noise_multiplier = NAN}), kInvalidArgument, "the noise multiplier");
  CHECK_ERROR(open({.noise_multiplier = 1, .delta = 0}), kInvalidArgument, "delta");
  CHECK_ERROR(open({.epsilon = 1}), kInvalidArgument, "the number of rounds");
  CHECK_ERROR(open({.noise_multiplier = 0.5, .epsilon = 1}), kInvalidArgument, "one round");
  CHECK_ERROR(open({.epsilon = 1, .rounds = 10, .correlated = CorrelatedNoise{5}}),
              kInvalidArgument, "the most is 4");
  CHECK_ERROR(open({.epsilon = 1, .rounds = 10, .correlated = CorrelatedNoise{1, 2}}),
              kInvalidArgument, "the least is 3");
  CHECK_ERROR(PrivateSum::Open({.noise_multiplier = 1}, {.clients = 2, .cohort = 3}),
              kInvalidArgument, "3 of 2 clients");
  PrivateSum sum = Must(open({.noise_multiplier = 1}));
  CHECK_ERROR(sum.Release(ZeroSums(2)), kFailedPrecondition, "a charge");
  Must(sum.Charge());
  CHECK_ERROR(sum.Release(ZeroSums(3)), kInvalidArgument, "2 elements");
  CHECK_ERROR(sum.Release(Tensor::Vector<float>({1, 2})), kInvalidArgument, "int64");
}

}  // namespace
}  // namespace muster
