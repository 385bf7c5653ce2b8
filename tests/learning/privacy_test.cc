#include <cmath>
#include <filesystem>
#include <random>

#include "muster/learning/aggregators.h"
#include "muster/learning/gaussian_privacy.h"
#include "muster/privacy/accountant.h"
#include "muster/privacy/private_sum.h"
#include "tests/learning/point_clients.h"
#include "tests/support/scratch_folder.h"

namespace muster {
namespace {

using namespace testing;

TrainerOptions With(const PrivacyOptions& privacy, double rate = 1) {
  TrainerOptions options = PointOptions();
  options.cohort = rate;
  options.privacy = Must(MakeGaussianPrivacy(privacy));
  return options;
}

std::vector<std::string> NamesOf(const RoundSummary& summary) {
  std::vector<std::string> names;
  for (const Figure& figure : summary.figures) names.push_back(figure.name);
  return names;
}

double EpsilonOf(const Trainer& trainer) {
  return FindFigure(trainer.history().back().figures, "epsilon").value();
}

const std::vector<Point> kPoints = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {-1, 0, 1}};

TEST_CASE("No update becomes integers whose norm is above the bound") {
  constexpr int64_t kElements = 1000;
  PrivacyOptions options{.clip = 0.7, .noise_multiplier = GENERATE(0.0, 1.3)};
  if (GENERATE(false, true)) options.clip_quantile = 0.5;
  const Type update = Type::Tuple({Type::Tensor(DType::kFloat32, {kElements})}, {"w"});
  const auto run = Must(
      Must(MakeGaussianPrivacy(options))->Start({.clients = 2, .cohort = 1, .update = update}));
  const Computation send = Must(Build(update, [&](const Expr& x) {
    const Aggregator& aggregator = run->aggregator();
    const Expr server = aggregator.Broadcast(aggregator.ServerState(update));
    return aggregator.Send({x, Constant(1e6, DType::kFloat64), server}).sum;
  }));
  const long double bound = Must(PrivateSum::Open(options, {.clients = 2, .cohort = 1})).bound();

  std::mt19937 random(1);
  for (const double norm : {0.7, 0.7000001, 1.0, 3.0, 1e20, 1e38}) {
    for (int trial = 0; trial < 20; ++trial) {
      // In the first trial one element has it all, and in the others about all have some.
      std::vector<float> values(kElements);
      std::normal_distribution<double> normal(0, norm / std::sqrt(kElements) * 1.1);
      for (float& value : values) value = trial == 0 ? 0 : static_cast<float>(normal(random));
      if (trial == 0) values[0] = static_cast<float>(norm);
      const Value sent = Must(Invoke(send, Value::Tuple({Tensor::Vector<float>(values)})));
      long double squares = 0;
      const auto add = [&](const Value& integers) {
        for (const long double x : integers.tensor().values<int64_t>()) squares += x * x;
      };
      add(sent[0][0]);
      if (options.clip_quantile) add(sent[1]);
      CAPTURE(norm, trial);
      CHECK(std::sqrt(squares) <= bound);
      CHECK(std::sqrt(squares) > 0.999999 * bound);
    }
  }
}

TEST_CASE("A private round is the sum of clipped updates over the expected cohort") {
  // Rows give no weight. The client whose update is not finite adds nothing, and is still divided
  // by.
  Trainer trainer = Must(PointTrainer({{30, 0, 40}, {0, 3, 0}, {NAN, 1, 1}},
                                      With({.clip = 15, .noise_multiplier = 0})));
  Must(trainer.Step());
  CHECK(PointOf(trainer) == Point{3, 1, 4});
  CHECK(std::isinf(EpsilonOf(trainer)));
}

TEST_CASE("A private round without clients is like any other, and tells nothing of them") {
  const bool is_empty = GENERATE(true, false);
  const double rate = is_empty ? 1e-9 : 1;
  Trainer trainer =
      Must(PointTrainer({{NAN, 0, 0}, {NAN, 0, 0}}, With({.noise_multiplier = 1}, rate)));
  const RoundSummary summary = Must(trainer.Step());
  CHECK(NamesOf(summary) == std::vector<std::string>{"epsilon", "delta", "noise_multiplier"});
  CHECK(EpsilonOf(trainer) == Must(PrivacyEpsilon({1, rate, 1}, 1e-5)));
  CHECK(std::abs(PointOf(trainer)[0]) > 0);
  CHECK_ERROR(trainer.Step({.clients = std::vector<int64_t>{0}}), kInvalidArgument, "privacy");
}

TEST_CASE("Only privacy's own seed repeats a private run, and every round says so") {
  const auto run = [](std::optional<uint64_t> seed) {
    Trainer trainer = Must(PointTrainer(kPoints, With({.noise_multiplier = 1, .seed = seed}, 0.5)));
    Must(trainer.Run(3));
    for (const RoundSummary& summary : trainer.history()) {
      CHECK(FindFigure(summary.figures, "seeded_noise").has_value() == seed.has_value());
    }
    return PointOf(trainer);
  };
  CHECK(run(std::nullopt) != run(std::nullopt));
  CHECK(run(1) == run(1));
  CHECK(run(1) != run(2));
}

TEST_CASE("A run stops before its budget is passed, also after a resume") {
  const ScratchFolder folder;
  PrivacyOptions privacy{.epsilon = 3};
  if (GENERATE(false, true)) privacy.correlated.emplace();
  TrainerOptions options = With(privacy, 0.5);
  options.checkpoint = folder.path();
  options.planned_rounds = 6;
  Must(Must(PointTrainer(kPoints, options)).Run(2));
  options.planned_rounds = 50;
  Trainer trainer = Must(PointTrainer(kPoints, options));
  Must(trainer.Run(50));
  CHECK(trainer.round() == 6);
  CHECK(trainer.finished());
  CHECK(EpsilonOf(trainer) <= 3);
  CHECK(EpsilonOf(trainer) > 2.98);
  CHECK_ERROR(trainer.Step(), kResourceExhausted, "budget");
}

TEST_CASE("A round whose checkpoint was lost is charged again") {
  const ScratchFolder folder;
  TrainerOptions options = With({.noise_multiplier = 1, .seed = 1}, 0.5);
  options.checkpoint = folder.path();
  const auto run = [&] {
    Trainer trainer = Must(PointTrainer(kPoints, options));
    Must(trainer.Run(3));
    return std::pair(PointOf(trainer), EpsilonOf(trainer));
  };
  const auto first = run();
  REQUIRE(std::filesystem::remove(folder / "round-000003.checkpoint"));
  const auto second = run();
  CHECK(second.first == first.first);
  CHECK(first.second == Must(PrivacyEpsilon({1, 0.5, 3}, 1e-5)));
  CHECK(second.second == Must(PrivacyEpsilon({1, 0.5, 4}, 1e-5)));

  options.privacy = nullptr;
  CHECK_ERROR(PointTrainer(kPoints, options), kFailedPrecondition, "privacy");
}

TEST_CASE("A private clip finds its quantile") {
  std::vector<Point> points;
  for (int i = 1; i <= 100; ++i) points.push_back({static_cast<float>(i), 0, 0});
  TrainerOptions options = With({.clip_quantile = 0.3, .noise_multiplier = 1, .seed = 1});
  options.algorithm = Algorithm{.server_learning_rate = 1e-9};
  Trainer trainer = Must(PointTrainer(points, options));
  Must(trainer.Run(150));
  CHECK(*FindFigure(trainer.history().back().figures, "clip") == Approx(30).margin(5));
}

TEST_CASE("Privacy refuses what would pass by its noise") {
  const auto create = [](auto change) {
    TrainerOptions options = With({.noise_multiplier = 1});
    change(options);
    return PointTrainer(kPoints, options);
  };
  using Kind = Algorithm::Kind;
  for (const Kind kind : {Kind::kScaffold, Kind::kFedNova, Kind::kFedBuff}) {
    CHECK_ERROR(create([&](TrainerOptions& options) { options.algorithm = Algorithm{kind}; }),
                kInvalidArgument, "privacy");
  }
  CHECK_ERROR(create([](TrainerOptions& options) { options.local = {"second"}; }), kInvalidArgument,
              "local layers");
  CHECK_ERROR(create([](TrainerOptions& options) { options.aggregator = MakeMedian(); }),
              kInvalidArgument, "'median'");
  Must(create([](TrainerOptions& options) { options.algorithm = Algorithm{Kind::kFedAdam}; }));
}

}  // namespace
}  // namespace muster
